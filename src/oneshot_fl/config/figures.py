"""The `figures` section: how figures and tables look. No result depends on it."""

import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator

from oneshot_fl.config.base import Real, Section, explain, suggest
from oneshot_fl.errors import UserError

DEFAULT_FONT = "DejaVu Sans"  # ships with matplotlib, so figures match across machines
DEFAULT_FONT_SIZE = 8.832
# Okabe and Ito's palette, with indigo and wine from Paul Tol's in place of its faint yellow.
NAMED_COLOURS = {"blue": "#0072b2", "orange": "#e69f00", "green": "#009e73", "red": "#d55e00"}
NAMED_COLOURS |= {"pink": "#cc79a7", "sky": "#56b4e9", "indigo": "#332288", "wine": "#882255"}
NAMED_COLOURS |= {"grey": "#555555"}
_PER_INCH = {"in": 1, "cm": 2.54, "mm": 25.4, "pt": 72.27}  # TeX's points, as in \the\columnwidth


def _in_inches(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d*\.?\d+) *(in|cm|mm|pt)", value)):
        return float(found[1]) / _PER_INCH[found[2]]
    return value


def _not_a_comment(value: Any) -> Any:
    if value is None:
        raise ValueError('YAML reads # as the start of a comment, so write "#0072b2" in quotes')
    return value


def _known_colour(colour: str) -> str:
    from matplotlib.colors import CSS4_COLORS, is_color_like, to_rgba

    if not is_color_like(colour) or not to_rgba(colour)[3]:
        close = suggest(colour, CSS4_COLORS)
        hint = f". {close}" if close.endswith("?") else ""
        raise ValueError(f'give a colour such as "#0072b2", or a CSS name such as teal{hint}')
    return colour


Width = Annotated[Annotated[Real, Field(ge=2, le=40)] | None, BeforeValidator(_in_inches)]
Colour = Annotated[str, BeforeValidator(_not_a_comment), AfterValidator(_known_colour)]


class FigureSettings(Section):
    width: Width = None
    """Of every figure: in inches, or as in `8.5cm` or `240pt`. Unset: what each needs, mostly 7."""
    height_scale: Real = Field(1, ge=0.5, le=4)
    """Multiplies the height of every panel."""
    font: str = DEFAULT_FONT
    """An installed font family, or a `.ttf` or `.otf` file."""
    font_size: Real = Field(DEFAULT_FONT_SIZE, ge=4, le=32)
    """Of the axis labels, in points. All other text is sized in proportion."""
    labels: dict[str, Annotated[str, Field(min_length=1)]] = {}
    """What readers see in place of a method, a setting, a measure, a named value such as
    `imagenet`, or a number such as `alpha=100`."""
    colours: dict[str, Colour] = {}
    """The colour of a method or of a named value, in every figure."""
    palette: list[Colour] = []
    """The colours of the other series, in each figure's order. Empty: the built-in ones."""
    colour_map: str = "mako_r"
    """A colour map of matplotlib or seaborn, for heatmaps, confusion matrices and splits."""
    small_print: bool = True
    """Whether a figure says, below itself, its scale and which runs are flagged or missing."""
    samples: bool = False
    """Whether the page and `inputs.json` hold some real images of each dataset."""

    @field_validator("font")
    @classmethod
    def _known_font(cls, font: str) -> str:
        font_family(font)
        return font

    @field_validator("colour_map")
    @classmethod
    def _known_map(cls, name: str) -> str:
        import seaborn  # noqa: F401  (it registers its maps)
        from matplotlib import colormaps

        if name not in colormaps:
            raise ValueError("give a colour map such as viridis, Greys or mako_r")
        return name

    def chosen(self) -> dict[str, Any]:
        """What differs from the defaults, as plain data."""
        return self.model_dump(exclude_defaults=True)

    def check_names(self, known: Collection[str]) -> None:
        """A misspelt name would change nothing, and say nothing."""
        for key in ("labels", "colours"):
            if unknown := [name for name in getattr(self, key) if name not in known]:
                close = suggest(unknown[0], known)
                raise UserError(
                    f"figures.{key} names `{unknown[0]}`, which is no method, setting or value of "
                    f"a study. {close if close.endswith('?') else 'Remove it.'}"
                )


def read_figures(values: Mapping[str, Any]) -> FigureSettings:
    try:
        return FigureSettings.model_validate(values)
    except ValidationError as error:
        raise explain(error, "figures", FigureSettings.model_fields) from None


def font_file(font: str) -> Path | None:
    return Path(font).expanduser() if font.lower().endswith((".ttf", ".otf")) else None


def font_family(font: str) -> str:
    """The name by which matplotlib finds this font. It would quietly draw with another."""
    from matplotlib.font_manager import fontManager

    if file := font_file(font):
        before = list(fontManager.ttflist)
        try:
            fontManager.addfont(file)
        except (OSError, RuntimeError):
            raise ValueError("that is no font file that can be read here; check its path") from None
        added = fontManager.ttflist[len(before) :]
        fontManager.ttflist = added + [each for each in before if each.name != added[0].name]
        return added[0].name
    installed = {each.name.lower(): each.name for each in fontManager.ttflist}
    if font.lower() not in installed:
        close = difflib.get_close_matches(font.lower(), installed, n=1, cutoff=0.75)
        hint = f". Did you mean `{installed[close[0]]}`?" if close else ""
        raise ValueError(
            "matplotlib knows no such font here. Give the path of its .ttf or .otf file, or one "
            f"that ships with it: DejaVu Sans, DejaVu Serif, or STIXGeneral for Times{hint}"
        )
    return installed[font.lower()]
