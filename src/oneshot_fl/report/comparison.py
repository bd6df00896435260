"""The table for a paper: methods by row, conditions by column, and the best in bold."""

from collections.abc import Iterator
from math import ceil

import pandas as pd

from oneshot_fl.report.appearance import cell_label, method_label, paper_name
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.markup import Marked
from oneshot_fl.report.notes import caveats, data_notes, scale_note, tuning_notes
from oneshot_fl.report.ranking import (
    BEST,
    LEAST_SEEDS,
    TIED,
    TOO_FEW,
    WORSE,
    compare,
    row_and_column_axes,
)
from oneshot_fl.report.significance import LEVEL
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.table import SPREAD, Block, ReportTable, cell_text, with_prefix

_MOST_COLUMNS = 4


def comparison_table(study: CollectedStudy, title: str) -> ReportTable:
    cells, (names, axes) = compare(study), row_and_column_axes(study)
    is_tested = cells["standing"].isin([TIED, WORSE]).any()
    marks = {TIED: "†", TOO_FEW: "‡"} if is_tested else {}
    notes = [f"Scale: {scale_note([study])} {SPREAD}", *_legend(cells, is_tested)]
    notes += [*tuning_notes(study, _name), *data_notes([study]), *caveats([study])]
    blocks = [
        _block(heading, columns, _rows(study, cells, names), marks)
        for heading, columns in _layout(cells, axes)
    ]
    caption = f"Test accuracy (%) and communication in study {title}."
    return ReportTable(caption, blocks, cells, notes, label=f"{study.name}-comparison")


def _name(method: str) -> str:
    return method_label(method, paper_name(method))


def _rows(study: CollectedStudy, cells: pd.DataFrame, names: list[str]) -> list[dict[str, str]]:
    """In the study's order of methods."""
    rows, order = cells[names].drop_duplicates().to_dict("records"), list(study.methods)
    return sorted(rows, key=lambda row: order.index(row["method"]))


def _layout(cells: pd.DataFrame, axes: list[str]) -> Iterator[tuple[str, dict[str, pd.DataFrame]]]:
    """Each block's heading, and its columns. The last axis goes across, and others make blocks."""
    if not axes:
        yield from [("", {"accuracy": cells})] * (not cells.empty)
        return
    *outer, across = axes
    for _, block in cells.groupby(outer, sort=False) if outer else [((), cells)]:
        heading = cell_label({axis: value for axis in outer if (value := block[axis].iloc[0])})
        columns = [
            (cell_label({across: value}) if value else "accuracy", own)
            for value, own in block.groupby(across, sort=False)
        ]
        size = ceil(len(columns) / ceil(len(columns) / _MOST_COLUMNS))  # five are 3 + 2, not 4 + 1
        for start in range(0, len(columns), size):
            yield heading, dict(columns[start : start + size])


def _block(
    heading: str,
    columns: dict[str, pd.DataFrame],
    rows: list[dict[str, str]],
    marks: dict[str, str],
) -> Block:
    lines = []
    for row in rows:
        found = [
            own[(own[list(row)] == list(row.values())).all(axis=1)] for own in columns.values()
        ]
        if (cells := pd.concat(found)).empty:
            continue
        variant = {key.partition(".")[2]: value for key, value in row.items() if "." in key}
        words = [_name(row["method"]), *(f"{k} = {v}" for k, v in variant.items() if v)]
        lines.append(
            [
                ", ".join(words),
                *(_accuracy(own, marks) for own in found),
                _span(cells["upload_bytes"], "B"),
                _span(cells["download_bytes"], "B"),
                _span(cells["rounds"], ""),
            ]
        )
    return Block(["method", *columns, "upload", "download", "rounds"], lines, 1, heading)


def _accuracy(found: pd.DataFrame, marks: dict[str, str]) -> str:
    if found.empty:
        return "not run"
    cell = found.to_dict("records")[0]
    standing = cell["standing"]
    return Marked(cell_text(cell), bold=standing == BEST, mark=marks.get(standing, ""))


def _span(values: pd.Series, unit: str) -> str:
    """One value, or the least and the most if the columns differ."""
    ends = (values.min(), values.max()) if values.notna().any() else ()
    return "–".join(levels(with_prefix(end, unit) if unit else f"{end:g}" for end in ends))


def _legend(cells: pd.DataFrame, is_tested: bool) -> list[str]:
    standings = set(cells["standing"])
    notes = ["A cell with a diverged run is not ranked."] * bool(cells["seeds_diverged"].any())
    if BEST not in standings:
        return notes
    notes.insert(0, "Bold is the best mean of a column.")
    sound = cells[(cells["seeds"] > 0) & (cells["seeds_diverged"] == 0)]
    if unranked := [
        m for m in levels(sound["method"]) if not sound["standing"][sound["method"] == m].any()
    ]:
        notes.append(f"For reference only, and not ranked: {', '.join(map(_name, unranked))}.")
    if not is_tested:
        return [*notes, f"There are too few seeds to tell methods apart: it takes {LEAST_SEEDS}."]
    notes.append(
        "† cannot be told from the best by a test that is paired over seeds and counts the test "
        f"set’s error, at {LEVEL:.0%} for the whole table (Holm’s correction over all pairs)."
    )
    too_few = f"‡ has too few seeds to tell: it takes {LEAST_SEEDS} in common with the best."
    return notes + [too_few] * (TOO_FEW in standings)
