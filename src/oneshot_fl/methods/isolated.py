"""No federation at all: the mean test accuracy of each client's own model."""

from oneshot_fl.methods.base import Ensemble, Outcome


def run(ensemble: Ensemble) -> Outcome:
    return Outcome.of(ensemble.test_logits.argmax(-1), ensemble.test_labels, 0, rounds=0)
