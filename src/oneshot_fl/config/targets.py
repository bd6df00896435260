"""The `targets` section: the figures and tables that a config declares."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from oneshot_fl.config.base import Section, explain
from oneshot_fl.config.figures import Width

KINDS = ("line", "bar", "scatter", "heatmap", "curve", "table")


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


def _dotted(values: Any) -> Any:
    """`method: {field: 1}` is `method.field: 1` here too."""
    if not isinstance(values, Mapping):
        return values
    flat = {key: value for key, value in values.items() if not isinstance(value, Mapping)}
    nested = {key: value for key, value in values.items() if key not in flat}
    return flat | {f"{key}.{name}": one for key in nested for name, one in nested[key].items()}


def _usable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,99}", name, re.ASCII):
        raise ValueError("a target names a rule and files, so use letters, digits, _ and -")
    return name


TargetName = Annotated[str, AfterValidator(_usable_name)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Value = bool | int | float | str | None
Values = Annotated[list[Value], BeforeValidator(_listed), Field(min_length=1)]


class Target(Section):
    study: str
    """The study that it shows."""
    kind: str
    """`line`, `bar`, `scatter`, `heatmap`, `curve`, `table`, or a name from `register_figure`."""
    x: Names = []
    """The setting that goes across, or for a `scatter` a measure such as `upload_bytes`."""
    y: Names = []
    """The measure or curve, or a list of them. Unset: `accuracy`. A `heatmap` takes a setting."""
    hue: Names = []
    """The setting that picks the colour, or for a `heatmap` the measure that does."""
    row: Names = []
    """The setting that makes a table's rows, or a figure's rows of panels."""
    col: Names = []
    """The same for columns. Here and for `x`, `hue` and `row`, a list combines several settings."""
    where: Annotated[dict[str, Values], BeforeValidator(_dotted)] = {}
    """Settings, or `method`, each with the value or the list of values to show, in that order."""
    average: Names = []
    """Settings to average over within each seed. Without this, only seeds are averaged."""
    baseline: Annotated[dict[str, Value], BeforeValidator(_dotted)] = {}
    """The runs that the measure `change` starts from, as in `{method: average}`."""
    caption: str = ""
    """What it shows, in your words. The data and the number of seeds are added."""
    width: Width = None
    """Replaces `figures.width` for this figure."""

    @property
    def is_table(self) -> bool:
        return self.kind == "table"

    def chosen(self) -> dict[str, Any]:
        """What differs from the defaults, as plain data."""
        return self.model_dump(exclude_defaults=True)


class _Targets(Section):
    targets: dict[TargetName, Target]


def read_targets(values: Mapping[str, Any]) -> dict[str, Target]:
    """A `targets` section on its own."""
    try:
        return _Targets.model_validate({"targets": values}).targets
    except ValidationError as error:
        raise explain(error, "", Target.model_fields) from None
