"""Which client holds how much of each class."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from oneshot_fl.report import style
from oneshot_fl.report.appearance import Figures, cell_label, clipped, shown_as
from oneshot_fl.report.collect import skew
from oneshot_fl.report.fitting import filled
from oneshot_fl.report.notes import missing_notes, scale_note
from oneshot_fl.report.study import CollectedStudy

_MAX_PANELS = 18
_MAX_CLASS_LABELS = 20


def plot_partition(folder: Path, figures: Figures = None) -> None:
    """Write `partition.pdf` and `partition.png`: one class-by-client map per distinct split."""
    study = CollectedStudy.load(folder)
    rows = study.read("splits.csv", numbers=["split_id", "client", "count"])
    splits = [split for _, split in rows.groupby("split_id")]
    notes = [f"{study.name}: {scale_note([study])}", *missing_notes([study])]
    if len(splits) > _MAX_PANELS:
        notes.append(f"The first {_MAX_PANELS} of {len(splits)} splits; splits.csv has all.")
    with shown_as(figures, [study]), style.saved_figure(folder / "partition", notes) as figure:
        if splits:
            notes.append("Skew is the mean share of a class that its largest holder has.")
            _draw(figure, splits[:_MAX_PANELS])
        else:
            style.show_message(figure, "No finished run of this study splits data among clients.")


def _draw(figure: Figure, splits: list[pd.DataFrame]) -> None:
    counts = [split["count"].to_numpy().reshape(split["client"].nunique(), -1) for split in splits]
    shares = [100 * held / np.maximum(held.sum(axis=0), 1) for held in counts]
    classes = [tuple(split["class"][split["client"] == 0]) for split in splits]
    columns = 2 if len(splits) == 4 else min(len(splits), 3)
    width = 4.6 if columns == 1 else style.WIDTH
    height = 0.8 + 0.11 * min(max(map(len, classes)), _MAX_CLASS_LABELS)
    axes = style.panels(figure, len(splits), columns, height, width=width, shortest=0.85)
    rows, columns = style.grid_shape(axes)
    colours = style.colour_map()
    top = max(share.max() for share in shares)
    for index, ax in enumerate(axes):
        # Transparent where a client has no sample, to tell none from few.
        cells = np.ma.masked_equal(shares[index].T, 0)
        image = ax.imshow(
            cells, cmap=colours, vmin=0, vmax=top, aspect="auto", interpolation="none"
        )
        parts = (part.partition(" ") for part in splits[index]["split"].iloc[0].split(", "))
        name = ", ".join(cell_label({axis: value}) or axis for axis, _, value in parts)
        title = f"{filled(name, 84 // columns)}\nskew {skew(counts[index]):.0f}%"
        ax.set_title(title, fontsize=style.size(8))
        ax.set_xlabel("Client")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        names = classes[index]
        ticks = range(0, len(names), -(-len(names) // _MAX_CLASS_LABELS))
        ax.set_yticks(ticks, [clipped(names[tick]) for tick in ticks], fontsize=style.size(7))
        ax.tick_params(labelleft=index % columns == 0 or len(set(classes)) > 1)
        ax.spines[:].set_visible(True)
        if index % columns == 0:
            ax.set_ylabel("Class")
    figure.colorbar(image, ax=axes, label="Share of the class (%)", shrink=min(1, 1.5 / rows))
