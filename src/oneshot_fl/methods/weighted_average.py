"""The clients' logits, weighted per class by each one's share of that class (Gong et al., 2022)."""

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import all_models
from oneshot_fl.training.exchange import (
    COUNT_BYTES,
    Ensemble,
    Outcome,
    class_shares,
    weighted_logits,
)


@register_method(
    "weighted_average",
    revision=1,
    client_weights=class_shares,
    count=all_models,
    label="Class-weighted ensemble",
    look=("green", "s"),
)
def run(ensemble: Ensemble) -> Outcome:
    weights = class_shares(ensemble.train_counts)
    predictions = weighted_logits(weights, ensemble.test_logits).argmax(-1)
    return Outcome.of(
        predictions,
        ensemble.test_labels,
        ensemble.upload_bytes + ensemble.train_counts.size * COUNT_BYTES,
    )
