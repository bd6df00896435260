"""Multi-round training: every client starts each round from the server's model."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.data.messages import Progress
from oneshot_fl.methods.shared.settings import RoundSettings, ServerAdamSettings
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome, numbered
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Trainer, check_finite, classified
from oneshot_fl.training.optimizers import scheduled

Weights = dict[str, Tensor]


def _copy(source: Weights, target: Weights) -> None:
    for name, value in source.items():
        target[name].copy_(value)


def train_in_rounds(
    federation: Federation,
    trainer: Trainer,
    settings: RoundSettings,
    resume: Resume,
    lr_key: str,
    server_step: Callable[[Weights, Weights], None] | None = None,
) -> np.ndarray:
    """Return each round's test accuracy, and leave the server's model in the trainer.

    The server adopts the clients' size-weighted mean. Before that, `server_step(old, mean)` may
    edit the mean in place.
    """
    numbers = federation.uploading
    clients = [federation.training_set(number) for number in numbers]
    sizes = [len(samples) for samples in clients]
    test_set = federation.test_set()
    local = {k: v for k, v in trainer.model.trained_state().items() if v.is_floating_point()}
    server = {name: value.clone() for name, value in local.items()}
    mean = {name: value.clone() for name, value in local.items()}
    accuracies = torch.zeros(settings.rounds, dtype=torch.float64)
    epochs_done = torch.tensor(0)
    resume.track(trainer.state() | {"accuracies": accuracies, "epochs_done": epochs_done})
    resume.track({f"server/{name}": value for name, value in server.items()})
    resume.track({f"mean/{name}": value for name, value in mean.items()})

    epochs = settings.rounds * settings.local_epochs
    progress = Progress("round", settings.rounds)
    for position in range(int(epochs_done), epochs * len(clients)):
        visit, local_epoch = divmod(position, settings.local_epochs)
        round_, client = divmod(visit, len(clients))
        epoch = round_ * settings.local_epochs + local_epoch
        lr = partial(scheduled, settings.lr, settings.schedule, epoch, epochs)
        order = federation.batch_order(numbers[client], epoch)
        loss = trainer.train_epoch(clients[client], lr, order, resume.save_if_due)
        what = f"the loss of client {numbers[client]} in round {round_ + 1}"
        check_finite(float(loss), what, lr_key)
        epochs_done += 1
        if local_epoch < settings.local_epochs - 1:
            continue
        # A running mean leaves a weight exactly as it is when no client moved it.
        for name, value in local.items():
            mean[name].lerp_(value, sizes[client] / sum(sizes[: client + 1]))
        round_is_over = client == len(clients) - 1
        if round_is_over:
            if server_step is not None:
                server_step(server, mean)
            _copy(mean, server)
        _copy(server, local)
        trainer.optimizer.reset()
        if round_is_over:
            accuracies[round_] = trainer.accuracy(test_set, lr_key)
            progress.update(round_ + 1, f"test {accuracies[round_]:.1f}%")
    return accuracies.numpy()


def outcome_of_rounds(federation: Federation, trainer: Trainer, accuracies: np.ndarray) -> Outcome:
    """The outcome of `train_in_rounds`, in which each client gets and sends a model per round."""
    each_way = len(accuracies) * len(federation.uploading) * federation.model_bytes()
    model, precision = trainer.model.eval(), trainer.settings.precision
    return Outcome.of(
        *classified(model, federation.test_set(), precision, "lr"),
        upload_bytes=each_way,
        download_bytes=each_way,
        rounds=len(accuracies),
        test_curve=numbered(accuracies),
        weights={name: value.numpy() for name, value in full_weights(trainer.model).items()},
    )


class ServerAdam:
    """FedAdam's server step (Reddi et al., 2021), without bias correction."""

    def __init__(self, parameters: Mapping[str, Tensor], settings: ServerAdamSettings) -> None:
        self.settings = settings
        self.state = {
            f"{moment}/{name}": torch.zeros_like(value)
            for name, value in parameters.items()
            for moment in ("first_moment", "second_moment")
        }

    def step(self, name: str, update: Tensor) -> Tensor:
        """The change to parameter `name`, given the clients' mean change to it."""
        first, second = self.state[f"first_moment/{name}"], self.state[f"second_moment/{name}"]
        first.lerp_(update, 1 - self.settings.beta1)
        second.lerp_(update.square(), 1 - self.settings.beta2)
        return self.settings.server_lr * first / (second.sqrt() + self.settings.tau)
