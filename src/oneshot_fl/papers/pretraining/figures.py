"""What Figure 1 of the pre-training report has besides its declaration."""

from matplotlib.axes import Axes

from oneshot_fl.report import marks
from oneshot_fl.report.charts import Panel, places_on_x


def mark_gaps(drawn: list[tuple[Axes, Panel]]) -> None:
    """An arrow between the lowest and the highest α of each series. The CSV gets it as `gap`."""
    for ax, panel in drawn:
        last, every = len(places_on_x(panel.view)[0]) - 1, panel.view.cells
        room = 0.22 * (last + 1)  # for each arrow, to the right of the dots
        ax.set_xlim(right=last + 0.3 + room * len(panel.looks))
        for index, (key, cells) in enumerate(panel.series()):
            ends = cells.iloc[[0, -1]]
            if len(cells) < 2 or (ends["seeds"] < ends["planned"]).any():
                continue
            (low, high), colour = ends["mean"], panel.looks[key].colour
            x, every.loc[cells.index, "gap"] = last + 0.25 + room * index, high - low
            ax.hlines([low, high], [0, last], x, colour, ":", linewidth=0.8, zorder=1)
            arrow = {"arrowstyle": "<->", "color": colour, "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", (x, high), (x, low), arrowprops=arrow | {"mutation_scale": 7})
            label, middle = f"gap\n{high - low:.1f}".replace("-", "−"), (x, (low + high) / 2)
            ax.annotate(
                label, middle, (4, 0), textcoords="offset points", va="center", bbox=marks.BACKDROP
            )
