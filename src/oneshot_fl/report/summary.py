"""The default plot and table, for any study."""

from pathlib import Path

import pandas as pd

from oneshot_fl.config.targets import Target
from oneshot_fl.report import charts, style, table
from oneshot_fl.report.appearance import Figures, axis_label, cell_label, shown_as, value_label
from oneshot_fl.report.captions import remarks
from oneshot_fl.report.classes import class_table, plot_confusion
from oneshot_fl.report.comparison import comparison_table
from oneshot_fl.report.csvfile import FOOTPRINT, levels
from oneshot_fl.report.notes import figure_notes, scope, table_notes
from oneshot_fl.report.study import CollectedStudy, summarize
from oneshot_fl.report.view import View, views_of


def plot_study(folder: Path, figures: Figures = None) -> None:
    """Write `accuracy` and `confusion`, as PDF and PNG, beside a study's metrics."""
    study = CollectedStudy.load(folder)
    with shown_as(figures, [study]):
        notes = [f"{title_of(study)}.", *figure_notes([study])]
        with style.saved_figure(folder / "accuracy", notes) as figure:
            if study.records:
                views = default_views(study)
                notes += remarks(views)
                charts.draw(figure, views, notes)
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
            table.with_prefix(cell["rounds"]),
            "" if pd.isna(cell["balanced_accuracy"]) else f"{cell['balanced_accuracy']:.2f}",
        ]
        for cell in cells.to_dict("records")
    ]
    header = [
        *map(axis_label, factors),
        "accuracy (%)",
        "seeds",
        "upload",
        "rounds",
        "balanced (%)",
    ]
    caption = f"Test accuracy in study {title_of(study)}, {scope([study])}."
    blocks = [table.Block(header, rows, labels=len(factors))]
    return table.ReportTable(caption, blocks, cells, table_notes(study))


def title_of(study: CollectedStudy) -> str:
    """The study's name, and the main settings that all of its runs share."""
    keys = dict.fromkeys(["weights", "alpha", *study.axes])
    values = {key: levels(study.runs[key]) for key in keys if key != "seed"}
    values["weights"] *= values["weights"] != ["random"]  # which goes without saying
    shared = cell_label({key: found[0] for key, found in values.items() if len(found) == 1})
    return f"{study.name} ({shared})" if shared else study.name


def _rank(column: pd.Series) -> pd.Series:
    return column.map({value: rank for rank, value in enumerate([*levels(column), ""])})


def default_views(study: CollectedStudy) -> list[View]:
    """Accuracy against α or else the longest axis, with the methods in colour."""
    free, several = study.factors[:-1], len(study.methods) > 1
    if not free or (free == ["weights"] and several):
        x, hue = "method", free
    else:
        x = max(free, key=lambda axis: (axis == "alpha", len(levels(study.runs[axis]))))
        free.remove(x)
        hue = ["method"] if several or not free else ["weights" if "weights" in free else free[0]]
    panels = [axis for axis in free if axis not in hue]
    return views_of(Target(study=study.name, kind="line", x=[x], hue=hue, col=panels), study)
