"""The mean of the clients' logits."""

import numpy as np

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import all_models
from oneshot_fl.training.exchange import Ensemble, Outcome, weighted_logits


def client_weights(counts: np.ndarray) -> np.ndarray:
    return np.full(counts.shape, 1 / len(counts))


@register_method(
    "average",
    revision=1,
    client_weights=client_weights,
    count=all_models,
    label="Ensemble",
    look=("sky", "o"),
)
def run(ensemble: Ensemble) -> Outcome:
    weights = client_weights(ensemble.train_counts)
    predictions = weighted_logits(weights, ensemble.test_logits).argmax(-1)
    return Outcome.of(predictions, ensemble.test_labels, ensemble.upload_bytes)
