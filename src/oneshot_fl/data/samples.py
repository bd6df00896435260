"""What a reader of vectors or of a table returns."""

from dataclasses import dataclass, field

import numpy as np

from oneshot_fl.data.encoding import Columns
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


def check_width(what: object, features: int) -> None:
    if features > MAX_FEATURES:
        raise UserError(
            f"{what} gives {features:,} features per sample, and the limit is {MAX_FEATURES:,}. "
            "Keep fewer columns, or columns with fewer categories."
        )
