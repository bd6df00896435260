"""The default plot and table, for any study."""

import textwrap
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from oneshot_fl.report import marks, style, table
from oneshot_fl.report.appearance import (
    Figures,
    axis_label,
    cell_label,
    method_label,
    shown_as,
    value_label,
)
from oneshot_fl.report.classes import class_table, plot_confusion
from oneshot_fl.report.comparison import comparison_table
from oneshot_fl.report.csvfile import FOOTPRINT, levels
from oneshot_fl.report.notes import caveats, data_notes, scale_note, tuning_notes
from oneshot_fl.report.study import CollectedStudy, summarize

_MAX_PANELS = 24


def plot_study(folder: Path, figures: Figures = None) -> None:
    """Write `accuracy` and `confusion`, as PDF and PNG, beside a study's metrics."""
    study = CollectedStudy.load(folder)
    with shown_as(figures, [study]):
        notes = [f"{title_of(study)}.", *marks.figure_notes([study])]
        with style.saved_figure(folder / "accuracy", notes) as figure:
            if study.records:
                notes += _draw(figure, summarize(study.runs, study.factors), study.factors)
            else:
                style.show_message(figure, "This study has no runs.")
        plot_confusion(study, folder / "confusion")


def tabulate_study(folder: Path, figures: Figures = None) -> None:
    """Write `summary`, `comparison` and `classes`, as CSV, Markdown and LaTeX, beside metrics."""
    study = CollectedStudy.load(folder)
    with shown_as(figures, [study]):
        table.write_table(folder / "summary", study_table(study))
        table.write_table(folder / "comparison", comparison_table(study, title_of(study)))
        table.write_table(folder / "classes", class_table(study))


def study_table(study: CollectedStudy) -> table.ReportTable:
    factors = study.factors
    cells = summarize(study.runs, factors)
    costs = ["upload_bytes", "download_bytes", "rounds", "seconds", *FOOTPRINT]
    costs += ["balanced_accuracy", "holdout_score"]
    cells[costs] = study.runs.groupby(factors, sort=False)[costs].mean().to_numpy()
    cells = cells.sort_values(factors, key=_rank, kind="stable")
    rows = [
        [
            *(value_label(factor, cell[factor]) for factor in factors),
            table.cell_text(cell),
            str(cell["seeds"]),
            table.with_prefix(cell["upload_bytes"], "B"),
            "" if pd.isna(cell["rounds"]) else f"{cell['rounds']:g}",
            "" if pd.isna(cell["balanced_accuracy"]) else f"{cell['balanced_accuracy']:.2f}",
        ]
        for cell in cells.to_dict("records")
    ]
    header = [*map(axis_label, factors), "accuracy (%)", "seeds", "upload", "rounds"]
    header += ["balanced (%)"]
    return table.ReportTable(
        f"Test accuracy in study {title_of(study)}.",
        [table.Block(header, rows, labels=len(factors))],
        cells,
        [
            f"Scale: {scale_note([study])} {table.SPREAD}",
            *tuning_notes(study, method_label),
            *data_notes([study]),
            *caveats([study]),
        ],
    )


def title_of(study: CollectedStudy) -> str:
    """The study's name, and the main settings that all of its runs share."""
    keys = dict.fromkeys(["weights", "alpha", *study.axes])
    values = {key: levels(study.runs[key]) for key in keys if key != "seed"}
    shared = cell_label({key: found[0] for key, found in values.items() if len(found) == 1})
    return f"{study.name} ({shared})" if shared else study.name


def _rank(column: pd.Series) -> pd.Series:
    return column.map({value: rank for rank, value in enumerate([*levels(column), ""])})


def _roles(cells: pd.DataFrame, factors: list[str]) -> tuple[str, str, list[str]]:
    """Which factor goes on the x axis, which picks the colour, and which make panels."""
    size = {factor: len(levels(cells[factor])) for factor in factors}
    free = factors[:-1]
    if not free:
        return "method", "method", []
    if free == ["weights"] and size["method"] > 1:
        return "method", "weights", []
    x = "alpha" if "alpha" in free else max(free, key=size.__getitem__)
    free.remove(x)
    if size["method"] > 1 or not free:
        return x, "method", free
    hue = "weights" if "weights" in free else free[0]
    return x, hue, [factor for factor in free if factor != hue]


def _draw(figure: Figure, cells: pd.DataFrame, factors: list[str]) -> list[str]:
    """Draw the panels, and return what the reader must be told about them."""
    x, hue, outer = _roles(cells, factors)
    order = levels(cells[x])
    looks = style.looks(hue, levels(cells[hue]) + ([""] if "" in set(cells[hue]) else []))
    combinations = list(product(*(levels(cells[factor]) for factor in outer)))
    shown = combinations[:_MAX_PANELS]
    dots = len(order) * (1 if x == hue else len(looks))
    columns = min(len(shown), 1 if dots > 24 else 2 if dots > 12 or len(shown) == 4 else 3)
    width = 4.6 if len(shown) == 1 and dots <= 9 else max(style.WIDTH, dots / 14)
    height = 2.6 if len(shown) < 4 else 2.2
    axes = style.panels(figure, len(shown), columns, height, width=width, sharey=True)
    for ax, values in zip(axes, shown, strict=True):
        panel = dict(zip(outer, values, strict=True))
        inside = cells
        for factor, value in panel.items():  # a method that ignores a factor is in every panel
            inside = inside[inside[factor].isin([value, ""])]
        marks.draw_dots(ax, inside, x, order, hue, looks)
        ax.set_title(textwrap.fill(cell_label(panel), 90 // columns))
    marks.label_rows(axes, cells)
    marks.add_legend(figure, hue, {} if x == hue else looks, cells)
    notes = []
    if (cells[x] == "").any():
        notes.append(f"A dashed line does not depend on {axis_label(x)}.")
    if len(shown) < len(combinations):
        notes.append(f"The first {len(shown)} of {len(combinations)} panels; summary.csv has all.")
    return notes
