"""One model that travels from client to client: a method that gets the clients' samples."""

import torch
from pydantic import Field

from oneshot_fl.api import Settings, register_method


class RelaySettings(Settings):
    laps: int = Field(1, ge=1)
    """How often the model visits each client, for one epoch."""


@register_method("relay", gets="samples", settings=RelaySettings, needs=["one_architecture"])
def relay(federation, settings, resume):
    trainer, visits = federation.trainer(), federation.uploading * settings.laps
    done = torch.tensor(0)
    resume.track(trainer.state() | {"done": done})  # filled in if an earlier attempt was stopped
    for visit in range(int(done), len(visits)):
        samples = federation.training_set(visits[visit])
        order = federation.batch_order(visits[visit], visit)
        trainer.train_epoch(samples, federation.settings.training.lr, order, resume.save_if_due)
        done += 1
    sent = len(visits) * federation.model_bytes()
    return federation.outcome(trainer.model, sent, download_bytes=sent, rounds=len(visits))
