"""The Gaussian mechanism on one upload of statistics, and what the server does about its noise."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from oneshot_fl.methods.heads.statistics import Statistics, triangle_of

COUNT_WEIGHT = 0.25  # counts are few and large, so they need little of the budget
SENSITIVITY = math.sqrt(COUNT_WEIGHT**2 + 2)
"""The length of `as_vector` of one sample whose features have unit length."""
Noising = Callable[[np.ndarray, float], np.ndarray]
"""Adds Gaussian noise of a deviation to each entry."""


def _weights(like: Statistics) -> np.ndarray:
    """An entry off the diagonal stands for two, so the triangle of xxᵀ has the length of x²."""
    side = like.sums.shape[1]
    of_triangle = triangle_of(np.where(np.eye(side, dtype=bool), 1, math.sqrt(2)))
    of_counts = np.full(like.counts.size, COUNT_WEIGHT)
    return np.concatenate([of_counts, np.ones(like.sums.size), of_triangle])


def as_vector(statistics: Statistics) -> np.ndarray:
    parts = statistics.counts, statistics.sums.ravel(), statistics.triangle
    return np.concatenate(parts) * _weights(statistics)


def noised(statistics: Statistics, deviation: float, noising: Noising) -> Statistics:
    classes, size = len(statistics.counts), statistics.sums.size
    vector = noising(as_vector(statistics), deviation) / _weights(statistics)
    counts, sums, triangle = np.split(vector, [classes, classes + size])
    return Statistics(counts, sums.reshape(classes, -1), triangle)


def _mechanism(deviation: float) -> Any:
    import opendp.prelude as dp

    dp.enable_features("contrib")
    vectors = dp.vector_domain(dp.atom_domain(T=float, nan=False))
    return dp.m.make_gaussian(vectors, dp.l2_distance(T=float), deviation)


@cache
def noise_deviation(epsilon: float, delta: float) -> float:
    """The least for which OpenDP proves (ε, δ), by way of zero-concentrated privacy."""
    import opendp.prelude as dp

    def suffices(deviation: float) -> bool:
        profile = dp.c.make_zCDP_to_approxDP(_mechanism(deviation)).map(SENSITIVITY)
        return profile.delta(float(epsilon)) <= delta

    # From too little noise to more than the classical bound asks for.
    bounds = SENSITIVITY / math.sqrt(2 * epsilon), SENSITIVITY * (20 / epsilon + 1)
    return dp.binary_search(suffices, bounds)


def from_system(advance: Callable[[int], None] = lambda _: None) -> Noising:
    """OpenDP's exact sampler, on the system's randomness. It cannot be seeded."""

    def noising(vector: np.ndarray, deviation: float) -> np.ndarray:
        mechanism, parts = _mechanism(deviation), []
        for part in np.array_split(vector, len(vector) // 4096 + 1):
            parts.append(mechanism(part))
            advance(len(part))
        return np.concatenate(parts)

    return noising


def from_generator(generator: np.random.Generator) -> Noising:
    """For experiments. Whoever knows the seed can take this noise off again."""
    return lambda vector, deviation: generator.normal(vector, deviation)


def noise_floor(statistics: Statistics, deviation: float) -> float:
    """A quarter of the largest eigenvalue that the noise adds to the mean of xxᵀ."""
    return deviation * math.sqrt(statistics.sums.shape[1] / 8) / statistics.samples


def drowned_below(deviation: float, features: int) -> int:
    """The size of a class whose sum of unit vectors can be no longer than the noise in it."""
    return math.ceil(deviation * math.sqrt(features))


def denoised(noisy: Statistics, deviation: float) -> Statistics:
    """Statistics that some data could have, from a sum whose noise has this deviation."""
    counts = np.maximum(noisy.counts, max(deviation / COUNT_WEIGHT, 1)).round().astype(np.int64)
    total = Statistics(counts, noisy.sums, noisy.triangle)
    mean, samples = total.mean, total.samples
    means, floor = noisy.sums / counts[:, None], noise_floor(total, deviation)
    spreads, axes = np.linalg.eigh(total.second_moments() - noisy.sums.T @ means / samples)
    spreads = np.maximum(spreads - floor, floor)
    # A small class's offset is mostly noise, which would set it far from every sample.
    distances = np.sum(((means - mean) @ axes) ** 2 / spreads, axis=1)
    of_noise = (deviation / counts) ** 2 * np.sum(1 / spreads)
    is_held = counts > 3 * deviation / COUNT_WEIGHT  # one that may be absent had best stay there
    means -= (means - mean) * (is_held * np.minimum(of_noise / distances, 1))[:, None]
    within = (axes * spreads) @ axes.T
    sums = counts[:, None] * means
    return Statistics(counts, sums, triangle_of(samples * within + sums.T @ means))


def as_if_unit_length(plain: Statistics) -> Statistics:
    """Plain statistics, to add to private ones. All samples are scaled by one typical length."""
    moments = plain.second_moments()
    moments -= moments.mean(axis=0)
    moments -= moments.mean(axis=1, keepdims=True)
    square = max(np.trace(moments), 1e-24)
    sums = (plain.sums - plain.sums.mean(axis=1, keepdims=True)) / math.sqrt(square)
    return Statistics(plain.counts, sums, triangle_of(moments) * plain.samples / square)
