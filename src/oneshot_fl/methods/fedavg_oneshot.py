"""One-shot averaging: the plain mean of the clients' weights and statistics."""

import numpy as np

from oneshot_fl.methods.base import Outcome
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.training.loop import scored
from oneshot_fl.training.server import Server


def run(server: Server) -> Outcome:
    server.student.load_state_dict(server.teachers.mean_weights())
    accuracy = scored(server.student.eval(), server.test_set, server.step.precision, "lr")
    return Outcome(accuracy, server.upload_bytes, weights=_weights(server))


def outcome_of_student(server: Server, accuracies: np.ndarray) -> Outcome:
    """`accuracies` starts with that of the untrained student."""
    curve = np.arange(len(accuracies)), accuracies
    last = float(accuracies[-1])
    return Outcome(last, server.upload_bytes, test_curve=curve, weights=_weights(server))


def _weights(server: Server) -> dict[str, np.ndarray]:
    return {name: value.numpy() for name, value in full_weights(server.student).items()}
