"""What a reader of vectors or of a table returns."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oneshot_fl.data.encoding import Columns
from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError

MAX_FEATURES = 20_000
MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class Samples:
    """Each array has a value for every row, of whichever part."""

    columns: Columns
    classes: list[str]
    labels: np.ndarray
    train: np.ndarray
    """The rows to train on."""
    test: np.ndarray | None
    clients: np.ndarray | None = None
    groups: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    file_columns: int = 0
    """With those that are no features."""
    vector_widths: dict[str, int] = field(default_factory=dict)
    """Of a table's columns that hold vectors."""


def check_parts(path: Path, samples: Samples) -> None:
    train, test = samples.train, np.arange(0) if samples.test is None else samples.test
    trained = set(samples.labels[train].tolist())
    if len(trained) < 2:
        raise UserError(f"The training samples of {path} have one class or none. Check the labels.")
    if unseen := sorted(set(samples.labels[test].tolist()) - trained):
        raise UserError(
            f"{path} has test classes that are not among the training classes: "
            f"{some_of([samples.classes[label] for label in unseen])}. Check their spelling."
        )


def check_width(what: object, features: int) -> None:
    if features > MAX_FEATURES:
        raise UserError(
            f"{what} gives {features:,} features per sample, and the limit is {MAX_FEATURES:,}. "
            "Keep fewer columns, or columns with fewer categories."
        )
