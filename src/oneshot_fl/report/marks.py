"""Dots, curves and legends, drawn from summaries so that a figure shows just what its CSV says."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from oneshot_fl.report.appearance import axis_label, current, value_label
from oneshot_fl.report.csvfile import AT_CHANCE, DIVERGED
from oneshot_fl.report.notes import caveats, scale_note
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.report.style import INK, MUTED, Look, size

ACCURACY = "Test accuracy (%)"
BACKDROP = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # keeps text clear of lines
_RING: dict[str, Any] = {"marker": "o", "markersize": 9.5, "markeredgewidth": 0.7, "linestyle": ""}
_RING |= {"markerfacecolor": "none", "color": INK}


def figure_notes(studies: Collection[CollectedStudy]) -> list[str]:
    """The small print: the scale, what the error bars are, and the runs to beware of."""
    several = any(study.runs["seed"].nunique() > 1 for study in studies)
    spread = ["Means over seeds, ± one standard deviation."] if several else []
    return [scale_note(studies), *spread, *caveats(studies, named=0)]


def draw_dots(
    ax: Axes,
    cells: pd.DataFrame,
    x: str,
    order: Sequence[str],
    hue: str,
    looks: Mapping[str, Look],
    *,
    joined: bool = False,
) -> None:
    """One dot and error bar per cell. A cell with no result is a cross on the axis."""
    dodged = [value for value in looks if ((cells[hue] == value) & (cells[x] != "")).any()]
    step = 0 if x == hue else min(0.18, 0.7 / max(len(dodged), 1))
    lines = defaultdict(list)
    for cell in cells.to_dict("records"):
        look = looks[cell[hue]]
        if cell[x]:
            shift = dodged.index(cell[hue]) - (len(dodged) - 1) / 2
            lines[look].append((position := order.index(cell[x]) + step * shift, cell["mean"]))
            draw_dot(ax, position, cell, look)
        else:
            _draw_level(ax, cell, look)
    for look, points in lines.items() if joined else ():
        ax.plot(*zip(*sorted(points), strict=True), color=look.colour, linewidth=0.9)
    ax.set_xlim(-0.5, len(order) - 0.5)
    ax.set_xlabel(axis_label(x))
    label_ticks(ax, [value_label(x, value) for value in order])
    ax.grid(axis="y")


def draw_dot(ax: Axes, position: float, cell: Mapping, look: Look) -> None:
    if not cell["seeds"]:
        _draw_cross(ax, position, look)
        return
    ax.errorbar(
        position,
        cell["mean"],
        yerr=cell["std"] if cell["seeds"] > 1 else None,
        color=look.colour,
        marker=look.marker,
        markerfacecolor=look.colour if cell["seeds"] == cell["planned"] else "white",
        markersize=4.5,
        elinewidth=1,
        capsize=2,
    )
    if cell["seeds_at_chance"]:
        ax.plot(position, cell["mean"], **_RING)


def _draw_cross(ax: Axes, position: float, look: Look) -> None:
    on_axis = ax.get_xaxis_transform()
    ax.add_artist(Line2D([position], [0.025], color=look.colour, marker="x", transform=on_axis))


def _draw_level(ax: Axes, cell: Mapping, look: Look) -> None:
    """A method that ignores the x axis, as pooled training ignores α, is a line across it."""
    if not cell["seeds"]:
        _draw_cross(ax, -0.44, look)
        return
    ax.axhline(cell["mean"], color=look.colour, linestyle="--", linewidth=0.9)
    draw_dot(ax, -0.44, cell, look)


def draw_curves(ax: Axes, points: pd.DataFrame, hue: str, looks: Mapping[str, Look]) -> None:
    """One line and band per series. One that lacks results is named in the panel."""
    absent = []
    for value, look in looks.items():
        line = points[(points[hue] == value) & (points["seeds"] > 0)]
        if line.empty:
            diverged = points.loc[points[hue] == value, "seeds_diverged"].any()
            absent.append(f"{value_label(hue, value)}: {DIVERGED if diverged else 'no result'}")
            continue
        whole = (line["seeds"] == line["planned"]).all()
        if not whole:
            fate = DIVERGED if line["seeds_diverged"].any() else "missing"
            absent.append(f"{value_label(hue, value)}: some seeds {fate}")
        sns.lineplot(
            x=line["step"].to_numpy(),
            y=line["mean"].to_numpy(),
            estimator=None,
            color=look.colour,
            linestyle="-" if whole else ":",
            marker=look.marker,
            markersize=3.5,
            markeredgewidth=0,
            markevery=max(1, len(line) // 12),
            ax=ax,
        )
        low, high = line["mean"] - line["std"], line["mean"] + line["std"]
        ax.fill_between(line["step"], low, high, color=look.colour, alpha=0.18, linewidth=0)
    if absent:
        font = {"ha": "right", "va": "center", "fontsize": size(6.5), "color": MUTED}
        ax.text(0.98, 0.4, "\n".join(absent), font, transform=ax.transAxes, bbox=BACKDROP)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set_xlabel("Local epoch")
    ax.grid(axis="y")


def label_ticks(ax: Axes, labels: Sequence[str]) -> None:
    """Put `labels` at 0, 1, 2..., and slant them when they would touch."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    room = 15 * figure.get_figwidth() * ax.get_position().width / size(len(labels))  # characters
    if max(map(len, labels)) < room:
        ax.set_xticks(range(len(labels)), labels)
    else:
        wrapped = [textwrap.fill(label, 26) for label in labels]
        if (spec := ax.get_subplotspec()) is not None and spec.is_first_col():  # once per row
            figure.set_figheight(
                figure.get_figheight() + size(0.04) * min(max(map(len, labels)), 26)
            )
        ax.set_xticks(range(len(labels)), wrapped, rotation=40, ha="right", rotation_mode="anchor")


def label_rows(axes: Sequence[Axes], cells: pd.DataFrame, label: str = ACCURACY) -> None:
    """Label panels that share a y axis. With no result, that axis has no scale to show."""
    specs = [ax.get_subplotspec() for ax in axes]
    leftmost = min(spec.colspan.start for spec in specs if spec is not None)
    for ax, spec in zip(axes, specs, strict=True):
        if spec is not None and spec.colspan.start == leftmost:
            ax.set_ylabel(label)
        ax.margins(y=0.12)
        if not cells["seeds"].any():
            ax.set_yticks([])


def _why_lacking(cells: pd.DataFrame, absent: str) -> str:
    diverged = cells["seeds_diverged"]
    is_absent = (cells["seeds"] + diverged < cells["planned"].clip(lower=1)).any()
    return " or ".join([absent] * bool(is_absent) + [DIVERGED] * bool(diverged.any()))


def add_legend(figure: Figure, hue: str, looks: Mapping[str, Look], cells: pd.DataFrame) -> None:
    """The series, then the marks for absent, partial and flagged results if `cells` has any."""
    entries, room = [], int(16 * figure.get_figwidth() / size())  # in characters
    for value, look in looks.items():
        label = value_label(hue, value)
        if re.fullmatch(r"\d\S*|true|false|unset|n/a", label):  # `80` alone says nothing
            label = f"{axis_label(hue)} = {label}"
        entries.append(
            (textwrap.fill(label, min(45, room - 6)), look.colour, look.marker, look.colour)
        )
    if len(empty := cells[cells["seeds"] == 0]):
        entries.append((_why_lacking(empty, "no result"), MUTED, "x", MUTED))
    if len(partial := cells[cells["seeds"].between(1, cells["planned"] - 1)]):
        entries.append((f"some seeds {_why_lacking(partial, 'missing')}", MUTED, "o", "white"))
    labels = [label for label, *_ in entries]
    handles = [
        Line2D([], [], color=colour, marker=marker, markerfacecolor=face, linestyle="")
        for _, colour, marker, face in entries
    ]
    if cells["seeds_at_chance"].any():
        labels.append(AT_CHANCE)
        handles.append(Line2D([], [], **_RING))
    if not labels:
        return
    widths = [min(len(label), 45) + 6 for label in labels]
    most = len(labels) if sum(widths) <= room else max(1, room // max(widths))
    most = len(labels) if current().settings.width else most  # where room is scarce, measure
    spacing: dict[str, Any] = {"handletextpad": 0, "columnspacing": 1}
    for columns in range(most, 0, -1):
        legend = figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, **spacing
        )
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            break
        legend.remove()
    figure.set_figheight(figure.get_figheight() + size(0.17) * ((len(labels) - 1) // columns))
