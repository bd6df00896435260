"""Labels a study's runs, so that equal runs share a row and distinct ones never do."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.root import SpecialCase
from oneshot_fl.config.run_settings import RunSettings

STANDARD_COLUMNS = ("dataset", "model", "weights", "clients", "alpha", "seed")


@dataclass(frozen=True)
class Run:
    """One row of `metrics.csv`."""

    method: str
    columns: Values
    settings: RunSettings
    threads: int
    candidates: list["Run"] = field(default_factory=list)
    """Those that `tune` chooses among, if there are several. `settings` are the first one's."""


@dataclass
class Cell:
    """One method at one point of the grid."""

    method: str
    chosen: Values
    """Its label on each axis."""
    shown: Values
    """The labels of its row. An axis that the method does not use has none, so such rows merge."""
    values: RunSettings
    settings: RunSettings
    cases: list[SpecialCase]
    tuned: Values = field(default_factory=dict)
    """Its label on each axis of `tune`."""
    rivals: list["Cell"] = field(default_factory=list)
    """The other candidates at this point."""

    @property
    def work(self) -> list[tuple[RunSettings, Values]]:
        return [(cell.settings, cell.standard) for cell in (self, *self.rivals)]

    @property
    def standard(self) -> Values:
        return {key: self.values[key] if key in self.settings else None for key in STANDARD_COLUMNS}


def rows_of(study: str, cells: list[Cell]) -> list[Run]:
    while _tell_apart(cells):
        pass
    runs: dict[tuple[Any, ...], Run] = {}
    for cell in cells:
        runs.setdefault((cell.method, frozenset(cell.shown.items())), _run(study, cell))
    return list(runs.values())


def _run(study: str, cell: Cell) -> Run:
    first, *others = (
        Run(
            cell.method,
            _columns(study, replace(each, shown=cell.shown)) | each.tuned,
            each.settings,
            each.values.execution.threads,
        )
        for each in (cell, *cell.rivals)
    )
    if not others:
        return first
    open_ = [k for k, v in first.columns.items() if any(run.columns[k] != v for run in others)]
    columns = first.columns | dict.fromkeys(open_, "tuned")
    return replace(first, columns=columns, candidates=[first, *others])


def _tell_apart(cells: list[Cell]) -> bool:
    """Shows an unused axis where it changes a run after all, as a special case on it can.

    A table averages over seeds, so all seeds of a row get the same labels. Returns whether any
    label changed.
    """
    rows = defaultdict(list)
    for cell in cells:
        labels = frozenset(pair for pair in cell.shown.items() if pair[0] != "seed")
        rows[cell.method, labels].append(cell)
    mixed = [row for row in rows.values() if not _decide_the_run([], row)]
    for row in mixed:
        telling = list(row[0].chosen)
        for axis in row[0].chosen:
            fewer = [other for other in telling if other != axis]
            telling = fewer if _decide_the_run(fewer, row) else telling
        for cell in row:
            cell.shown |= {axis: cell.chosen[axis] for axis in telling}
    return bool(mixed)


def _decide_the_run(axes: list[str], cells: list[Cell]) -> bool:
    """Whether cells that agree on these axes and on their seed are the same run."""
    first: dict[tuple[Any, ...], Cell] = {}
    for cell in cells:
        other = first.setdefault((cell.shown.get("seed"), *map(cell.chosen.get, axes)), cell)
        if other is not cell and other.work != cell.work:
            return False
    return True


def _columns(study: str, cell: Cell) -> Values:
    standard = {key: cell.shown.get(key, value) for key, value in cell.standard.items()}
    others = {key: cell.shown.get(key) for key in cell.chosen if key not in standard}
    variant = ", ".join(
        f"{key}={_spell(label)}" if key in DEFAULTS else str(label)
        for key, label in others.items()
        if key in cell.shown
    )
    return {"study": study, **standard, "method": cell.method, "variant": variant, **others}


def _spell(value: Any) -> str:
    return "unset" if value is None else str(value).removesuffix(".0")
