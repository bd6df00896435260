"""Accuracy by class, since one number hides a rare class that is never predicted."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from oneshot_fl.report import style, table
from oneshot_fl.report.appearance import cell_label, clipped, value_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.notes import caveats, scale_note
from oneshot_fl.report.study import CollectedStudy

TRUE, PREDICTED, COUNT = "true class", "predicted class", "test samples"
_MAX_PANELS, _MAX_COLUMNS, _MAX_ROWS, _MAX_LABELS, _MAX_CLASSES = 6, 6, 40, 20, 2000


def _name(study: CollectedStudy, rows: pd.DataFrame) -> str:
    return cell_label({key: rows[key].iloc[0] for key in ("method", *study.factors)})


def _cells(study: CollectedStudy, rows: pd.DataFrame) -> list[pd.DataFrame]:
    return [cell for _, cell in rows.groupby(study.factors, sort=False)]


def _classes(names: pd.Series) -> list[str]:
    return levels(sorted(set(names)))


def class_table(study: CollectedStudy) -> table.ReportTable:
    pairs = study.confusion
    pairs = pairs.assign(recall=100 * pairs[COUNT] * (pairs[TRUE] == pairs[PREDICTED]))
    keys = [*dict.fromkeys(["dataset", *study.factors]), TRUE]
    recalls = pairs.groupby(keys, sort=False)[[COUNT, "recall"]].sum().reset_index()
    recalls["recall"] = recalls["recall"] / recalls[COUNT]
    blocks, notes = [], [f"Scale: {scale_note([study])} Seeds are pooled."]
    limit = []
    for dataset, own in recalls.groupby("dataset", sort=False):
        cells, hardest = _cells(study, own), own.groupby(TRUE)["recall"].mean().nsmallest(_MAX_ROWS)
        columns = [cell.set_index(TRUE)["recall"] for cell in cells[:_MAX_COLUMNS]]
        rows = [
            [name, *(f"{column[name]:.1f}" if name in column else "" for column in columns)]
            for name in _classes(hardest.index)
        ]
        header = ["class", *(_name(study, cell) for cell in cells[:_MAX_COLUMNS])]
        blocks.append(table.Block(header, rows, 1, value_label("dataset", dataset)))
        if len(cells) > len(columns) or own[TRUE].nunique() > len(rows):
            limit = [
                f"At most the first {_MAX_COLUMNS} cells and the {_MAX_ROWS} hardest classes; "
                "classes.csv has all."
            ]
    notes += [*limit, *caveats([study])]
    notes += [] if blocks else ["No finished run has predictions by class."]
    return table.ReportTable(f"Recall (%) by class in study {study.name}.", blocks, recalls, notes)


def plot_confusion(study: CollectedStudy, stem: Path) -> None:
    cells = _cells(study, study.confusion)
    notes = [f"{study.name}: {scale_note([study])} Seeds are pooled."]
    notes += caveats([study], named=0)
    if len(cells) > _MAX_PANELS:
        notes.append(f"The first {_MAX_PANELS} of {len(cells)} cells; confusion.csv has all.")
    with style.saved_figure(stem, notes) as figure:
        if not cells:
            style.show_message(figure, "No finished run has predictions by class.")
        elif study.confusion[TRUE].nunique() > _MAX_CLASSES:
            style.show_message(figure, "Too many classes to draw. confusion.csv has the counts.")
        else:
            _draw(figure, study, cells[:_MAX_PANELS])


def _draw(figure: Figure, study: CollectedStudy, cells: list[pd.DataFrame]) -> None:
    columns = 2 if len(cells) == 4 else min(len(cells), 3)
    width, height = 4.2 if columns == 1 else style.WIDTH, 2.3 if columns == 3 else 3
    named = [_classes(pd.concat([cell[TRUE], cell[PREDICTED]])) for cell in cells]
    axes = style.panels(figure, len(cells), columns, height, width=width, shortest=0.6)
    across, colours = style.grid_shape(axes)[1], style.colour_map()
    name_once = across < columns and all(names == named[0] for names in named)  # room is scarce
    for index, (ax, cell, names) in enumerate(zip(axes, cells, named, strict=True)):
        counts = cell.pivot_table(COUNT, TRUE, PREDICTED, "sum").reindex(index=names, columns=names)
        shares = np.ma.masked_invalid(100 * counts.div(counts.sum(axis=1), axis=0).to_numpy())
        image = ax.imshow(shares, cmap=colours, vmin=0, vmax=100, interpolation="none")
        ticks = range(0, len(names), -(-len(names) // _MAX_LABELS))
        labels = [clipped(names[tick]) for tick in ticks]
        ax.set_xticks(
            ticks, labels, fontsize=style.size(6), rotation=90 * (max(map(len, labels)) > 2)
        )
        ax.set_yticks(ticks, labels, fontsize=style.size(6))
        ax.set_title(textwrap.fill(_name(study, cell), 84 // columns), fontsize=style.size(7.5))
        if name_once:
            ax.tick_params(labelleft=index % across == 0, labelbottom=index >= len(axes) - across)
        ax.spines[:].set_visible(True)
    figure.supxlabel("Predicted class", fontsize=style.size(8))
    figure.supylabel("True class", fontsize=style.size(8))
    figure.colorbar(image, ax=axes, label="Share of the true class (%)", shrink=0.7)
