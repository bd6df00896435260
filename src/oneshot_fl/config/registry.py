"""The partitions and models that settings can name. Plug-ins add to both."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AfterValidator, Field

from oneshot_fl.config.base import suggest

PARTITION_KEYS = frozenset({"alpha", "shards_per_client"})
PARTITIONS: dict[str, set[str]] = {
    "dirichlet": {"alpha"},
    "iid": set(),
    "shards": {"shards_per_client"},
    "quantity": {"alpha"},
    "natural": set(),
}
"""Each with those of `PARTITION_KEYS` that it takes."""
RESNETS = ("resnet8", "resnet10", "resnet18", "resnet26", "resnet50", "mixed")
SMALL_MODELS = ("lenet", "cnn", "mlp")
FROM_WEIGHTS = "from_weights"
MODELS = dict.fromkeys((*RESNETS, *SMALL_MODELS, FROM_WEIGHTS))


Place = tuple[Path, str, str | None, tuple[str, ...]]
"""A file, its module, a name in it or None for all, and the decorators that have no effect."""


@dataclass(frozen=True)
class Plugin:
    function: Callable[..., Any]
    file: str
    digest: str
    """Of the user's code that the function can reach."""
    imports: tuple[str, ...]
    """The modules of this package that that code imports."""
    places: tuple[Place, ...] = ()


PLUGINS: dict[str, Plugin] = {}
"""By kind and name, as in `method/vote`."""
BUILT_IN_MODULES = {
    "partition/dirichlet": "oneshot_fl.data.partition",
    "partition/iid": "oneshot_fl.data.partition",
    "partition/shards": "oneshot_fl.data.partition",
    "partition/quantity": "oneshot_fl.data.partition",
    "partition/natural": "oneshot_fl.data.partition",
}
"""The same for this package's own functions, whose code a revision stands for."""
REVISIONS = {"training": 1, "networks": 1, "head_statistics": 1}
"""Of the parts that several stages share. Stages and methods add theirs as they register.

Any other part of a job's `Code`, such as `reader/npz`, is at revision 1 until it is listed here.
"""


def is_own_model(model: str) -> bool:
    """A plug-in may be named like one of the small models, and then takes its place."""
    return f"model/{model}" in PLUGINS


def one_of(names: Collection[str]) -> AfterValidator:
    """Like `Literal`, for names that can still grow."""

    def check(name: str) -> str:
        if name not in names:
            choices = suggest(name, names).rstrip(".")
            raise ValueError(f"it is neither built in nor added under `plugins`. {choices}")
        return name

    return AfterValidator(check)


def listed(names: Collection[str]) -> Any:
    """Their list in a schema, as it stands when that is made."""
    return Field(json_schema_extra=lambda schema: schema.update(enum=list(names)))
