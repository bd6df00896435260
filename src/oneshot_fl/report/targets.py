"""What a paper contributes to the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from oneshot_fl.analysis.claims import Claim
from oneshot_fl.analysis.design import Design
from oneshot_fl.analysis.study import Studies
from oneshot_fl.report.table import Block


@dataclass(frozen=True)
class FigureTarget:
    label: str  # its number in the paper
    caption: str
    draw: Callable[[Figure, Studies], pd.DataFrame]  # returns the numbers that it drew


@dataclass(frozen=True)
class TableTarget:
    label: str
    caption: str
    build: Callable[[Studies], tuple[list[Block], pd.DataFrame]]
    note: str = ""
    in_paper: bool = True


@dataclass(frozen=True)
class Paper:
    title: str
    citation: str
    design: Design
    claims: Callable[[], list[Claim]]
    figures: Mapping[str, FigureTarget]
    tables: Mapping[str, TableTarget]
