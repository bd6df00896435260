"""The one look of every figure, and how figures are saved."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oneshot_fl.methods import METHODS
from oneshot_fl.storage.files import atomic_path

WIDTH = 7.0  # inches: the text width of a two-column paper
INK, MUTED = "#222222", "#666666"
# Okabe and Ito's palette, with indigo and wine from Paul Tol's in place of its faint yellow.
BLUE, ORANGE, GREEN, RED, PINK = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7"
SKY, INDIGO, WINE, GREY = "#56b4e9", "#332288", "#882255", "#555555"
_NAMED = {"blue": BLUE, "orange": ORANGE, "green": GREEN, "red": RED, "pink": PINK, "sky": SKY}
_NAMED |= {"indigo": INDIGO, "wine": WINE, "grey": GREY}


class Look(NamedTuple):
    colour: str
    marker: str


_LOOKS = {
    "weights": {"random": Look(ORANGE, "s"), "imagenet": Look(BLUE, "o")},
    "model": {
        "resnet8": Look(SKY, "v"),
        "resnet18": Look(GREEN, "D"),
        "resnet50": Look(WINE, "^"),
    },
    "regularizer": {
        "base": Look(BLUE, "o"),  # the plain pre-trained model, so it has that look
        "layer_lr_decay": Look(RED, "v"),
        "layer_weight_decay": Look(GREEN, "P"),
        "freeze": Look(PINK, "s"),
    },
    "method": {name: Look(_NAMED[m.look[0]], m.look[1]) for name, m in METHODS.items() if m.look},
}
_COLOURS = list(_NAMED.values())
# Nine colours against eight markers: 72 series before a pair repeats.
_MARKERS = "osD^vP<>"

_RC: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    **sns.plotting_context("paper", font_scale=0.92),
    "font.family": "DejaVu Sans",  # ships with matplotlib, so figures match across machines
    "pdf.fonttype": 42,  # TrueType; publishers refuse the default Type 3
    "text.parse_math": False,  # a `$` in a user's name is a dollar sign
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "xtick.major.size": 3,
    "ytick.major.size": 3,
    "xtick.major.width": 0.7,
    "ytick.major.width": 0.7,
}


def looks(
    axis: str, values: Sequence[str], known: Mapping[str, Look] | None = None
) -> dict[str, Look]:
    """A colour and a marker for each value. Those that we know keep theirs in every figure."""
    known = known or _LOOKS.get(axis, {})
    taken = {known[value].colour for value in values if value in known}
    colours = sorted(_COLOURS, key=taken.__contains__)
    spare = (
        look for look in map(Look, cycle(colours), cycle(_MARKERS)) if look not in known.values()
    )
    return {value: known.get(value) or next(spare) for value in values}


@contextmanager
def saved_figure(stem: Path, notes: list[str]) -> Iterator[Figure]:
    """Yield an empty figure, then write it as PDF and PNG with `notes` in small print below."""
    with mpl.rc_context(_RC):
        figure = Figure(figsize=(WIDTH, 2.8), layout="constrained")
        yield figure
        # Hung under the canvas, which the tight bounding box then grows to include.
        note = textwrap.fill(" ".join(notes), int(figure.get_figwidth() * 20))
        figure.text(0.01, 0, note, va="top", fontsize=6.5, color=MUTED)
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # laid out once, for both files
        box = figure.get_tightbbox().padded(0.06)
        with atomic_path(stem.with_name(f"{stem.name}.pdf")) as path:
            figure.savefig(path, bbox_inches=box, metadata={"CreationDate": None})
        with atomic_path(stem.with_name(f"{stem.name}.png")) as path:
            figure.savefig(path, bbox_inches=box, dpi=200)


def panels(figure: Figure, count: int, columns: int, height: float, **shared: Any) -> list[Axes]:
    """`count` panels in rows of `columns`, each row `height` inches tall."""
    rows = -(-count // columns)
    figure.set_figheight(rows * height + 0.3)
    grid = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def show_message(figure: Figure, message: str) -> None:
    """Fill a figure that has nothing to show with the reason."""
    figure.clear()
    figure.set_size_inches(WIDTH, 1.2)
    ax = figure.subplots()
    ax.set_axis_off()
    ax.text(0.5, 0.5, textwrap.fill(message, 95), ha="center", va="center", color=INK)
