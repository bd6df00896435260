"""The clients' logits, weighted per class by each one's share of that class (Gong et al., 2022)."""

import numpy as np

from oneshot_fl.methods.base import COUNT_BYTES, Ensemble, Outcome, weighted_logits


def client_weights(counts: np.ndarray) -> np.ndarray:
    totals = counts.sum(axis=0)
    # A class that no client trained on has no shares, so its logits are simply averaged.
    return np.where(totals > 0, counts / np.maximum(totals, 1), 1 / len(counts))


def run(ensemble: Ensemble) -> Outcome:
    weights = client_weights(ensemble.train_counts)
    predictions = weighted_logits(weights, ensemble.test_logits).argmax(-1)
    return Outcome.of(
        predictions,
        ensemble.test_labels,
        ensemble.upload_bytes + ensemble.train_counts.size * COUNT_BYTES,
    )
