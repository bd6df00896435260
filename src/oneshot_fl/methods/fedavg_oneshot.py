"""One-shot averaging: the plain mean of the clients' weights and statistics."""

from typing import TYPE_CHECKING

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import one_model
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


@register_method(
    "fedavg_oneshot",
    revision=1,
    gets="models",
    needs=["one_architecture", "same_start"],
    count=one_model,
    label="One-shot FedAvg",
    look=("orange", "X"),
)
def run(server: "Server") -> Outcome:
    from oneshot_fl.training.server import outcome_of_student

    server.student.load_state_dict(server.teachers.mean_weights())
    return outcome_of_student(server)
