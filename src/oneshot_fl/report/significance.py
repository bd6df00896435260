"""Intervals and p-values for a difference of accuracies, which has two sources of error.

The seeds' error is estimated from their spread. The test set's is the same at every seed, so no
spread shows it; it is estimated from the samples on which the two sides disagree. They are joined
as in Banerjee's interval for the Behrens-Fisher problem: each gives a half-width from its own
distribution, and the squares add. Unlike Welch's, that holds its level with three seeds.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from oneshot_fl.report.metrics import unpack_scores

LEVEL = 0.05
WeightedRun = tuple[Mapping[str, Any], float]
"""A run's record in `study.json`, and the factor of its accuracy in some difference."""


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class PairedDifference:
    """A mean over seeds, with the two variances of that mean."""

    mean: float
    seeds: int
    seed_variance: float
    test_variance: float

    @classmethod
    def of(
        cls, by_seed: Sequence[float] | np.ndarray, test_variance: float = 0
    ) -> "PairedDifference":
        """What too few seeds cannot give is NaN."""
        sample = np.round(by_seed, 9)  # or 0.1 + 0.2 - 0.3 on every seed would prove a direction
        seeds = len(sample)
        mean = float(sample.mean()) if seeds else math.nan
        spread = float(sample.var(ddof=1)) / seeds if seeds > 1 else math.nan
        return cls(mean, seeds, spread, test_variance)

    def interval(self) -> Interval:
        """Two-sided, at `LEVEL`."""
        t, z = stdtrit(self.seeds - 1, LEVEL / 2), ndtri(LEVEL / 2)
        half = math.sqrt(t**2 * self.seed_variance + z**2 * self.test_variance)
        return Interval(self.mean, self.mean - half, self.mean + half)


def p_values(differences: Sequence[PairedDifference]) -> np.ndarray:
    """For each, the level at which its two-sided interval just reaches 0. It takes two seeds."""
    fields = np.array([[*vars(each).values()] for each in differences]).reshape(-1, 4)
    mean, seeds, seed_variance, test_variance = fields.T
    low, high = np.full(len(mean), -30.0), np.full(len(mean), 50.0)  # bisects the logarithm of t
    for _ in range(45):
        t = np.exp(middle := (low + high) / 2)
        z = ndtri(np.maximum(stdtr(seeds - 1, -t), 1e-300))
        covers = t**2 * seed_variance + z**2 * test_variance >= mean**2
        low, high = np.where(covers, low, middle), np.where(covers, middle, high)
    return 2 * stdtr(seeds - 1, -np.exp(low))


def holm(plain: np.ndarray) -> np.ndarray:
    """The p-values, adjusted so that the level holds for all of them together."""
    order, adjusted = np.argsort(plain), np.empty(len(plain))
    adjusted[order] = np.maximum.accumulate(plain[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def variance_of_test_set(runs: Iterable[WeightedRun]) -> float:
    """How much a weighted sum of accuracies would vary between test sets, in points squared."""
    by_test_set = defaultdict(list)
    for record, weight in runs:
        if weight and record.get("test_size"):
            by_test_set[record["columns"]["dataset"], record["test_size"]].append((record, weight))
    return sum(_variance(own, samples) for (_, samples), own in by_test_set.items())


def _variance(runs: list[WeightedRun], samples: int) -> float:
    # As if each side had won one more sample, or agreeing everywhere would be proof of equality.
    floor = 2 * (100 / samples * sum(abs(weight) for _, weight in runs) / 2) ** 2
    if all("test_scores" in record for record, _ in runs):
        parts = [weight * _residuals(record["test_scores"]) for record, weight in runs]
        if len({len(part) for part in parts}) == 1:
            return floor + float(np.square(sum(parts)).sum())
    # Without scores per sample, the two sides are taken to err on unrelated samples.
    sides = [0.0, 0.0]
    for record, weight in runs:
        accuracy = record["measures"]["accuracy"]
        sides[weight > 0] += weight * math.sqrt(accuracy * (100 - accuracy) / samples)
    return floor + sides[0] ** 2 + sides[1] ** 2


@lru_cache(256)
def _residuals(packed: str) -> np.ndarray:
    """What each test sample, or group of them, adds to the accuracy beyond its even share."""
    right, scored = unpack_scores(packed)
    return 100 * (right - scored * right.sum() / scored.sum()) / scored.sum()
