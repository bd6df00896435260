"""The files that travel between sites. Whoever reads one did not write it, so all is checked."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator

from oneshot_fl.config.base import Section
from oneshot_fl.config.reading import PixelRange
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.sites.columns import TableRecipe
from oneshot_fl.store.files import file_digest
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import (
    SITE_FORMAT_VERSION,
    Arrays,
    Result,
    save_result,
    sealed,
)

CONTRIBUTIONS, COMBINED = ("statistics", "model"), ("head", "vector_head", "ensemble")
RECORD_SUFFIX = ".sites.json"
Moments = tuple[float, float]


class Privacy(Section):
    epsilon: float = Field(gt=0)
    delta: float = Field(gt=0)
    sensitivity: float = Field(gt=0)
    """How far one sample can move the weighted statistics."""
    deviation: float = Field(gt=0)
    """Of the noise on each of their entries."""


class HeldOut(Section):
    """The mean and the deviation of a site model's logits, on images that it was not trained on."""

    images: int = Field(ge=1)
    true: Moments
    """For an image's own class."""
    others: Moments
    """For the site's other classes."""
    lacking: Moments
    """Of its last output, which stands for all classes that it lacks."""


def _optional() -> Any:
    return Field(None, exclude_if=lambda value: value is None)


class Header(Section):
    kind: Literal["statistics", "model"]
    classes: list[str] = Field(min_length=1)
    counts: list[int] | None = _optional()
    """Samples per class. A private file has noisy ones among its arrays instead."""
    recipe: Recipe | TableRecipe
    data_digest: str | None = _optional()
    """Of the samples, in any order, so that a site is never counted twice."""
    options: dict[str, float] | None = _optional()
    """Those that sites need not agree on. Format version 1 has none."""
    privacy: Privacy | None = _optional()
    held_out: HeldOut | None = _optional()
    pixel_range: PixelRange = _optional()
    reading: dict[str, str | list[str]] | None = _optional()
    """A table's `label`, `text` and `missing`."""
    origin: str | None = _optional()
    """A random tag, which all files share that a site makes from one path."""
    repeats: list[str] | None = _optional()
    """The SHA-256 of earlier files that hold some of its samples. A private file has none."""

    @property
    def noun(self) -> str:
        """The kind of its samples."""
        return (
            "row"
            if isinstance(self.recipe, TableRecipe)
            else "text"
            if "text" in (self.reading or ())
            else "image"
        )

    @model_validator(mode="after")
    def _is_plain_or_private(self) -> Self:
        is_plain = [self.counts, self.data_digest, not self.recipe.unit_length]
        if (
            any(is_plain) or self.repeats or self.kind == "model"
            if self.privacy
            else not all(is_plain)
        ):
            raise ValueError("it is neither plain nor private")
        if not len(self.classes) == len(set(self.classes)) == len(self.counts or self.classes):
            raise ValueError("its classes and counts do not pair up")
        if self.counts and min(self.counts) < 1:
            raise ValueError("a class has no sample")
        return self


@dataclass(frozen=True)
class Contribution:
    """One site's file."""

    path: Path
    header: Header
    """Its `kind`, `classes`, `counts`, `recipe`, `options` and `privacy`."""
    arrays: Arrays
    """Its statistics or weights, by name."""

    @property
    def counts(self) -> np.ndarray:
        """Samples per class. A private file's are noisy, and here rounded and never below 0."""
        return np.round(self.header.counts or self.arrays["counts"].clip(0)).astype(np.int64)

    @cached_property
    def sha256(self) -> str:
        """The digest of the file, by which a model and a receipt name it."""
        return file_digest(self.path)

    def digests(self) -> dict[str, str | None]:
        """All that a model keeps of it."""
        return {"sha256": self.sha256, "data_digest": self.header.data_digest}

    def record(self) -> dict[str, Any]:
        """What the server's record keeps of it: its path, digest, counts, options and guarantee."""
        header = self.header
        return {
            "name": self.path.name,
            "path": str(self.path.absolute()),
            "sha256": self.sha256,
            "counts": dict(zip(header.classes, self.counts.tolist(), strict=True)),
            "options": header.options,
            "privacy": header.privacy and header.privacy.model_dump(),
        }

    def save(self) -> None:
        """Write it to `path`, with a checksum."""
        info = sealed(self.arrays, self.header.model_dump())
        save_result(self.path, self.arrays, info, SITE_FORMAT_VERSION)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read one, and refuse it if it is damaged."""
        stored = open_stored(path)
        if stored.info.get("kind") not in CONTRIBUTIONS:
            raise UserError(f"{path} is not a file from `oneshot-fl contribute`. Leave it out.")
        arrays = stored.under("")
        if broken := [name for name, values in arrays.items() if not np.isfinite(values).all()]:
            raise UserError(f"{path} has NaN or infinite numbers in `{broken[0]}`. Make it again.")
        try:
            header = Header(**unsealed(stored))
        except ValidationError as error:
            raise _damaged(path, error.errors()[0]["msg"]) from None
        if header.kind == "statistics":
            side, classes = arrays["sums"].shape[-1] if "sums" in arrays else 0, len(header.classes)
            side = header.recipe.encoding.width if isinstance(header.recipe, TableRecipe) else side
            shapes = {"sums": (classes, side), "triangle": (side * (side + 1) // 2,)}
            shapes |= {"counts": (classes,)} if header.privacy else {}
            if {name: values.shape for name, values in arrays.items()} != shapes:
                raise _damaged(path, "its arrays have the wrong shapes")
        return cls(path, header, arrays)


def _damaged(path: Path, detail: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged ({detail}). Get another copy of it.")


def open_stored(path: Path) -> Result:
    if not path.is_file():
        raise UserError(f"{path} is not a file. Check the path.")
    try:
        stored = Result(path)
        stored.under("")
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error}). Check its permissions.") from error
    except (DamagedFileError, KeyError, TypeError) as error:
        raise _damaged(path, "cut off, or not written by oneshot-fl") from error
    return stored


def unsealed(stored: Result) -> dict[str, Any]:
    """The header, if neither it nor an array has changed since the file was written."""
    info = {k: v for k, v in stored.info.items() if k not in ("checksum", "format_version")}
    if sealed(stored.under(""), info)["checksum"] != stored.info.get("checksum"):
        raise _damaged(stored.path, "its checksum does not match")
    return info


def kind_of(path: Path) -> str | None:
    with suppress(UserError):
        return open_stored(path).info.get("kind")
    return None


def find_result(
    file: Path, stages: Iterable[str], fingerprint: str, jobs: str = "*/*", **settings: object
) -> Result | None:
    """The result with this fingerprint and these settings, in the store that holds `file`."""
    for store in file.absolute().parents[3:4]:
        for path in (path for stage in stages for path in store.glob(f"{stage}/{jobs}/{RESULT}")):
            with suppress(UserError):
                info = (result := Result(path)).info
                own = info.get("provenance", {}).get("settings", {})
                if info.get("fingerprint") == fingerprint and settings.items() <= own.items():
                    return result
    return None
