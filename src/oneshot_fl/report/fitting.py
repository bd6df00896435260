"""Makes a figure's text fit a width and a font that the config chose, by measuring it."""

import math
import textwrap
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator

_GAP = 1.5  # points between two labels


def filled(text: str, characters: int) -> str:
    """In lines of at most this length. `α = 0.1` stays on one."""
    tied = "\xa0=\xa0"
    return textwrap.fill(text.replace(" = ", tied), characters).replace(tied, " = ")


def wrap_to(text: Text, pixels: float) -> None:
    """Break its lines until it is no longer than this, or no word can move."""
    lines = text.get_text().splitlines()
    longest_word = max(map(len, " ".join(lines).replace(" = ", "_=_").split(" ")))
    for characters in range(max(map(len, lines), default=0) - 1, min(longest_word, 24) - 1, -1):
        box = text.get_window_extent()
        if (box.height if text.get_rotation() == 90 else box.width) <= pixels:
            return
        text.set_text("\n".join(filled(line, characters) for line in lines))


def fit_text(figure: Figure) -> None:
    """Each line that this adds is added to the height, so that the panels keep theirs."""
    figure.draw_without_rendering()
    added: dict[float, float] = {}  # by row of panels
    for ax in (each for each in figure.axes if each.axison):
        box, before = ax.get_window_extent(), _text_height(ax)
        if ax.get_subplotspec() is None:  # a colour bar
            wrap_to(ax.yaxis.label, figure.bbox.height * 0.8)
            continue
        wrap_to(ax.title, box.width * 1.05)
        wrap_to(ax.xaxis.label, box.width * 1.05)
        wrap_to(ax.yaxis.label, box.height * 1.2)
        _part_ticks(ax)
        row = round(box.y0)
        added[row] = max(added.get(row, 0), _text_height(ax) - before)
    figure.set_figheight(figure.get_figheight() + sum(added.values()) / figure.dpi)


def _text_height(ax: Axes) -> float:
    ticks = [label.get_window_extent().height for label in ax.get_xticklabels()]
    labels = (text.get_window_extent().height for text in (ax.title, ax.xaxis.label))
    return max(ticks, default=0) + sum(labels)


def _part_ticks(ax: Axes) -> None:
    """Fewer numbers, or upright names, where the labels of the x axis would touch."""
    if not _ticks_touch(ax):
        return
    if isinstance(ax.xaxis.get_major_locator(), FixedLocator):
        for label in ax.get_xticklabels():
            label.set(rotation=90, ha="right", va="center", rotation_mode="anchor")
    elif ax.get_xscale() == "log":
        ax.locator_params(axis="x", numticks=3)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(2, integer=True, min_n_ticks=1))


def _ticks_touch(ax: Axes) -> bool:
    low, high = ax.get_xlim()
    shown = [each for each in ax.get_xticklabels() if low <= each.get_position()[0] <= high]
    shown = [each for each in shown if each.get_text()]
    if len(shown) < 2:
        return False
    pixels = ax.figure.dpi / 72
    if slant := math.sin(math.radians(shown[0].get_rotation())):
        apart = ax.get_window_extent().width / len(shown) * slant
        return apart < float(shown[0].get_fontsize()) * pixels
    boxes = [each.get_window_extent() for each in shown]
    return any(left.x1 + _GAP * pixels > right.x0 for left, right in pairwise(boxes))
