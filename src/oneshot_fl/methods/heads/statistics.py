"""What a client uploads for a head. It adds up, so the head cannot depend on the split."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from oneshot_fl.store.results import Arrays


def _upper(side: int) -> np.ndarray:
    return ~np.tri(side, k=-1, dtype=bool)


def triangle_of(matrix: np.ndarray) -> np.ndarray:
    return matrix[_upper(len(matrix))]


@dataclass(frozen=True)
class Statistics:
    counts: np.ndarray
    """Samples per class."""
    sums: np.ndarray
    """Σx per class, in float64."""
    triangle: np.ndarray
    """The upper triangle of Σxxᵀ over all classes, row by row, in float64."""

    @classmethod
    def of(cls, batches: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> Self:
        """From (features, labels) in one or more batches, which may be empty."""
        counts, sums, products = np.zeros(classes, np.int64), None, None
        for features, labels in batches:
            rows = features.astype(np.float64)
            if sums is None or products is None:
                sums, products = np.zeros((classes, rows.shape[1])), rows.T @ rows
            else:
                products += rows.T @ rows
            counts += np.bincount(labels, minlength=classes)
            for label in np.unique(labels):
                sums[label] += rows[labels == label].sum(axis=0)
        if sums is None or products is None:
            raise ValueError("there is no batch, so the number of features is unknown")
        return cls(counts, sums, triangle_of(products))

    @classmethod
    def received(cls, upload: Arrays, classes: int) -> Self:
        sums = np.zeros((classes, upload["sums"].shape[1]))
        counts = np.zeros(classes, upload["counts"].dtype)  # noisy ones are not whole
        counts[upload["labels"]], sums[upload["labels"]] = upload["counts"], upload["sums"]
        return cls(counts, sums, upload["triangle"])

    def upload(self) -> dict[str, np.ndarray]:
        """Without the rows of the classes that it lacks."""
        labels = np.flatnonzero(self.counts)
        rows = {"labels": labels, "counts": self.counts[labels], "sums": self.sums[labels]}
        return rows | {"triangle": self.triangle}

    def __add__(self, other: "Statistics") -> "Statistics":
        return Statistics(**{name: value + vars(other)[name] for name, value in vars(self).items()})

    @property
    def samples(self) -> int:
        return int(self.counts.sum())

    @property
    def mean(self) -> np.ndarray:
        return self.sums.sum(axis=0) / self.samples

    @property
    def squares(self) -> np.ndarray:
        """The diagonal of Σxxᵀ."""
        places = np.arange(side := self.sums.shape[1])
        return self.triangle[places * (2 * side + 1 - places) // 2]

    def centred(self) -> "Statistics":
        """Those of the features less their mean."""
        mean = self.mean
        products = self.samples * triangle_of(np.outer(mean, mean))
        sums = self.sums - np.outer(self.counts, mean)
        return Statistics(self.counts, sums, self.triangle - products)

    def second_moments(self) -> np.ndarray:
        """The mean of xxᵀ, as a new matrix."""
        side = self.sums.shape[1]
        moments, upper = np.empty((side, side)), _upper(side)
        moments[upper] = moments.T[upper] = self.triangle / self.samples
        return moments
