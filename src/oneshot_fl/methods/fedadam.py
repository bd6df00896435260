"""FedAdam (Reddi et al., 2021): the server takes an Adam step along the clients' mean change."""

from oneshot_fl.config.methods import FedAdamSettings
from oneshot_fl.methods.base import Outcome
from oneshot_fl.methods.fedavg import outcome_of_rounds
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.rounds import Weights, train_in_rounds
from oneshot_fl.training.server_adam import ServerAdam


def run(federation: Federation, settings: FedAdamSettings, resume: Resume) -> Outcome:
    # Under weight decay Adam moves each idle tap differently, so one scale cannot stand for them.
    trainer = federation.trainer(live_taps=not federation.settings["weight_decay"])
    parameters = dict(trainer.model.named_parameters())
    server = ServerAdam(parameters, settings)
    resume.track(server.state)

    def server_step(old: Weights, mean: Weights) -> None:
        for name in parameters:  # BatchNorm's statistics stay the plain mean
            mean[name].copy_(old[name] + server.step(name, mean[name] - old[name]))

    accuracies = train_in_rounds(federation, trainer, settings, resume, "fedadam.lr", server_step)
    return outcome_of_rounds(federation, trainer, accuracies)
