"""FedAvg (McMahan et al., 2017): each round, the size-weighted mean of the clients' models."""

from typing import TYPE_CHECKING

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import model_of_rounds, work_of_rounds
from oneshot_fl.methods.shared.settings import ROUND_KEYS, RoundSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.federation import Federation


@register_method(
    "fedavg",
    revision=1,
    gets="samples",
    settings=RoundSettings,
    shared_keys=ROUND_KEYS,
    needs=["one_architecture"],
    work=work_of_rounds,
    count=model_of_rounds,
    label="FedAvg",
    look=("orange", "<"),
)
def run(federation: "Federation", settings: RoundSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.shared.rounds import outcome_of_rounds, train_in_rounds

    trainer = federation.trainer()
    accuracies = train_in_rounds(federation, trainer, settings, resume, "fedavg.lr")
    return outcome_of_rounds(federation, trainer, accuracies)
