"""FedAvg (McMahan et al., 2017): each round, the size-weighted mean of the clients' models."""

import numpy as np

from oneshot_fl.config.methods import FedAvgSettings
from oneshot_fl.methods.base import Outcome, numbered
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Trainer, classified
from oneshot_fl.training.rounds import train_in_rounds


def run(federation: Federation, settings: FedAvgSettings, resume: Resume) -> Outcome:
    trainer = federation.trainer()
    accuracies = train_in_rounds(federation, trainer, settings, resume, "fedavg.lr")
    return outcome_of_rounds(federation, trainer, accuracies)


def outcome_of_rounds(federation: Federation, trainer: Trainer, accuracies: np.ndarray) -> Outcome:
    each_way = len(accuracies) * federation.clients * federation.model_bytes()
    model, precision = trainer.model.eval(), trainer.settings.precision
    return Outcome.of(
        *classified(model, federation.test_set(), precision, "lr"),
        upload_bytes=each_way,
        download_bytes=each_way,
        rounds=len(accuracies),
        test_curve=numbered(accuracies),
        weights={name: value.numpy() for name, value in full_weights(trainer.model).items()},
    )
