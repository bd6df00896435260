"""Columns of numbers and categories as one vector per sample, by what the training rows hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oneshot_fl.errors import UserError

Columns = Mapping[str, np.ndarray]
"""By name: floats with NaN for a missing number, or strings with "" for a missing category."""
_NUMBER_BYTES = 8


def how_to_encode(dataset: Mapping[str, Any]) -> dict[str, Any]:
    """What new rows need, out of a prepared dataset's header."""
    keys = "format", "reading", "file_columns", "encoding", "vector_widths"
    return {key: dataset[key] for key in keys if key in dataset}


@dataclass(frozen=True)
class Numeric:
    name: str
    mean: float
    """It also stands in for a missing value."""
    deviation: float | None
    """None leaves the values as they are."""
    has_gaps: bool
    """Whether training rows lack it. A second feature is then 1 where it is missing."""

    @property
    def width(self) -> int:
        return 1 + self.has_gaps

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        gaps = np.isnan(values)
        filled = np.where(gaps, self.mean, values.astype(np.float64))
        with np.errstate(over="ignore"):  # `Encoding` names the column
            out[:, 0] = (filled - self.mean) / self.deviation if self.deviation else filled
        out[:, 1:] = gaps[:, None]


@dataclass(frozen=True)
class Categorical:
    name: str
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        """A category that training lacked is all zeros."""
        places = {category: place for place, category in enumerate(self.categories)}
        chosen = np.array([places.get(value, -1) for value in values], np.int64)
        out[chosen >= 0, chosen[chosen >= 0]] = 1


def fitted(name: str, values: np.ndarray, *, scale: bool) -> Numeric | Categorical | None:
    """None for a column that is the same in every row."""
    if values.dtype == object:
        categories = sorted(set(values))
        return Categorical(name, categories) if len(categories) > 1 else None
    known = values[~np.isnan(values)].astype(np.float64)
    has_gaps = len(known) < len(values)
    if not len(known) or known.min() == known.max():
        return Numeric(name, float(known[0]), 1.0, True) if len(known) and has_gaps else None
    with np.errstate(over="ignore"):
        mean, deviation = float(known.mean()), float(known.std())
    if not 0 < deviation < np.inf:
        raise _out_of_range(name)
    return Numeric(name, mean, deviation if scale else None, has_gaps)


def _out_of_range(name: str) -> UserError:
    return UserError(
        f"The column {name!r} has values too large or too small to compute with. Correct them, "
        "or list the column under `ignore`."
    )


@dataclass(frozen=True)
class Encoding:
    columns: Sequence[Numeric | Categorical]

    @classmethod
    def from_info(cls, stored: Iterable[Mapping[str, Any]]) -> Self:
        return cls([(Categorical if "categories" in one else Numeric)(**one) for one in stored])

    def as_info(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self.columns]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def __call__(self, columns: Columns, rows: np.ndarray) -> np.ndarray:
        vectors, start = np.zeros((len(rows), self.width), np.float32), 0
        for column in self.columns:
            own = vectors[:, start : (start := start + column.width)]
            column.write(columns[column.name][rows], own)
            if isinstance(column, Numeric) and not np.isfinite(own).all():
                raise _out_of_range(column.name)
        return vectors

    def exchange(self) -> dict[str, int]:
        """The bytes for each client to agree on it, if every client holds every category.

        For a column of numbers it sends a count, a sum and a sum of squares, and gets back the
        mean and the deviation. The categories' names go both ways.
        """
        numbers, names = 0, 0
        for column in self.columns:
            if isinstance(column, Categorical):
                names += sum(len(category.encode()) + 1 for category in column.categories)
            elif column.deviation or column.has_gaps:
                numbers += _NUMBER_BYTES
        return {"upload_bytes": 3 * numbers + names, "download_bytes": 2 * numbers + names}

    def unseen(self, columns: Columns, rows: np.ndarray) -> dict[str, list[str]]:
        """By column, the categories in these rows that training lacked."""
        found = {
            column.name: sorted(set(columns[column.name][rows]) - set(column.categories))
            for column in self.columns
            if isinstance(column, Categorical)
        }
        return {name: categories for name, categories in found.items() if categories}
