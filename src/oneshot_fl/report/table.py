"""A table, and its CSV, Markdown and LaTeX forms."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from oneshot_fl.report.csvfile import AT_CHANCE, DIVERGED, FOOTPRINT, write_csv
from oneshot_fl.report.markup import Marked, to_latex
from oneshot_fl.store.files import write_text


@dataclass(frozen=True)
class Block:
    """Rows of text under one header. The first `labels` columns name a row; the rest are values."""

    header: list[str]
    rows: list[list[str]]
    labels: int
    title: str = ""


@dataclass(frozen=True)
class ReportTable:
    caption: str
    blocks: list[Block]
    data: pd.DataFrame  # the numbers behind the text, unrounded
    notes: list[str] = field(default_factory=list)
    label: str = ""  # LaTeX refers to it as tab:<label>


def cell_text(cell: Mapping, digits: int = 2) -> str:
    """A summary row as `mean ± deviation`, with what to beware of, or why there is none."""
    seeds, planned = cell["seeds"], cell["planned"]
    diverged, at_chance = cell["seeds_diverged"], cell["seeds_at_chance"]
    if not seeds:
        return DIVERGED if diverged else "missing" if planned else "not run"
    text = f"{cell['mean']:.{digits}f}"
    if seeds > 1:
        text += f" ± {cell['std']:.{digits}f}"
    asides = [f"{seeds} of {planned} seeds"] * (seeds < planned)
    asides += [f"{diverged} {DIVERGED}"] * bool(diverged)
    if at_chance:
        asides.append(AT_CHANCE if at_chance >= seeds else f"{at_chance} of {seeds} {AT_CHANCE}")
    return f"{text} ({'; '.join(asides)})" if asides else text


def with_prefix(count: float, unit: str = "") -> str:
    """Three digits and an SI prefix, as in `44.7 MB`."""
    if pd.isna(count):
        return ""
    prefixes = ["", *"kMGTPE"]
    while count >= 999.5 and len(prefixes) > 1:
        count, prefixes = count / 1000, prefixes[1:]
    return f"{count:.3g} {prefixes[0]}{unit}".strip()


def unit_of(measure: str) -> str:
    return "B" if measure.endswith("_bytes") else ""


def measure_text(measure: str, cell: Mapping, digits: int = 2) -> str:
    """As `cell_text`, except that a count is given by its mean alone."""
    if cell["seeds"] and (unit_of(measure) or measure in (*FOOTPRINT, "rounds")):
        return with_prefix(cell["mean"], unit_of(measure))
    return cell_text(cell, digits)


def write_table(stem: Path, table: ReportTable, latex: bool = True) -> None:
    write_csv(stem.with_name(f"{stem.name}.csv"), table.data)
    write_text(stem.with_name(f"{stem.name}.md"), to_markdown(table))
    if latex:
        blocks = [(block.title, block.header, block.rows, block.labels) for block in table.blocks]
        text = to_latex(table.caption, blocks, " ".join(table.notes), table.label)
        write_text(stem.with_name(f"{stem.name}.tex"), text)


def to_markdown(table: ReportTable) -> str:
    parts = [_escape(table.caption)]
    for block in table.blocks:
        rule = [":--"] * block.labels + ["--:"] * (len(block.header) - block.labels)
        header, *rows = ([_cell(cell) for cell in row] for row in (block.header, *block.rows))
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        parts += [_escape(block.title), "\n".join(lines)]
    parts += map(_escape, table.notes)
    return "\n\n".join(filter(None, parts)) + "\n"


def _cell(text: str) -> str:
    if not isinstance(text, Marked):
        return _escape(text)
    return (f"**{_escape(text)}**" if text.bold else _escape(text)) + text.mark


def _escape(text: str) -> str:
    # An underscore inside a word is not emphasis, so `best_local` stays readable.
    special = r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])|^[-+](?= )"
    return re.sub(special, r"\\\g<0>", " ".join(text.split()))
