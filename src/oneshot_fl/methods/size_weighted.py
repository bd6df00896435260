"""The clients' logits, weighted by each one's share of all training samples."""

import numpy as np

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import all_models
from oneshot_fl.training.exchange import COUNT_BYTES, Ensemble, Outcome, weighted_logits


def client_weights(counts: np.ndarray) -> np.ndarray:
    return np.broadcast_to(counts.sum(axis=1, keepdims=True) / counts.sum(), counts.shape)


@register_method(
    "size_weighted",
    revision=1,
    client_weights=client_weights,
    count=all_models,
    label="Size-weighted ensemble",
    look=("pink", "v"),
)
def run(ensemble: Ensemble) -> Outcome:
    weights = client_weights(ensemble.train_counts)
    predictions = weighted_logits(weights, ensemble.test_logits).argmax(-1)
    return Outcome.of(
        predictions, ensemble.test_labels, ensemble.upload_bytes + ensemble.clients * COUNT_BYTES
    )
