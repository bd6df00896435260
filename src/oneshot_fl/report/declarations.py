"""Refuses a declared target that its study cannot give, before anything runs."""

from collections.abc import Collection
from typing import Any

from oneshot_fl.config.base import suggest
from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.registry import BUILT_IN_MODULES
from oneshot_fl.config.targets import KINDS, Target
from oneshot_fl.errors import UserError
from oneshot_fl.report.appearance import CURVES, MEASURE_LABELS
from oneshot_fl.report.csvfile import IDENTITY, levels
from oneshot_fl.report.sharing import local_paths
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.view import View, run_ids, spelt, views_of

_EXAMPLES = {
    "line": "x: alpha, y: accuracy, hue: method",
    "bar": "x: method, y: accuracy",
    "scatter": "x: upload_bytes, y: accuracy, hue: method",
    "heatmap": "x: alpha, y: method, hue: accuracy",
    "curve": "y: client_loss, hue: alpha",
    "table": "row: method, col: alpha, y: accuracy",
}


def portable(target: Target, study: CollectedStudy) -> dict[str, Any]:
    """The target as plain data, in which a local path has the label that the study's files use."""
    paths = local_paths(study.records)
    where = {key: [paths.get(spelt(v), v) for v in own] for key, own in target.where.items()}
    baseline = {key: paths.get(spelt(value), value) for key, value in target.baseline.items()}
    return target.model_copy(update={"where": where, "baseline": baseline}).chosen()


def runs_needed(name: str, target: Target, study: CollectedStudy) -> list[int]:
    check_target(name, target, study)
    return run_ids(views_of(target, study)) if target.kind in KINDS else [*study.runs.index]


def check_target(name: str, target: Target, study: CollectedStudy) -> None:
    """The study's runs need not have finished."""
    try:
        if target.kind in KINDS:
            _check(target, study)
        elif unused := target.chosen().keys() - {"study", "kind", "caption", "width"}:
            raise UserError(
                f"`{target.kind}` is none of {', '.join(KINDS)}, and a plug-in's figure gets the "
                f"whole study. Correct it, or remove `{min(unused)}`."
            )
    except UserError as error:
        raise UserError(f"targets.{name}: {error}") from None


def _check(target: Target, study: CollectedStudy) -> None:
    views = views_of(target, study)
    first, example = views[0] if views else None, _EXAMPLES[target.kind]
    if not first or not _is_complete(first):
        raise UserError(f"A {target.kind} is declared as in `{example}`.")
    for view in views:
        if target.kind != "curve":
            _check_names([view.measure, *view.costs], MEASURE_LABELS, "measure")
        elif all(f"method/{method}" in BUILT_IN_MODULES for method in study.methods):
            _check_names([view.measure], CURVES, "curve")  # a plug-in may record others
        if "change" in view.costs:
            raise UserError("`change` can only be on `y`.")
    if any(view.measure == "change" for view in views) != bool(target.baseline):
        raise UserError("`y: change` and a `baseline`, such as `{method: average}`, go together.")
    shown = [*first.axes, *target.average]
    for axis in (*shown, *target.where, *target.baseline):
        _check_column(axis, study, example)
    if twice := [axis for axis in shown if shown.count(axis) > 1]:
        raise UserError(f"`{twice[0]}` is in two places. Keep one.")
    for axis, values in [*target.where.items(), *((k, [v]) for k, v in target.baseline.items())]:
        known = levels(study.runs[axis])
        if absent := [value for value in map(spelt, values) if value not in known]:
            choices = f"Choose from: {', '.join(known)}." if known else "Remove it."
            raise UserError(f"No run of study {study.name} has {axis} {absent[0]}. {choices}")
    if first.placed.empty or any(v.measure == "change" and v.measured.empty for v in views):
        raise UserError("No run is left to show. Allow more values under `where`.")


def _is_complete(view: View) -> bool:
    target = view.target
    if target.kind == "table":
        return bool(view.axes) and not target.x and not target.hue
    if target.kind == "curve":
        return target.x in ([], ["step"]) and view.measure != "accuracy"
    return bool(target.x) and (target.kind != "heatmap" or bool(target.hue))


def _check_names(names: list[str], known: Collection[str], noun: str) -> None:
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"`{unknown[0]}` is not a {noun}. {suggest(unknown[0], known)}")


def _check_column(axis: str, study: CollectedStudy, example: str) -> None:
    columns = {*IDENTITY, *study.axes} - {"study"}
    if axis in study.tuned or (axis in columns and "tuned" in set(study.runs[axis])):
        raise UserError(f"`{axis}` is tuned, so each seed picks its own. Move it to `vary`.")
    if axis in MEASURE_LABELS:
        raise UserError(f"`{axis}` is a measure, where a setting belongs, as in `{example}`.")
    if axis not in columns:
        fix = f"Add it to its `vary`, or choose from: {', '.join(study.factors)}."
        raise UserError(
            f"Study {study.name} has no column `{axis}`. "
            f"{fix if axis in DEFAULTS else suggest(axis, columns)}"
        )
