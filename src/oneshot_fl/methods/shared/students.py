"""The outcome of a method that ends in the server's own model."""

from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.training.exchange import Curves, Outcome
from oneshot_fl.training.loop import classified
from oneshot_fl.training.server import Server


def outcome_of_student(server: Server, curves: Curves | None = None) -> Outcome:
    curves = dict(curves or {})
    return Outcome.of(
        *classified(server.student.eval(), server.test_set, server.step.precision, "lr"),
        server.upload_bytes,
        test_curve=curves.pop("test_accuracy", None),
        curves=curves,
        weights={name: value.numpy() for name, value in full_weights(server.student).items()},
    )
