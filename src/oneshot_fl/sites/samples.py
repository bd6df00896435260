"""Images, rows or texts, as the site commands see them. Each kind is one subclass."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from oneshot_fl.config.base import checked_section
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.messages import Progress, some_of
from oneshot_fl.data.units import FEWEST_GROUPS
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.receipts import Members, receipts, sample_digests
from oneshot_fl.sites.setup import Extractor

Paths = Iterable[Path | str] | Path | str
Settings = Mapping[str, Any]
"""Those of an entry under `datasets`."""
Kinds = Mapping[str, bool]
"""Columns by name, and whether each holds numbers."""


@dataclass(frozen=True, kw_only=True)
class SampleSet(ABC):
    """The samples of one path. Every array has an entry for each."""

    noun: ClassVar[str]
    options: ClassVar[frozenset[str]]
    """The arguments of `contribute` that not every kind takes."""
    batch_size: ClassVar[int] = 256
    places: np.ndarray
    """Each one's file, or its file and line."""
    labels: np.ndarray
    """The name of each one's class. It is empty for none."""
    groups: np.ndarray
    """Each one's group, or else its client. It is empty for none."""
    clients: np.ndarray

    @classmethod
    @abstractmethod
    def to_contribute(
        cls, path: Path, reading: Settings, options: Options, opened: ExitStack
    ) -> Self:
        """The training part. For a private file, no sample may affect how another is read."""

    @classmethod
    @abstractmethod
    def to_score(cls, path: Path, reading: Settings, model: Classifier, opened: ExitStack) -> Self:
        """The labelled samples of the test part or, if there is none, of all."""

    @classmethod
    @abstractmethod
    def to_label(cls, paths: list[Path], reading: Settings, model: Classifier) -> list[Self]:
        """All samples, labelled or not."""

    @abstractmethod
    def extractor(self, options: Options) -> tuple[Self, Extractor]:
        """The samples as they are summed, and what makes their features."""

    @abstractmethod
    def inputs(self, form: Any) -> np.ndarray:
        """As a model takes them. `form` is its side of an image, its encoding or its tokenizer."""

    @abstractmethod
    def identities(self, columns: Kinds) -> Iterable[np.ndarray]:
        """For each sample, an array that only its copies share. Only rows need `columns`."""

    @staticmethod
    def unpadded(inputs: np.ndarray) -> Iterable[np.ndarray]:
        """Each of the `inputs`, without what depends on the others."""
        return inputs

    def place(self, reading: Settings) -> str | None:
        """As a receipt names their path, where that is needed to tell a copy from an equal row."""
        return None

    def members(self) -> Members:
        """What a receipt keeps of them."""
        return Members(frozenset(self.digests({})))

    def digests(self, columns: Kinds) -> list[bytes]:
        return sample_digests(self.identities(columns))

    def data_digest(self, columns: Kinds) -> str:
        each = sorted(hashlib.sha256(one.tobytes()).digest() for one in self.identities(columns))
        return hashlib.sha256(b"".join(each)).hexdigest()

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, chosen: np.ndarray | slice) -> Self:
        arrays: dict[str, Any] = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **{name: values[chosen] for name, values in arrays.items()})

    def batches(self, title: str) -> Iterator[Self]:
        with Progress(f"{title} {len(self):,} {self.noun}s", len(self)) as progress:
            for start in range(0, len(self), self.batch_size):
                yield (batch := self.part(slice(start, start + self.batch_size)))
                progress.advance(len(batch))

    def probabilities(self, model: Classifier) -> np.ndarray:
        form, batches = model.form, self.batches("Labelling")
        return np.vstack([model.probabilities(batch.inputs(form)) for batch in batches])

    def sites(self, name: str) -> np.ndarray:
        """What each is scored by: its group, unless those are patients, its client, or `name`."""
        own = self.groups if len(set(self.groups)) < FEWEST_GROUPS else self.clients
        return names(site or name for site in own)

    def seen_by(self, model: Classifier, reading: Settings) -> np.ndarray:
        """Whether the model was made from each, as far as its store or the receipts here say."""
        if model.dataset:
            trained, form = (
                set(sample_digests(self.unpadded(model.dataset["train_images"]))),
                model.form,
            )
            each = (self.unpadded(batch.inputs(form)) for batch in self.batches("Checking"))
            return np.array([digest in trained for own in each for digest in sample_digests(own)])
        sent = {site["data_digest"] for site in model.contributions} - {None}
        found = np.full(len(self), bool(sent) and self.data_digest(self.members().columns) in sent)
        for receipt in receipts(site["sha256"] for site in model.contributions):
            digests = self.digests(receipt.members.columns)
            if shared := receipt.shared(digests, self.place(reading)):
                found |= [digest in shared for digest in digests]
        return found


def existing(paths: Paths) -> list[Path]:
    given = [Path(p).expanduser() for p in ([paths] if isinstance(paths, Path | str) else paths)]
    if missing := [str(path) for path in given if not path.exists()]:
        raise UserError(f"These do not exist: {some_of(missing, 100)}. Check the paths.")
    return given


def read_options(reading: Settings) -> ReadOptions:
    return checked_section(ReadOptions, **{k: v for k, v in reading.items() if k != "format"})


def names(values: Iterable[str]) -> np.ndarray:
    return np.array([*values], object)
