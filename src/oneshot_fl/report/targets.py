"""What a paper contributes to the report, and tables with its published rows under ours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.axes import Axes

from oneshot_fl.report.appearance import axis_label, cell_label, value_label
from oneshot_fl.report.charts import Panel
from oneshot_fl.report.claims import Claim
from oneshot_fl.report.design import Design
from oneshot_fl.report.study import Studies
from oneshot_fl.report.table import Block, cell_text

Built = tuple[list[Block], pd.DataFrame]


@dataclass(frozen=True)
class Paper:
    title: str
    citation: str
    design: Design
    claims: Callable[[], list[Claim]]
    tables: Mapping[str, Callable[[Studies], Built]]
    """Those with published numbers, which no declaration gives."""
    marks: Mapping[str, Callable[[list[tuple[Axes, Panel]]], None]]
    """What a figure adds to its declared panels."""


def add_published(cells: pd.DataFrame, look_up: Callable[[Mapping], float]) -> None:
    cells["published"] = [look_up(cell) for cell in cells.to_dict("records")]


def published_block(
    cells: pd.DataFrame,
    row: str,
    *columns: str,
    digits: int = 2,
    title: str = "",
    heading: str = "",
) -> Block:
    rows = []
    for name, line in cells.groupby(row, sort=False):
        ours = [cell_text(cell, digits) for cell in line.to_dict("records")]
        rows.append([value_label(row, name), "ours", *ours])
        if line["published"].notna().any():
            rows.append(["", "published", *(number(value, digits) for value in line["published"])])
    header = [heading or axis_label(row), "source"]
    header += map(cell_label, cells[list(columns)].drop_duplicates().to_dict("records"))
    return Block(header, rows, labels=2, title=title)


def number(value: float | None, digits: int) -> str:
    return "n/a" if pd.isna(value) else f"{value:.{digits}f}"
