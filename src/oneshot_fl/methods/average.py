"""The mean of the clients' logits."""

import numpy as np

from oneshot_fl.methods.base import Ensemble, Outcome, weighted_accuracy


def client_weights(counts: np.ndarray) -> np.ndarray:
    return np.full(counts.shape, 1 / len(counts))


def run(ensemble: Ensemble) -> Outcome:
    weights = client_weights(ensemble.train_counts)
    accuracy = weighted_accuracy(weights, ensemble.test_logits, ensemble.test_labels)
    return Outcome(accuracy, ensemble.upload_bytes)
