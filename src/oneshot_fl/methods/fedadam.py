"""FedAdam (Reddi et al., 2021): the server takes an Adam step along the clients' mean change."""

from typing import TYPE_CHECKING

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import model_of_rounds, work_of_rounds
from oneshot_fl.methods.shared.settings import ROUND_KEYS, RoundSettings, ServerAdamSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.federation import Federation


class FedAdamSettings(ServerAdamSettings, RoundSettings):
    pass


@register_method(
    "fedadam",
    revision=1,
    gets="samples",
    settings=FedAdamSettings,
    shared_keys=ROUND_KEYS,
    needs=["one_architecture"],
    work=work_of_rounds,
    count=model_of_rounds,
    label="FedAdam",
    look=("indigo", ">"),
)
def run(federation: "Federation", settings: FedAdamSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.shared.rounds import (
        ServerAdam,
        Weights,
        outcome_of_rounds,
        train_in_rounds,
    )

    # Under weight decay Adam moves each idle tap differently, so one scale cannot stand for them.
    trainer = federation.trainer(live_taps=not federation.settings.training.weight_decay)
    parameters = {k: v for k, v in trainer.model.named_parameters() if k not in trainer.model.fixed}
    server = ServerAdam(parameters, settings)
    resume.track(server.state)

    def server_step(old: Weights, mean: Weights) -> None:
        for name in parameters:  # BatchNorm's statistics stay the plain mean
            mean[name].copy_(old[name] + server.step(name, mean[name] - old[name]))

    accuracies = train_in_rounds(federation, trainer, settings, resume, "fedadam.lr", server_step)
    return outcome_of_rounds(federation, trainer, accuracies)
