"""Draws views as panels: lines, bars, scatters, heatmaps and curves."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, NullFormatter

from oneshot_fl.report import marks, style
from oneshot_fl.report.appearance import CURVES, axis_label, capitalized, current, key_label
from oneshot_fl.report.csvfile import FOOTPRINT
from oneshot_fl.report.fitting import filled
from oneshot_fl.report.table import measure_text, unit_of
from oneshot_fl.report.view import Key, View, keys_in, numbers_of

MAX_PANELS = 24


class Panel(NamedTuple):
    view: View
    place: Key  # its values on `row` and `col`
    looks: dict[Key, style.Look]

    def own(self, frame: pd.DataFrame) -> pd.DataFrame:
        axes = [*self.view.target.row, *self.view.target.col]
        return frame.loc[[key == self.place for key in keys_in(frame, axes)]]

    def series(self) -> Iterator[tuple[Key, pd.DataFrame]]:
        """The cells of each colour that the panel has."""
        hue, cells = self.view.target.hue, self.own(self.view.cells)
        present, own = set(keys_in(self.own(self.view.measured), hue)), keys_in(cells, hue)
        for key in (key for key in self.looks if key in present):
            yield key, cells.loc[[each == key for each in own]]


def _title(axes: Sequence[str]) -> str:
    return capitalized(", ".join(map(axis_label, axes)))


def _looks(view: View) -> dict[Key, style.Look]:
    """Chosen among all of the study's runs, so that `where` changes no colour."""
    hue = view.target.hue
    if not hue or view.target.kind == "heatmap":
        return dict.fromkeys(view.keys(hue), style.Look(style.BLUE, "o"))
    shown = view.keys(hue)
    every = dict.fromkeys([*keys_in(view.runs, hue), *shown])
    firsts = {key[0]: key for key in reversed(every)}  # a later variant of it takes a spare look
    names = {key: key[0] if firsts[key[0]] == key else repr(key) for key in every}
    looks = style.looks(hue[0], list(names.values()))
    return {key: looks[names[key]] for key in shown}


def places_on_x(view: View) -> tuple[dict[Key, float], set[Key]]:
    """Where each value stands, from 0 to their count less one, and those that a line joins.

    Numbers are to scale, linear or logarithmic, unless their labels would then crowd.
    """
    axes, keys = view.target.x, view.keys(view.target.x)
    places = np.arange(len(keys), dtype=float)
    ordered = [key for key in keys if key != ("unset",)]
    if view.target.kind == "line" and len(axes) == 1 and axes != ["seed"] and len(ordered) > 1:
        with suppress(ValueError):  # names have no order
            numbers = np.array([float(value) for (value,) in ordered])
            scales = [numbers, np.log(numbers)] if numbers.min() > 0 else [numbers]
            scales = [(len(s) - 1) * (s - s[0]) / (s[-1] - s[0]) for s in scales]
            best = max(scales, key=lambda scale: np.diff(scale).min())
            if ordered == keys and np.diff(best).min() > 0.4:
                places = best
            return dict(zip(keys, places, strict=True)), set(ordered)
    return dict(zip(keys, places, strict=True)), set()


def _dots(ax: Axes, panel: Panel) -> None:
    """A line or bars. On a line, a method that ignores `x` is a dashed level across it."""
    target, (places, joined) = panel.view.target, places_on_x(panel.view)
    series = dict(panel.series())
    dodged = [k for k, cells in series.items() if places.keys() & set(keys_in(cells, target.x))]
    is_bar, count = target.kind == "bar", max(len(dodged), 1)
    step = 0.8 / count if is_bar else min(0.04, 0.2 / count) if joined else min(0.18, 0.7 / count)
    own = style.looks(target.x[0], [key[0] for key in places]) if target.x == ["method"] else {}
    for key, cells in series.items():
        shift = step * (dodged.index(key) - (count - 1) / 2) if key in dodged else 0
        line: dict[float, float] = {}
        for x, cell in zip(keys_in(cells, target.x), cells.to_dict("records"), strict=True):
            look = own[x[0]] if own and not target.hue else panel.looks[key]
            if is_bar:
                marks.draw_bar(ax, places[x] + shift, 0.9 * step, cell, look)
            elif x in places:
                marks.draw_dot(ax, places[x] + shift, cell, look)
                line |= {places[x] + shift: cell["mean"]} if x in joined else {}
            else:
                marks.draw_dot(ax, -0.24 if joined else -0.44, cell, look)
                if cell["seeds"]:
                    ax.axhline(cell["mean"], color=look.colour, linestyle="--", linewidth=0.9)
        ax.plot(list(line), list(line.values()), color=panel.looks[key].colour, linewidth=1.2)
    margin = 0.3 if joined else 0.5
    ax.set(xlim=(-margin, len(places) - 1 + margin), xlabel=_title(target.x) * (not own))
    marks.label_ticks(ax, [*places.values()], [key_label(target.x, x, named=True) for x in places])


def _scatter(ax: Axes, panel: Panel) -> None:
    """Costs that differ much are on a logarithmic scale, which is linear near a cost of 0."""
    (cost,) = panel.view.costs
    absent = []
    for key, cells in panel.series():
        for cell in cells.to_dict("records"):
            if cell["seeds"] and pd.notna(cell[cost]):
                marks.draw_dot(ax, cell[cost], cell, panel.looks[key], cell[f"{cost}_std"] or None)
            else:
                why = f"no {axis_label(cost)}" if cell["seeds"] else measure_text(cost, cell)
                absent.append((key, why))
    _name_absent(ax, panel, absent)
    values = panel.view.cells[cost].dropna()
    least, most = values[values > 0].min(), values.max()
    if most > 10 * least and values.min() > 0:
        ax.set(xscale="log", xlim=(least / 2.5, most * 2.5))
    elif most > 10 * least:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
        ax.set_xlim(-least / 30, most * 2.5)
    elif most > 0 and (cost in FOOTPRINT or unit_of(cost)):
        ax.set_xlim(-0.05 * most, 1.1 * most)
    if cost in FOOTPRINT or unit_of(cost):
        ax.xaxis.set(major_formatter=EngFormatter(unit_of(cost)), minor_formatter=NullFormatter())
    ax.locator_params("x", None, **{"nbins" if ax.get_xscale() == "linear" else "numticks": 4})
    ax.set_xlabel(_title([cost]))
    ax.grid(axis="x")


def _curves(ax: Axes, panel: Panel) -> None:
    lacks = [(k, marks.draw_curve(ax, points, panel.looks[k])) for k, points in panel.series()]
    _name_absent(ax, panel, [(key, why) for key, why in lacks if why])
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    ax.set_xlabel(capitalized(CURVES.get(panel.view.measure, ("", "step"))[1]))


def _name_absent(ax: Axes, panel: Panel, absent: list[tuple[Key, str]]) -> None:
    hue = panel.view.target.hue
    lines = [f"{key_label(hue, key)}: {why}".removeprefix(": ") for key, why in absent]
    font = {"ha": "right", "va": "bottom", "fontsize": style.size(6.5), "color": style.MUTED}
    ax.text(0.98, 0.03, "\n".join(lines), font, transform=ax.transAxes, bbox=marks.BACKDROP)


def _heatmap(ax: Axes, panel: Panel) -> None:
    view, cells = panel.view, panel.own(panel.view.cells)
    x, y, every = view.target.x, view.target.hue, view.cells["mean"]
    across, down = view.keys(x), view.keys(y)
    spots = [
        (down.index(key[: len(y)]), across.index(key[len(y) :])) for key in keys_in(cells, y + x)
    ]
    means = np.full((len(down), len(across)), np.nan)
    means[tuple(np.array(spots).T)] = cells["mean"]
    colours = colormaps[style.colour_map()]
    if "colour_map" not in current().settings.chosen():  # ours ends in black, which hides steps
        colours = ListedColormap(colours(np.linspace(0, 0.7, 256)))
    image = ax.imshow(means, colours, aspect="auto", interpolation="none")
    if every.notna().any():
        image.set_clim(every.min(), every.max())
    for (row, column), cell in zip(spots, cells.to_dict("records"), strict=True):
        text = measure_text(view.measure, cell, 1).replace(" ±", "\n±").replace(" (", "\n(")
        is_dark = cell["seeds"] and np.dot(image.to_rgba(cell["mean"])[:3], (3, 6, 1)) < 5.2
        font = {"ha": "center", "va": "center", "color": "white" if is_dark else style.INK}
        ax.text(column, row, text.replace("; ", ";\n"), font, fontsize=style.size(6.5))
    marks.label_ticks(ax, range(len(across)), [key_label(x, key, named=True) for key in across])
    ax.set_yticks(range(len(down)), [textwrap.fill(key_label(y, k, named=True), 16) for k in down])
    ax.set(xlabel=_title(x) * (x != ["method"]), ylabel=_title(y) * (y != ["method"]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


_DRAW = {"line": _dots, "bar": _dots, "scatter": _scatter, "curve": _curves, "heatmap": _heatmap}


def _panels(view: View) -> list[Panel]:
    target, looks = view.target, _looks(view)
    places = (row + col for row, col in product(view.keys(target.row), view.keys(target.col)))
    return [Panel(view, place, looks) for place in places]


def _lay_out(figure: Figure, views: Sequence[View], count: int, columns: int | None) -> list[Axes]:
    """Several views, or `row`, keep the values of `col` side by side. Other panels fill rows."""
    first = views[0]
    dots = len(first.keys(first.channels["x"])) * len(first.keys(first.target.hue))
    dots *= first.target.kind == "bar" or (
        first.target.kind == "line" and not places_on_x(first)[1]
    )
    across, is_grid = len(first.keys(first.target.col)), len(views) > 1 or first.target.row
    if not columns and is_grid and across <= 4 and (across > 1 or first.target.row):
        columns = across
    most = 1 if dots > 24 else 2 if dots > 12 or count == 4 else 3
    columns = min(count, columns or most)
    width = 4.6 if columns == 1 and dots <= 9 else max(style.WIDTH, dots / 14)
    height = 2.6 if count < 4 else 2 if columns < 4 else 1.5
    if first.target.kind == "heatmap":
        height = max(height - 0.4, 0.4 * len(first.keys(first.target.hue)))
    paired = len(views) == 2 and count == 2 * columns
    return style.panels(figure, count, columns, height, width=width, paired=paired)


def _share_scales(drawn: list[tuple[Axes, Panel]]) -> None:
    """Panels of one measure share its scale, which is labelled once in each row."""
    firsts, left = dict[object, Axes](), dict[float, object]()
    for ax, (view, *_) in sorted(drawn, key=lambda pair: pair[0].get_position().x0):
        scale = id(view) if view.target.kind == "curve" else view.measure
        if firsts.setdefault(scale, ax) is not ax:
            ax.sharey(firsts[scale])
        if left.get(row := round(ax.get_position().y0, 3)) == scale:
            ax.tick_params(labelleft=False)
        else:
            ax.set_ylabel(textwrap.fill(_title([view.measure]), 28))
        left[row] = scale
        ax.margins(y=0.1)
        ax.grid(axis="y")
        if view.measure == "change":
            ax.axhline(0, color=style.MUTED, linewidth=0.7, zorder=1)
        if view.measure in FOOTPRINT or unit_of(view.measure):
            ax.yaxis.set_major_formatter(EngFormatter(unit_of(view.measure)))
        if not view.cells["seeds"].any():
            ax.set_yticks([])


def draw(
    figure: Figure, views: Sequence[View], notes: list[str], columns: int | None = None
) -> list[tuple[Axes, Panel]]:
    """Draw the views' panels in order, and add to `notes` what a reader must be told of them."""
    if not any(len(view.measured) for view in views):
        wanted = " or ".join(dict.fromkeys(view.measure for view in views))
        style.show_message(figure, f"None of these runs has {wanted}.")
        return []
    every = [panel for view in views for panel in _panels(view)]
    if len(every) > MAX_PANELS:
        notes.append(f"The first {MAX_PANELS} of {len(every)} panels; the CSV file has all.")
    axes, drawn = _lay_out(figure, views, min(len(every), MAX_PANELS), columns), []
    for ax, panel in zip(axes, every, strict=False):
        target = panel.view.target
        if panel.own(panel.view.measured).empty:
            ax.set_axis_off()
            continue
        _DRAW[target.kind](ax, panel)
        title = key_label([*target.row, *target.col], panel.place)
        ax.set_title(filled(title, 90 // style.grid_shape(axes)[1]))
        drawn.append((ax, panel))
    if views[0].target.kind == "heatmap":
        for view in views:
            if own := [ax for ax, panel in drawn if panel.view is view]:
                bar = figure.colorbar(own[0].images[0], ax=own, label=_title([view.measure]))
                bar.ax.spines[:].set_visible(False)
        return drawn
    _share_scales(drawn)
    series = {
        (key_label(panel.view.target.hue, key), panel.looks[key]): None
        for panel in {id(panel.view): panel for _, panel in drawn}.values()
        for key in panel.view.keys(panel.view.target.hue, panel.view.measured)
        if key in panel.looks and key
    }
    cells = numbers_of(views)
    if "step" in cells or views[0].costs:  # those panels name what they lack
        cells = cells[cells["step"].isna()] if "step" in cells else cells[cells["seeds"] > 0]
    marks.add_legend(figure, list(series), cells)
    return drawn
