"""The look of every figure, and how figures are saved."""

import logging
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from oneshot_fl.config.figures import DEFAULT_FONT, DEFAULT_FONT_SIZE, NAMED_COLOURS, font_family
from oneshot_fl.report.appearance import current
from oneshot_fl.report.fitting import fit_text, wrap_to
from oneshot_fl.store.files import atomic_path

WIDTH = 7.0  # inches: the text width of a two-column paper
INK, MUTED = "#222222", "#666666"
BLUE, ORANGE, GREEN, RED, PINK, SKY, _, WINE, _ = NAMED_COLOURS.values()
# A panel gives up its place in a row below this share of its natural width, or this width.
_NARROWEST_SHARE, _NARROWEST_INCHES = 0.62, 1.3
_log = logging.getLogger(__name__)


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
}
# Nine colours against eight markers: 72 series before a pair repeats.
_MARKERS = "osD^vP<>"

_RC: dict[Any, Any] = {
    **sns.axes_style("ticks"),
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,  # TrueType; publishers refuse the default Type 3
    "text.parse_math": False,  # a `$` in a user's name is a dollar sign
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.7,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "xtick.major.size": 3,
    "ytick.major.size": 3,
    "xtick.major.width": 0.7,
    "ytick.major.width": 0.7,
}


def _method_looks() -> dict[str, Look]:
    given = {name: traits.look for name, traits in current().methods.items() if traits.look}
    return {name: Look(NAMED_COLOURS.get(c, c), marker) for name, (c, marker) in given.items()}


def looks(axis: str, values: Sequence[str]) -> dict[str, Look]:
    """A colour and a marker for each value. Those that we know keep theirs in every figure."""
    settings = current().settings
    known = _method_looks() if axis == "method" else _LOOKS.get(axis, {})
    taken = {part for value in values if value in known for part in known[value]}
    free = (
        cycle(sorted(own, key=taken.__contains__)) for own in (NAMED_COLOURS.values(), _MARKERS)
    )
    spare = (look for look in map(Look, *free) if look not in known.values())
    palette, found = cycle(settings.palette), {}
    for value in values:
        colour, marker = known.get(value) or next(spare)
        chosen = settings.colours.get(f"{axis}={value}") or settings.colours.get(value)
        found[value] = Look(chosen or next(palette, colour), marker)
    return found


def colour_map() -> str:
    return current().settings.colour_map


def size(points: float = 1) -> float:
    """A size of text, or of the room for it, in proportion to the config's `font_size`."""
    return points * current().settings.font_size / DEFAULT_FONT_SIZE


def _rc() -> dict[Any, Any]:
    context = sns.plotting_context("paper", font_scale=size(0.92))
    # The second font lends the characters that the first lacks, such as α.
    return _RC | context | {"font.family": [font_family(current().settings.font), DEFAULT_FONT]}


@contextmanager
def saved_figure(stem: Path, notes: list[str]) -> Iterator[Figure]:
    """Yield an empty figure, then write it as PDF and PNG with `notes` in small print below."""
    settings = current().settings
    with mpl.rc_context(_rc()):
        figure = Figure(figsize=(settings.width or WIDTH, 2.8), layout="constrained")
        yield figure
        if settings.chosen().keys() & {"width", "font", "font_size", "labels", "height_scale"}:
            fit_text(figure)
        if settings.small_print:
            # Hung under the canvas, which the tight bounding box then grows to include.
            note = textwrap.fill(" ".join(notes), int(figure.get_figwidth() * 20 / size()))
            text = figure.text(0.01, 0, note, va="top", fontsize=size(6.5), color=MUTED)
            wrap_to(text, 0.98 * figure.bbox.width)
        figure.draw_without_rendering()
        figure.set_layout_engine(None)  # laid out once. With "none", each file is drawn twice.
        box = _page(figure, stem.name)
        with atomic_path(stem.with_name(f"{stem.name}.pdf")) as path:
            figure.savefig(path, bbox_inches=box, metadata={"CreationDate": None})
        with atomic_path(stem.with_name(f"{stem.name}.png")) as path:
            figure.savefig(path, bbox_inches=box, dpi=200)


def _page(figure: Figure, name: str) -> Bbox:
    """All that is drawn. A width from the config is exact, so that LaTeX need not scale it."""
    drawn, width = figure.get_tightbbox(), current().settings.width
    box = drawn.padded(0.06)
    if width is None:
        return box
    if drawn.width > width + 0.01:
        _log.warning(
            f"{name} is {box.width:.2f} inches wide, since its text does not fit {width:g}. "
            "Lower `figures.font_size`, or give shorter `figures.labels`."
        )
        return box
    left = min(max(0, drawn.x1 - width), drawn.x0)
    return Bbox.from_extents(left, box.y0, left + width, box.y1)


def panels(
    figure: Figure,
    count: int,
    columns: int,
    height: float,
    *,
    width: float = WIDTH,
    paired: bool = False,
    shortest: float = 0.75,
) -> list[Axes]:
    """`count` panels in rows of `columns`, each row `height` inches tall and `width` wide.

    Where the config leaves less room, rows hold fewer panels. `paired` panels are two rows that
    belong together column by column, and become two columns. A narrower panel keeps at least
    `shortest` of its height.
    """
    settings, natural = current().settings, width / columns
    figure.set_figwidth(room := settings.width or width)
    narrowest = size(max(_NARROWEST_SHARE * natural, _NARROWEST_INCHES))
    fitting = max(1, int(room / narrowest)) if settings.width else columns
    turned = paired and columns > max(fitting, 2)
    if turned:
        columns = 2
    elif fitting < columns and not paired:
        columns = 1 if count == 3 else fitting  # rather than leave a quarter empty
    rows = -(-count // columns)
    shrunk = min(1, max(room / columns / natural, size(shortest))) if settings.width else 1
    figure.set_figheight(rows * height * shrunk * settings.height_scale + size(0.3))
    grid = figure.subplots(rows, columns, squeeze=False)
    axes = list((grid.T if turned else grid).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def grid_shape(axes: Sequence[Axes]) -> tuple[int, int]:
    """The rows and columns that `panels` chose."""
    grid = axes[0].get_gridspec()
    assert grid is not None
    return grid.get_geometry()


def show_message(figure: Figure, message: str) -> None:
    """Fill a figure that has nothing to show with the reason."""
    figure.clear()
    figure.set_size_inches(current().settings.width or WIDTH, 1.2)
    ax = figure.subplots()
    ax.set_axis_off()
    text = ax.text(0.5, 0.5, textwrap.fill(message, 95), ha="center", va="center", color=INK)
    wrap_to(text, 0.95 * figure.bbox.width)
