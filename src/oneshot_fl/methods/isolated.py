"""No federation at all: the mean test accuracy of each client's own model."""

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model
from oneshot_fl.training.exchange import Ensemble, Outcome


@register_method("isolated", revision=1, count=one_model, label="Isolated", look=("orange", "s"))
def run(ensemble: Ensemble) -> Outcome:
    return Outcome.of_each(ensemble.test_logits.argmax(-1), ensemble.test_labels, 0, rounds=0)
