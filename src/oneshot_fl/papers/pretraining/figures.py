"""What Figure 1 of the pre-training report has besides its declaration."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from oneshot_fl.papers.pretraining.design import published_mean
from oneshot_fl.report import marks, style
from oneshot_fl.report.charts import Panel, places_on_x

_STAR: dict[str, Any] = {"marker": "*", "markersize": 7, "linestyle": "--", "linewidth": 0.8}
_SOURCE = (
    "Stars are Limozin’s means of three seeds after 500 epochs: Tables I and V at α = 0.05, "
    "and those plus the published rise at α = 1."
)


def mark_figure_1(drawn: list[tuple[Axes, Panel]], notes: list[str]) -> None:
    for ax, panel in drawn:
        _mark_gaps(ax, panel)
        if panel.place == ("nn",) and {*panel.view.picked["dataset"]} == {"cifar10"}:
            _mark_published(ax, panel)
            notes.append(_SOURCE)


def _mark_gaps(ax: Axes, panel: Panel) -> None:
    """An arrow between the lowest and the highest α of each series. The CSV gets it as `gap`."""
    last, every = len(places_on_x(panel.view)[0]) - 1, panel.view.cells
    room = 0.22 * (last + 1)  # for each arrow, to the right of the dots
    for index, (key, cells) in enumerate(panel.series()):
        ends = cells.iloc[[0, -1]]
        if len(cells) < 2 or (ends["seeds"] < ends["planned"]).any():
            continue
        ax.set_xlim(right=last + 0.3 + room * len(panel.looks))
        (low, high), colour = ends["mean"], panel.looks[key].colour
        x, every.loc[cells.index, "gap"] = last + 0.25 + room * index, high - low
        ax.hlines([low, high], [0, last], x, colour, ":", linewidth=0.8, zorder=1)
        arrow = {"arrowstyle": "<->", "color": colour, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", (x, high), (x, low), arrowprops=arrow | {"mutation_scale": 7})
        label, middle = f"gap\n{high - low:.1f}".replace("-", "−"), (x, (low + high) / 2)
        ax.annotate(
            label, middle, (4, 0), textcoords="offset points", va="center", bbox=marks.BACKDROP
        )


def _published(weights: str) -> dict[str, float]:
    """The ensemble's accuracy by α. The report prints only the rise to α = 1."""
    skewed = {
        "random": published_mean("table 1", model="resnet18", alpha="0.05"),
        "imagenet": published_mean("table 5", variant="base"),
    }
    if weights not in skewed:
        return {}
    rise = published_mean("figure 1 (text)", method="nn", weights=weights)
    return {"0.05": skewed[weights], "1": skewed[weights] + rise}


def _mark_published(ax: Axes, panel: Panel) -> None:
    """The report's points, to the left of ours. The CSV gets them as `published`."""
    places, every = places_on_x(panel.view)[0], panel.view.cells
    for key, cells in panel.series():
        theirs, colour = cells["alpha"].map(_published(*key)).dropna(), panel.looks[key].colour
        every.loc[theirs.index, "published"] = theirs
        across = [places[(alpha,)] - 0.1 for alpha in cells.loc[theirs.index, "alpha"]]
        ax.plot(across, theirs, color=colour, alpha=0.6, **_STAR)
    handle = Line2D([], [], color=style.MUTED, **_STAR)
    ax.legend([handle], ["published"], loc="upper left")
