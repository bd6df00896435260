"""Expands a study's grid into runs: one per cell and method."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from oneshot_fl.config.base import suggest
from oneshot_fl.config.keys import (
    DEFAULTS,
    Values,
    check_key,
    checked,
    checked_all,
    flatten,
    is_unset,
)
from oneshot_fl.config.resolve import pretraining_settings
from oneshot_fl.config.root import PLACEHOLDER, Config, SpecialCase
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import CLIENT_KEYS
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.plan.defaults import Defaults, shared_needs
from oneshot_fl.plan.events import say
from oneshot_fl.plan.resolve import resolve
from oneshot_fl.plan.rows import Cell, Run, rows_of
from oneshot_fl.plan.special_cases import holds, matching, settings_of
from oneshot_fl.plan.tuning import with_rivals
from oneshot_fl.stages.global_model import train_global_model
from oneshot_fl.stages.method import Method
from oneshot_fl.stages.planner import MAX_JOBS

MAX_CELLS = 20_000
_FEDERATION_KEYS = sorted(CLIENT_KEYS - {"seed"})
_RESERVED_FOLDERS = {"store", "logs", "benchmarks", "figures", "tables", "partial"}
_RESERVED_FOLDERS |= {"report.html", "report.json"}
_RESERVED_COLUMNS = {
    *("study", "method", "variant", "accuracy", "accuracy_best_on_test", "skew", "seconds"),
    *("upload_bytes", "download_bytes", "rounds", "curve", "step", "value"),
    *("balanced_accuracy", "holdout_score", "worst_group_accuracy", "result_folder"),
    *("parameters", "inference_macs", "training_macs"),
    *("mean", "std", "seeds", "planned", "run_id", "missing"),
}

Axis = dict[Any, Values]
"""Maps each label of an axis to the settings that it stands for."""


@dataclass(frozen=True)
class Grid:
    fixed: Values
    axes: dict[str, Axis]
    special_cases: list[SpecialCase]
    methods: list[str]
    tuned: dict[str, Axis]
    recipe: Values

    def tuned_for(self, method: str) -> dict[str, Axis]:
        uses = METHODS[method].uses
        return {key: axis for key, axis in self.tuned.items() if any(map(uses, _keys(axis)))}


@dataclass(frozen=True)
class ExpandedStudy:
    axes: list[str]
    runs: list[Run]
    tuned: list[str]


def expand_studies(
    config: Config, clients_in: Callable[[str], int] = lambda dataset: 0
) -> dict[str, ExpandedStudy]:
    """Check every study, and expand those that `run` names.

    `clients_in` counts the clients that a dataset names itself.
    """
    grids = {name: _grid(name, config) for name in config.studies}
    _check_bundle_overrides(config, grids)
    for name in config.pretrained:
        pretraining_settings(name, config)
    if not config.run:
        raise UserError("`run` is empty. List the studies to build, as in `run: [mine]`.")
    for name in config.run:
        if name not in grids:
            raise UserError(f"run names {name!r}, which is not a study. {suggest(name, grids)}")

    resolved = partial(resolve, config=config, clients_in=clients_in)
    _check_size({name: grids[name] for name in config.run})
    defaults = {name: _defaults(grids[name], config, clients_in) for name in config.run}
    count = _JobCount()
    cells = {name: _cells(name, grids[name], defaults[name], resolved, count) for name in defaults}
    _point_out_idle_cases(config, grids, defaults, cells)
    return {
        name: ExpandedStudy([*grids[name].axes], rows_of(name, cells[name]), [*grids[name].tuned])
        for name in cells
    }


def describe_grid(name: str, config: Config) -> dict[str, Values]:
    """What a study's config sets, and the order of its axes' labels before any `override`."""
    grid, whole = _grid(name, config), _grid(name, config.model_copy(update={"override": {}}))
    return {"set": grid.recipe | grid.fixed, "order": {k: [*v] for k, v in whole.axes.items()}}


def _as_list(values: Any, where: str) -> list[Any]:
    if values == []:
        raise UserError(f"{where} is an empty list. Give it a value, or remove it with `null`.")
    return values if isinstance(values, list) else [values]


def _axis(key: str, values: Any, where: str) -> Axis:
    if key in DEFAULTS or not isinstance(values, dict):
        labels = [checked(key, value, where) for value in _as_list(values, f"{where}.{key}")]
        return {label: {key: label} for label in labels}
    if key in _RESERVED_COLUMNS:
        raise UserError(f"{where}.{key} is a column of metrics.csv. Give the axis another name.")
    if not values or not all(isinstance(bundle, dict | None) for bundle in values.values()):
        raise UserError(
            f"{where}.{key} is not a setting, so it must name bundles of settings, as in "
            "`{base: {}, frozen: {freeze: 0.25}}`."
        )
    if not all(str(label).strip() for label in values):
        raise UserError(f"{where}.{key} has a bundle without a name. Name it, as `base`.")
    return {
        label: checked_all(values[label] or {}, f"{where}.{key}.{label}")
        for label in sorted(values)
    }


def _keys(axis: Axis) -> set[str]:
    return {key for bundle in axis.values() for key in bundle}


def _grid(name: str, config: Config) -> Grid:
    study, where = config.studies[name], f"studies.{name}"
    is_odd = re.search(rf"^\.|[/\\\x00-\x1f]|^$|.{{101}}|{PLACEHOLDER}", name)
    if is_odd or name.lower() in _RESERVED_FOLDERS or len(name.encode(errors="replace")) > 240:
        raise UserError(
            f"A study's name is its folder, so it cannot be {name!r}. Choose up to 100 characters "
            "without slashes, braces or a <word>, which Snakemake would fill in, and none of: "
            f"{', '.join(sorted(_RESERVED_FOLDERS))}."
        )
    for method in study.methods:
        _check_method(method, f"{where}.methods")
    own = checked_all(study.set, f"{where}.set")
    varied, tuned = (
        {
            key: _axis(key, values, f"{where}.{part}")
            for key, values in flatten(getattr(study, part)).items()
            if values is not None
        }
        for part in ("vary", "tune")
    )
    axes = varied | tuned
    # A bundle may replace a value from `set`; a plain axis or another bundle may not.
    for key, axis in axes.items():
        parts = {"set": own, "vary": varied, "tune": tuned}
        first, *more = (part for part in parts if key in parts[part])
        if more:
            raise UserError(
                f"{where} has `{key}` in both `{first}` and `{more[0]}`. Keep one; "
                f"`{key}: null` removes one that is inherited from another file."
            )
        for other in axes:
            if other < key and (shared := _keys(axis) & _keys(axes[other])):
                raise UserError(
                    f"{where}.{first} sets `{min(shared)}` in both `{other}` and `{key}`. Keep one."
                )
    fixed = checked_all(config.defaults, "defaults") | own
    overridden = set()
    # Bundles are picked first, since overriding a setting may merge some of them.
    for key, value in sorted(
        flatten(config.override).items(), key=lambda pair: pair[0] in DEFAULTS
    ):
        if key in DEFAULTS and not is_unset(key, value):
            _override(key, value, fixed, axes)
            overridden.add(key)
        elif key in axes and value is not None:
            labels = [str(label) for label in _as_list(value, f"override.{key}")]
            if unknown := [label for label in labels if label not in axes[key]]:
                raise UserError(
                    f"override.{key} names {unknown[0]!r}. {suggest(unknown[0], axes[key])}"
                )
            axes[key] = {label: axes[key][label] for label in labels}
    ordered = sorted(axes, key=lambda key: (key == "seed", key == "alpha", key))
    varied = {key: axes[key] for key in ordered if key not in tuned}
    tuned = {key: axes[key] for key in ordered if key in tuned}
    cases = [
        _special_case(case, varied, overridden, f"{where}.special_cases")
        for case in study.special_cases
    ]
    methods = list(dict.fromkeys(study.methods))
    return Grid(fixed, varied, cases, methods, tuned, checked_all(study.recipe, f"{where}.recipe"))


def _defaults(grid: Grid, config: Config, clients_in: Callable[[str], int]) -> Defaults:
    """A study that sets a key in a special case has chosen which of its methods get it."""
    apart = settings_of(grid.special_cases)
    needed = shared_needs(METHODS[method] for method in grid.methods)
    shared = {key: method for key, method in needed.items() if key not in apart}
    return Defaults(config, clients_in, grid.recipe, shared)


def _check_method(method: Any, where: str) -> str:
    if not isinstance(method, str) or method not in METHODS:
        raise UserError(f"{where} names {method!r}. {suggest(method, METHODS)}")
    return method


def _special_case(
    case: SpecialCase, axes: dict[str, Axis], overridden: set[str], where: str
) -> SpecialCase:
    """The case with every value checked, and a list for each key of its condition."""
    condition = {
        key: [
            _check_method(value, f"{where}.where.method")
            if key == "method"
            else checked(key, value, f"{where}.where")
            for value in _as_list(values, f"{where}.where.{key}")
        ]
        for key, values in flatten(case.where).items()
    }
    own = {k: v for k, v in checked_all(case.set, f"{where}.set").items() if k not in overridden}
    if varied := [key for axis in axes.values() for key in _keys(axis) & own.keys()]:
        raise UserError(f"{where} sets `{varied[0]}`, which the study varies. Keep one.")
    return case.model_copy(update={"where": condition, "set": own})


def _override(key: str, value: Any, fixed: Values, axes: dict[str, Axis]) -> None:
    for name in [name for name in axes if name != key and key in _keys(axes[name])]:
        # Bundles that differed only in this key would now repeat each other.
        distinct: Axis = {}
        for label in sorted(axes[name]):
            rest = {k: v for k, v in axes[name][label].items() if k != key}
            if rest not in distinct.values():
                distinct[label] = rest
        axes[name] = {label: distinct[label] for label in axes[name] if label in distinct}
    axis = _axis(key, value, "override")
    if key in axes or len(axis) > 1:
        axes[key] = axis
    else:
        (fixed[key],) = axis


def _check_bundle_overrides(config: Config, grids: dict[str, Grid]) -> None:
    for key in flatten(config.override):
        if not any(key in grid.axes | grid.tuned for grid in grids.values()):
            check_key(key, "override")


def _combinations(axes: dict[str, Axis], values: Values) -> Iterator[tuple[Values, Values]]:
    """For each choice of a label per axis: the labels, and `values` with their settings."""
    for labels in itertools.product(*axes.values()):
        chosen = dict(zip(axes, labels, strict=True))
        own = {k: v for key, label in chosen.items() for k, v in axes[key][label].items()}
        yield chosen, values | own


def _points(grid: Grid) -> Iterator[tuple[Values, list[tuple[Values, Values]]]]:
    """For each point of the grid and each method, its labels and its candidates' settings."""
    tuned = {method: grid.tuned_for(method) for method in grid.methods}
    for chosen, values in _combinations(grid.axes, grid.fixed):
        for method in grid.methods:
            yield chosen, list(_combinations(tuned[method], values | {"method": method}))


def _check_size(grids: dict[str, Grid]) -> None:
    """By arithmetic alone, before any grid is expanded."""
    runs = 0
    for name, grid in grids.items():
        points = math.prod(map(len, grid.axes.values()))
        tried = [math.prod(map(len, grid.tuned_for(method).values())) for method in grid.methods]
        if points * max(tried) > MAX_CELLS:
            raise UserError(
                f"studies.{name} has {points * max(tried):,} cells, and the limit is "
                f"{MAX_CELLS:,}. Vary {'or tune ' * bool(grid.tuned)}fewer values."
            )
        runs += points * sum(tried)
    if runs > MAX_JOBS:
        raise UserError(
            f"This config has {runs:,} runs, and the limit is {MAX_JOBS:,}. "
            "List fewer studies in `run` or fewer methods, or vary fewer values."
        )


class _JobCount:
    """Counts the clients' jobs as the cells appear, which is far quicker than planning them."""

    def __init__(self) -> None:
        self._federations: set[tuple[Any, ...]] = set()
        self._jobs = 0

    def add(self, method: Method, used: RunSettings) -> None:
        if method.stage is train_global_model:  # one job trains all of its clients
            return
        ensemble, seed = used.ensemble, used.split.seed
        shared = tuple(map(used.get, _FEDERATION_KEYS))
        seeds = [seed]
        if ensemble.checkpoint == "learned":
            seeds += range(first := ensemble.selector_first_seed, first + ensemble.selector_seeds)
        own = [(shared, each, "loss", method.name if method.loss else "") for each in seeds]
        own += [(shared, seed, "upload", method.name)] * bool(method.upload)
        self._jobs += used.uploading_clients * len(set(own) - self._federations)
        self._federations.update(own)
        if self._jobs > MAX_JOBS:
            raise UserError(
                f"the clients alone need more than {MAX_JOBS:,} jobs, which is the limit. "
                "List fewer studies in `run`, vary fewer values, or lower `clients`."
            )


def _cells(
    name: str,
    grid: Grid,
    defaults: Defaults,
    resolved: Callable[[Values], RunSettings],
    count: _JobCount,
) -> list[Cell]:
    notes: dict[str, None] = {}

    # An axis narrowed to a bundle such as `base: {}` sets nothing, and still names its rows.
    sets = {key: _keys(axis) for key, axis in (grid.axes | grid.tuned).items()}

    def cell(chosen: Values, tried: Values, given: Values) -> Cell:
        cases = matching(
            grid.special_cases,
            defaults.complete(given),
            lambda changes: resolved(defaults.complete(given | changes)),
        )
        given |= settings_of(cases)
        used = resolved(values := defaults.complete(given))
        notes.update(dict.fromkeys(defaults.notes(given, used)))
        values = values.changed(clients=used.split.clients)  # the data may have decided
        count.add(METHODS[values.role.method], used)

        def shown(labels: Values) -> Values:
            return {
                key: values[key] if key in DEFAULTS else label
                for key, label in labels.items()
                if not sets[key] or not sets[key].isdisjoint(used)
            }

        tuned = dict.fromkeys(grid.tuned) | shown(tried)
        return Cell(values.role.method, chosen, shown(chosen), values, used, cases, tuned)

    try:
        cells = [
            with_rivals([cell(chosen, *candidate) for candidate in candidates])
            for chosen, candidates in _points(grid)
        ]
    except UserError as error:
        raise UserError(f"In study {name}, {error}") from None
    for note in notes:
        say(f"In study {name}, {note}")
    return cells


def _point_out_idle_cases(
    config: Config,
    grids: dict[str, Grid],
    defaults: dict[str, Defaults],
    cells: dict[str, list[Cell]],
) -> None:
    """Not a case that another study shares and uses, nor one whose cells `override` took away."""
    used = {repr(case.where) for study in cells.values() for cell in study for case in cell.cases}
    for name in cells:
        for number, case in enumerate(grids[name].special_cases, 1):
            if case.optional or repr(case.where) in used:
                continue
            whole = _grid(name, config.model_copy(update={"override": {}}))
            points = itertools.islice(_points(whole), MAX_CELLS * len(whole.methods))
            runs = (defaults[name].complete(given) for _, tried in points for _, given in tried)
            if not any(holds(case, values) for values in runs):
                say(
                    f"Warning: special case {number} of study {name} matches no cell, and so "
                    f"changes nothing. Check its `where`: {json.dumps(case.where)}."
                )
