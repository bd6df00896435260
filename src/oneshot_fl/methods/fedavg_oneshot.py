"""One-shot averaging: the plain mean of the clients' weights and statistics."""

import numpy as np

from oneshot_fl.methods.base import Outcome
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.training.loop import classified
from oneshot_fl.training.server import Server


def run(server: Server) -> Outcome:
    server.student.load_state_dict(server.teachers.mean_weights())
    return outcome_of_student(server)


def outcome_of_student(server: Server, accuracies: np.ndarray | None = None) -> Outcome:
    """`accuracies` starts with that of the untrained student."""
    return Outcome.of(
        *classified(server.student.eval(), server.test_set, server.step.precision, "lr"),
        server.upload_bytes,
        test_curve=None if accuracies is None else (np.arange(len(accuracies)), accuracies),
        weights={name: value.numpy() for name, value in full_weights(server.student).items()},
    )
