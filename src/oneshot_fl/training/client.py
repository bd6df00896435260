"""One client, and its training from the first epoch to what the server will need from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import TrainingSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.models.networks import Network
from oneshot_fl.store.results import Arrays
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Loss, Objective, Trainer, check_finite, named, on_device
from oneshot_fl.training.optimizers import scheduled
from oneshot_fl.training.soup import SoupTrainer


@dataclass(frozen=True)
class Client:
    """A client's own model and samples. It has nothing of any other client's."""

    _federation: Federation
    index: int
    """Its number, from 0."""
    model: Network
    """For a loss, the model in training. For an upload, the trained one, in evaluation mode."""
    _loss_state: Arrays = field(default_factory=dict)

    @property
    def classes(self) -> int:
        """The number of classes in the whole federation."""
        return self._federation.classes

    @property
    def device(self) -> torch.device:
        """Where its model and samples are."""
        return self._federation.device

    @cached_property
    def samples(self) -> Images:
        """Its training images. They have `labels`, and `in_order()` gives batches of inputs."""
        return self._federation.training_set(self.index)

    @cached_property
    def holdout(self) -> Images:
        """The images that it sets aside and does not train on."""
        return self._federation.holdout(self.index)

    @cached_property
    def loss(self) -> Loss:
        """The usual loss of logits and labels: cross-entropy, as `softmax` says."""
        softmax, outputs = self._federation.settings.one_shot.softmax, self._federation.outputs
        return client_loss(softmax, self.samples.labels, self.classes, outputs - self.classes)

    @cached_property
    def epoch(self) -> Tensor:
        """The epochs that it has finished, as a tensor that changes in place during training."""
        return torch.zeros((), dtype=torch.int64, device=self.device)

    @cached_property
    def loss_state(self) -> dict[str, Tensor]:
        """For an upload: the parameters and buffers that the method's loss ended with."""
        return on_device(self._loss_state, self.device)

    def seed_torch(self, purpose: str) -> None:
        """Seed torch's generator for this client and purpose. Hooks start with it seeded."""
        draw = generator(self._federation.settings.split.seed, purpose, self.index)
        torch.manual_seed(draw.integers(2**62))


SaveWeights = Callable[[str, dict[str, Tensor]], None]
OwnLoss = Callable[[Client], Objective]


def train_alone(
    federation: Federation,
    index: int,
    resume: Resume,
    save_weights: SaveWeights,
    own_loss: OwnLoss | None = None,
) -> dict[str, np.ndarray]:
    """Train a client. Return its curves, and the logits of each checkpoint and the best model."""
    settings = federation.settings.training
    client = Client(federation, index, federation.starting_model(index))
    samples, own_holdout = client.samples, client.holdout
    trainer = trainer_of(client, federation.settings, own_loss)
    scored = {"holdout": federation.holdout(), "test": federation.test_set()}

    def logits_of(images: Images) -> Tensor:
        return trainer.predict(images).cpu() if len(images) else torch.empty(0, federation.outputs)

    # All that the epochs change is in tensors, so that `resume` can save it at any step.
    checkpoints = checkpoint_epochs(settings)
    weights = trainer.model.trained_state()
    best = {name: value.clone() for name, value in weights.items()}
    epochs_done, best_epoch = torch.tensor(0), torch.tensor(0)
    losses, accuracies = torch.zeros(2, settings.epochs, dtype=torch.float64)
    logits = {
        part: torch.zeros(len(checkpoints), len(images), federation.outputs)
        for part, images in scored.items()
    }
    record = {"loss": losses, "holdout_accuracy": accuracies, "best_epoch": best_epoch}
    record |= {f"checkpoints/{part}": values for part, values in logits.items()}
    of_loss = {name: value.detach() for name, value in trainer.objective_state.items()}
    best_of_loss = {name: value.clone() for name, value in of_loss.items()}
    record |= named("best_local/loss", best_of_loss)
    resume.track(trainer.state() | record | {"epochs_done": epochs_done})
    resume.track({f"best/{name}": value for name, value in best.items()})

    progress = Progress("epoch", settings.epochs)
    for epoch in range(int(epochs_done) + 1, settings.epochs + 1):
        client.epoch.fill_(epoch - 1)
        lr = partial(scheduled, settings.lr, settings.schedule, epoch - 1, settings.epochs)
        order = federation.batch_order(index, epoch - 1)
        loss = float(trainer.train_epoch(samples, lr, order, resume.save_if_due))
        losses[epoch - 1] = check_finite(loss, f"the loss in epoch {epoch}", "lr")
        if len(own_holdout):
            accuracies[epoch - 1] = trainer.accuracy(own_holdout)
        if not len(own_holdout) or int(accuracies.argmax()) == epoch - 1:  # the first of equals
            best_epoch.fill_(epoch)
            for kept, current in ((best, weights), (best_of_loss, of_loss)):
                for name, value in current.items():
                    kept[name].copy_(value)
        if epoch in checkpoints:
            for part, images in scored.items():
                logits[part][checkpoints.index(epoch)] = logits_of(images)
            if settings.keep_checkpoints:
                save_weights(f"epoch{epoch}", full_weights(trainer.model))
        epochs_done += 1
        held_out = f", hold-out {accuracies[epoch - 1]:.1f}%" if len(own_holdout) else ""
        progress.update(epoch, f"loss {loss:.4f}{held_out}")

    # Hand over the last model, and the one that did best on the client's own hold-out.
    check_finite(float(logits["test"].abs().max()), "the largest logit", "lr")
    save_weights("final", full_weights(trainer.model))
    save_weights("best_local", full_weights(trainer.model, best))
    trainer.model.load_state_dict(best, strict=False)
    for part, images in scored.items():
        record[f"best_local/{part}"] = (
            logits[part][checkpoints.index(int(best_epoch))]
            if int(best_epoch) in checkpoints
            else logits_of(images)
        )
    record |= named("final/loss", of_loss)
    arrays = {name: value.cpu().numpy() for name, value in record.items()}
    return arrays | {"checkpoint_epochs": np.array(checkpoints)}


def client_loss(softmax: str, labels: Tensor, classes: int, extra_outputs: int = 0) -> Loss:
    """The cross-entropy of a client that may lack some classes.

    Plain cross-entropy pushes an absent class's logit down for good. The others leave it be.
    """
    if softmax == "all":
        return F.cross_entropy
    counts = torch.bincount(labels, minlength=classes)
    offsets = (counts / len(labels) if softmax == "balanced" else (counts > 0).float()).log()
    offsets = F.pad(offsets, (0, extra_outputs))
    return lambda logits, targets: F.cross_entropy(logits + offsets, targets)


def checkpoint_epochs(settings: TrainingSettings) -> list[int]:
    every = settings.checkpoint_every
    return [*range(every, settings.epochs, every), settings.epochs]


def trainer_of(client: Client, settings: RunSettings, own_loss: OwnLoss | None) -> Trainer:
    model, step, device = client.model, settings.training, client.device
    if own_loss:
        client.seed_torch("loss")
        return Trainer(model, step, device, make_objective=partial(own_loss, client))
    if settings.one_shot.soup_members:
        return SoupTrainer(model, step, device, client.loss, settings.one_shot, step.epochs)
    return Trainer(model, step, device, loss=client.loss)
