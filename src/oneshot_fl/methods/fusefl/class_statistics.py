"""Per-class feature statistics that add up across clients, and the Gaussians that they give."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from oneshot_fl.storage.results import Arrays


@dataclass(frozen=True)
class Gaussian:
    label: int
    mean: np.ndarray
    covariance: np.ndarray

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        # A class with few samples has no Cholesky factor, and rounding makes eigenvalues negative.
        values, vectors = np.linalg.eigh(self.covariance)
        root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T  # free of the vectors' signs
        return self.mean + generator.standard_normal((count, len(values))) @ root


def summarize_classes(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """For each class present: its count, its sum, and the upper triangle of Σxxᵀ, in float64."""
    present, counts = np.unique(labels, return_counts=True)
    groups = [features[labels == label].astype(np.float64) for label in present]
    upper = np.triu_indices(features.shape[1])
    return {
        "labels": present,
        "counts": counts,
        "sums": np.stack([group.sum(axis=0) for group in groups]),
        "products": np.stack([(group.T @ group)[upper] for group in groups]),
    }


def pooled_gaussians(summaries: Iterable[Arrays]) -> Iterator[Gaussian]:
    """Each class's mean and unbiased covariance over all clients. One sample has no spread."""
    totals: dict[int, list[np.ndarray]] = {}
    for summary in summaries:
        for row, label in enumerate(summary["labels"].tolist()):
            own = [summary[name][row] for name in ("counts", "sums", "products")]
            totals[label] = [a + b for a, b in zip(totals.get(label, [0] * 3), own, strict=True)]
    for label, (count, total, upper) in sorted(totals.items()):
        mean, products = total / count, np.zeros((len(total), len(total)))
        products[np.triu_indices(len(total))] = upper
        products += np.triu(products, 1).T
        yield Gaussian(label, mean, (products - np.outer(total, mean)) / max(int(count) - 1, 1))
