"""A head's recipe, which is all that sites must agree on, and a head as a file."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from oneshot_fl.config.base import Section
from oneshot_fl.config.heads import BackboneDescription, FeatureSettings
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.data.encoding import how_to_encode
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.linear import Head
from oneshot_fl.store.results import (
    FORMAT_VERSION,
    SITE_FORMAT_VERSION,
    Result,
    save_result,
    sealed,
)

LOCAL_COPY = "a local copy"


class Recipe(Section):
    backbone: BackboneDescription
    features: FeatureSettings
    seed: int = Field(ge=0, lt=2**32)
    """Of the random features."""
    stored_size: int = Field(0, ge=16, le=1024, exclude_if=lambda value: not value)
    """The side that images had before they were enlarged to the backbone's. Texts have none."""
    unit_length: bool = Field(False, exclude_if=lambda value: not value)
    """Whether each image's features are centred and scaled to length 1, as privacy needs."""

    def without_path(self) -> Self:
        """For a file that travels. Only its digest names a backbone that lies on a disk."""
        with suppress(UserError):  # a path on another machine
            if weights_kind(self.backbone.source) not in ("file", "folder"):
                return self
        backbone = self.backbone.model_copy(update={"source": LOCAL_COPY})
        return self.model_copy(update={"backbone": backbone})


def save_head(
    path: Path, head: Head, recipe: Recipe, classes: list[str], method: str, **more: Any
) -> None:
    """It names its backbone by digest, and does not hold it."""
    arrays = {"weight": head.weight, "bias": head.bias}
    info = {"kind": "head", "method": method, "classes": classes}
    more_info = {"recipe": recipe.without_path().model_dump(), **more}
    version = SITE_FORMAT_VERSION if more or recipe.unit_length else FORMAT_VERSION
    save_result(path, arrays, sealed(arrays, info | more_info), version)


def save_vector_head(
    path: Path, head: Head, features: FeatureSettings, seed: int, dataset: Result, method: str
) -> None:
    """In place of a backbone, it holds the encoding of the dataset's columns."""
    arrays = {"weight": head.weight, "bias": head.bias}
    info = {"kind": "vector_head", "method": method, "classes": dataset.info["classes"]}
    info |= {
        "features": features.model_dump(),
        "seed": seed,
        "vectors": how_to_encode(dataset.info),
    }
    save_result(path, arrays, sealed(arrays, info))
