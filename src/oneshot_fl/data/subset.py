"""Stratified random subsets that are the same in every run."""

import numpy as np

# Private, so that the runs of all seeds share one prepared dataset.
_SEED = 20_240_917


def stratified_subset(labels: np.ndarray, size: int, *, keep_every_class: bool) -> np.ndarray:
    """Ascending indices of exactly `size` samples, with the classes in their proportions."""
    classes, counts = np.unique(labels, return_counts=True)
    quotas = _quotas(counts, size, minimum=int(keep_every_class))
    # NumPy freezes the stream of RandomState, but not that of Generator, between versions.
    shuffled = np.random.RandomState(_SEED).permutation(len(labels))
    chosen = [
        shuffled[labels[shuffled] == label][:quota]
        for label, quota in zip(classes, quotas, strict=True)
    ]
    return np.sort(np.concatenate(chosen))


def _quotas(counts: np.ndarray, size: int, minimum: int) -> np.ndarray:
    """Largest-remainder rounding; the classes furthest above their share pay for the minimum."""
    shares = counts * size / counts.sum()
    quotas = np.maximum(shares.astype(np.int64), minimum)
    while quotas.sum() < size:
        quotas[np.argmax(shares - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > minimum, quotas - shares, -np.inf))] -= 1
    return quotas
