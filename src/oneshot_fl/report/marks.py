"""Dots, bars, curves and legends, drawn from summaries so that a figure shows what its CSV says."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from oneshot_fl.report.csvfile import AT_CHANCE, DIVERGED
from oneshot_fl.report.style import INK, MUTED, Look, size

BACKDROP = {"facecolor": "white", "edgecolor": "none", "pad": 1}  # keeps text clear of lines
_RING: dict[str, Any] = {"marker": "o", "markersize": 9.5, "markeredgewidth": 0.7, "linestyle": ""}
_RING |= {"markerfacecolor": "none", "color": INK}


def draw_dot(ax: Axes, x: float, cell: Mapping, look: Look, x_error: float | None = None) -> None:
    """A mean with its error bar. A cell with no result is a cross on the axis."""
    if not cell["seeds"]:
        on_axis = ax.get_xaxis_transform()
        ax.add_artist(Line2D([x], [0.025], color=look.colour, marker="x", transform=on_axis))
        return
    ax.errorbar(
        x,
        cell["mean"],
        yerr=cell["std"] if cell["seeds"] > 1 else None,
        xerr=x_error if cell["seeds"] > 1 else None,
        color=look.colour,
        marker=look.marker,
        markerfacecolor=look.colour if cell["seeds"] == cell["planned"] else "white",
        markersize=4.5,
        elinewidth=0.8,
        capsize=1.8,
    )
    if cell["seeds_at_chance"]:
        ax.plot(x, cell["mean"], **_RING)


def draw_bar(ax: Axes, x: float, width: float, cell: Mapping, look: Look) -> None:
    """Its dot carries the error bar and the flags, and tells the series apart in grey print."""
    if cell["seeds"]:
        ax.bar(x, cell["mean"], width, color=look.colour, alpha=0.45, linewidth=0)
    draw_dot(ax, x, cell, look)


def draw_curve(ax: Axes, points: pd.DataFrame, look: Look) -> str:
    """A line with its band. Returns what it lacks, if anything."""
    line = points[points["seeds"] > 0]
    if line.empty:
        return DIVERGED if points["seeds_diverged"].any() else "no result"
    whole = (line["seeds"] == line["planned"]).all()
    marker: dict[str, Any] = {"marker": look.marker, "markersize": 3.5, "markeredgewidth": 0}
    marker["markevery"] = max(1, len(line) // 12)
    ax.plot(line["step"], line["mean"], "-" if whole else ":", color=look.colour, **marker)
    low, high = line["mean"] - line["std"], line["mean"] + line["std"]
    ax.fill_between(line["step"], low, high, color=look.colour, alpha=0.18, linewidth=0)
    return "" if whole else f"some seeds {_why_lacking(line, 'missing')}"


def label_ticks(ax: Axes, places: Sequence[float], labels: Sequence[str]) -> None:
    """Label the x axis, in several lines or slanted where the labels would touch."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    room = 15 * figure.get_figwidth() * ax.get_position().width / size(len(labels))  # characters
    if max(len(word) for label in labels for word in label.split(" ")) < room:
        ax.set_xticks(places, [textwrap.fill(label, int(room) + 1) for label in labels])
        return
    if (spec := ax.get_subplotspec()) is not None and spec.is_first_col():  # once per row
        figure.set_figheight(figure.get_figheight() + size(0.04) * min(max(map(len, labels)), 26))
    wrapped = [textwrap.fill(label, 26) for label in labels]
    ax.set_xticks(places, wrapped, rotation=40, ha="right", rotation_mode="anchor")


def _why_lacking(cells: pd.DataFrame, absent: str) -> str:
    diverged = cells["seeds_diverged"]
    is_absent = (cells["seeds"] + diverged < cells["planned"]).any()
    return " or ".join([absent] * bool(is_absent) + [DIVERGED] * bool(diverged.any()))


def add_legend(figure: Figure, series: Sequence[tuple[str, Look]], cells: pd.DataFrame) -> None:
    """The series, then the marks for absent, partial and flagged results if `cells` has any."""
    room = int(16 * figure.get_figwidth() / size())  # in characters
    entries = [
        (textwrap.fill(name, min(45, room - 6)), *look, look.colour) for name, look in series
    ]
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
    spacing: dict[str, Any] = {"handletextpad": 0, "columnspacing": 0.8}
    for rows in range(1, len(labels) + 1):
        columns = -(-len(labels) // rows)
        legend = figure.legend(
            handles, labels, loc="outside upper center", ncols=columns, **spacing
        )
        if columns == 1 or legend.get_window_extent().width <= figure.bbox.width:
            figure.set_figheight(figure.get_figheight() + size(0.17) * (rows - 1))
            return
        legend.remove()
