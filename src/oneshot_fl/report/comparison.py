"""Tables for a paper, with the best in bold: declared ones, and each study's own."""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil

import pandas as pd

from oneshot_fl.config.settings import SPLIT_KEYS
from oneshot_fl.config.targets import Target
from oneshot_fl.report.appearance import (
    axis_label,
    capitalized,
    cell_label,
    method_label,
    value_label,
)
from oneshot_fl.report.csvfile import SUMMARY, levels
from oneshot_fl.report.markup import Marked
from oneshot_fl.report.notes import listed, scope, table_notes
from oneshot_fl.report.ranking import BEST, LEAST_SEEDS, TESTS, TIED, TOO_FEW, WORSE, ranked
from oneshot_fl.report.significance import LEVEL
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.table import Block, ReportTable, measure_text, unit_of, with_prefix
from oneshot_fl.report.view import View, keys_in, numbers_of, of_methods, shown_runs

_MOST_COLUMNS = 4
_COSTS = ("upload_bytes", "download_bytes", "rounds")


def _rivalry(view: View) -> tuple[list[str], str]:
    """The settings along which cells compete, and where those cells then stand together."""
    row, col = view.target.row, view.target.col
    if "method" in col:
        return of_methods(view.study, col), "row"
    return of_methods(view.study, row) or [a for a in row[-1:] if a not in SPLIT_KEYS], "column"


def declared_table(views: Sequence[View], caption: str, label: str) -> ReportTable:
    """A column for each value of `col` and each measure. Only accuracy is ranked."""
    first, (rivalry, among) = views[0], _rivalry(views[0])
    row, col, study = first.target.row, first.target.col, shown_runs(views)
    parts = [ranked(v, rivalry) if v.measure == "accuracy" else v.cells for v in views]
    if fixed := [axis for axis in (col if among == "row" else row) if axis not in rivalry]:
        among += f", for each {listed([*map(axis_label, fixed)])}"
    marks, notes, texts = dict[str, str](), list[str](), {}
    for view, cells in zip(views, parts, strict=True):
        if "standing" in cells:
            marks, notes = _legend(cells, among)
        for key, cell in zip(keys_in(cells, row + col), cells.to_dict("records"), strict=True):
            texts[key, view.measure] = _text(cell, marks, view.measure)
    columns = [(key, view.measure) for key in first.keys(col, first.placed) for view in views]
    header = [capitalized(axis_label(axis)) for axis in row]
    for key, measure in columns:
        words = [cell_label(dict(zip(col, key, strict=True))), axis_label(measure)]
        header.append(
            capitalized(", ".join(filter(None, words[: 1 + (len(views) > 1 or not words[0])])))
        )
    lines = [
        [value and value_label(axis, value) for axis, value in zip(row, key, strict=True)]
        + [texts.get((key + across, measure), "n/a") for across, measure in columns]
        for key in first.keys(row, first.placed)
    ]
    notes += table_notes(study)
    return ReportTable(
        caption, [Block(header, lines, len(row))], numbers_of(views, parts), notes, label
    )


def comparison_table(study: CollectedStudy, title: str) -> ReportTable:
    """A row for each method, a column for each condition, and what each method sends."""
    names = of_methods(study, ["method", *study.factors[:-1]])
    axes = [axis for axis in study.factors if axis not in names]
    target = Target(study=study.name, kind="table", row=axes, col=names)
    view = View(target, study, study.runs, costs=_COSTS)
    cells = ranked(view, names)[[*names, *axes, *SUMMARY, *TESTS, *_COSTS]]
    marks, notes = _legend(cells, "column")
    notes += table_notes(study)
    rows = [dict(zip(names, key, strict=True)) for key in view.keys(names)]
    blocks = [_block(heading, columns, rows, marks) for heading, columns in _layout(cells, axes)]
    caption = f"Test accuracy (%) and communication in study {title}, {scope([study])}."
    return ReportTable(caption, blocks, cells, notes, label=f"{study.name}-comparison")


def _layout(cells: pd.DataFrame, axes: list[str]) -> Iterator[tuple[str, dict[str, pd.DataFrame]]]:
    """Each block's heading, and its columns. The last axis goes across, and others make blocks."""
    if not axes:
        yield from [("", {"accuracy": cells})] * (not cells.empty)
        return
    *outer, across = axes
    for _, block in cells.groupby(outer, sort=False) if outer else [((), cells)]:
        heading = cell_label({axis: block[axis].iloc[0] for axis in outer})
        groups = block.groupby(across, sort=False)
        columns = [(cell_label({across: value}) or "accuracy", own) for value, own in groups]
        size = ceil(len(columns) / ceil(len(columns) / _MOST_COLUMNS))  # five are 3 + 2, not 4 + 1
        for start in range(0, len(columns), size):
            yield heading, dict(columns[start : start + size])


def _block(
    heading: str, columns: dict[str, pd.DataFrame], rows: list[dict], marks: Mapping[str, str]
) -> Block:
    lines = []
    for row in rows:
        found = [own[(own[list(row)] == [*row.values()]).all(axis=1)] for own in columns.values()]
        if not (cells := pd.concat(found)).empty:
            texts = [
                _text(own.to_dict("records")[0], marks) if len(own) else "not run" for own in found
            ]
            lines.append([cell_label(row), *texts, *(_span(cells[cost], cost) for cost in _COSTS)])
    return Block(["method", *columns, *map(axis_label, _COSTS)], lines, 1, heading)


def _text(cell: Mapping, marks: Mapping[str, str], measure: str = "accuracy") -> str:
    text, standing = measure_text(measure, cell), cell.get("standing")
    return Marked(text, bold=standing == BEST, mark=marks.get(str(standing), ""))


def _span(values: pd.Series, measure: str) -> str:
    """One value, or the least and the most if the columns differ."""
    return "–".join(
        levels(with_prefix(end, unit_of(measure)) for end in values.agg(["min", "max"]))
    )


def _legend(cells: pd.DataFrame, among: str) -> tuple[dict[str, str], list[str]]:
    """The mark of each standing, and the notes that explain them."""
    standings = set(cells["standing"])
    notes = ["A cell with a diverged run is not ranked."] * bool(cells["seeds_diverged"].any())
    if BEST not in standings:
        return {}, notes
    notes.insert(0, f"Bold is the best mean of a {among}.")
    sound = cells[(cells["seeds"] > 0) & (cells["seeds_diverged"] == 0)]
    methods = levels(sound.get("method", []))
    if unranked := [m for m in methods if not sound["standing"][sound["method"] == m].any()]:
        notes.append(
            f"For reference only, and not ranked: {', '.join(map(method_label, unranked))}."
        )
    if standings.isdisjoint([TIED, WORSE]):
        return {}, [
            *notes,
            f"There are too few seeds to tell methods apart: it takes {LEAST_SEEDS}.",
        ]
    notes.append(
        "† cannot be told from the best by a test that is paired over seeds and counts the test "
        f"set’s error, at {LEVEL:.0%} for the whole table (Holm’s correction over all pairs)."
    )
    too_few = f"‡ has too few seeds to tell: it takes {LEAST_SEEDS} in common with the best."
    return {TIED: "†", TOO_FEW: "‡"}, notes + [too_few] * (TOO_FEW in standings)
