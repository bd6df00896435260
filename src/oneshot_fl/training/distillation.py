"""The one distillation loop. A method supplies a `TransferSet` of images, and an optimiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.settings import StepSettings, StudentSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import Progress
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Curves
from oneshot_fl.training.loop import batch_sizes, check_finite, forward, named, predict, scored
from oneshot_fl.training.optimizers import SGD, Adam
from oneshot_fl.training.replay import AnyStep, State, replayed
from oneshot_fl.training.server import Server

Batches = Iterator[tuple[Tensor, Tensor]]
"""Batches of inputs, each with the ensemble's logits."""
SYNTHESIS_CURVES = ("synthesis_loss", "statistics_loss", "label_loss")


def graphed(server: Server, step: AnyStep, state: State, name: str) -> AnyStep:
    """A user's own model may do in Python what a graph would not repeat, so it gets none."""
    if any(model.is_plugin for model in (server.student, *server.teachers.models)):
        return step
    return replayed(step, state, server.device, name)


class TransferSet(ABC):
    """The images that a student learns from.

    Each epoch has `synthesis_steps` calls of `synthesize`, and then the `student_batches`.
    """

    synthesis_steps = 0

    @cached_property
    def losses(self) -> dict[str, Tensor]:
        """What `record_losses` was last given, until the loop takes it."""
        return {}

    def record_losses(self, total: Tensor, **terms: Tensor) -> Tensor:
        """Pass on the images' loss, and keep it and its main terms for the curves."""
        self.losses |= {f"{k}_loss": v.detach() for k, v in (terms | {"synthesis": total}).items()}
        return total

    def graphed(
        self, server: Server, step: Callable[..., Any], state: State, name: str
    ) -> Callable[..., Any]:
        """For a step that calls `record_losses`, which its graph would not."""

        def with_losses(*arguments: Tensor) -> tuple[Any, dict[str, Tensor]]:
            return step(*arguments), dict(self.losses)

        graph = graphed(server, with_losses, state, name)

        def recording(*arguments: Tensor) -> Any:
            result, losses = graph(*arguments)
            self.losses |= losses
            return result

        return recording

    def state(self) -> dict[str, Tensor]:
        """All that it changes. The loop saves it between steps."""
        return {}

    def synthesize(self, epoch: int, step: int) -> None:
        """Take one step toward the epoch's images."""
        raise NotImplementedError

    @abstractmethod
    def student_batches(self, epoch: int, skip: int) -> Batches:
        """The epoch's batches, less the first `skip`."""


def divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T² × KL(teacher ‖ student) per sample. The T² keeps the gradient's size free of T."""
    student, teacher = (F.log_softmax(logits / temperature, 1) for logits in (student, teacher))
    return temperature**2 * F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)


def student_sgd(server: Server, weight_decay: float = 0, clip: float | None = None) -> SGD:
    step = StepSettings.pick({"momentum": 0.9, "weight_decay": weight_decay})
    return SGD(server.student, step, clip=clip)


def student_step(
    server: Server, optimizer: SGD | Adam, temperature: float
) -> Callable[[Tensor, Tensor, float], Tensor]:
    """Of inputs, their targets and a rate. It counts the inputs on which the student agreed."""

    def step(inputs: Tensor, targets: Tensor, lr: float) -> Tensor:
        logits = forward(server.student.train(), inputs, server.step.precision)
        optimizer.step(divergence(logits, targets, temperature).mean(), lr)
        return (logits.argmax(1) == targets.argmax(1)).sum()

    changed = [*optimizer.changed(), [*server.student.buffers()]]
    return graphed(server, step, changed, "The student's steps")


def distil(
    server: Server,
    transfer_set: TransferSet,
    optimizer: SGD | Adam,
    settings: StudentSettings,
    resume: Resume,
    *,
    name: str,
    cosine: bool = True,
) -> Curves:
    """Train `server.student`, and return its curves by epoch. Test accuracy starts at epoch 0."""
    student, precision = server.student, server.step.precision
    accuracies = torch.zeros(settings.epochs + 1, dtype=torch.float64)
    accuracies[0] = scored(student.eval(), server.test_set, precision, "lr")
    agreed, shown = torch.zeros(2, settings.epochs, device=server.device)
    losses = {curve: torch.full_like(shown, torch.nan) for curve in SYNTHESIS_CURVES}
    epochs_done, prepared, taught = (torch.tensor(0) for _ in range(3))
    resume.track({"epochs_done": epochs_done, "prepared": prepared, "taught": taught})
    resume.track({"agreed": agreed, "shown": shown} | losses, optional=True)
    resume.track({"accuracies": accuracies} | named("student", student.state_dict()))
    resume.track(named("optimizer", optimizer.state()) | named("images", transfer_set.state()))

    def finish_step(counter: Tensor, epoch: int) -> None:
        while transfer_set.losses:
            curve, value = transfer_set.losses.popitem()
            losses[curve][epoch] = value
        counter += 1
        resume.save_if_due()

    learn = student_step(server, optimizer, settings.temperature)
    progress = Progress("epoch", settings.epochs)
    for epoch in range(int(epochs_done), settings.epochs):
        lr = settings.lr * ((1 + math.cos(math.pi * epoch / settings.epochs)) / 2 if cosine else 1)
        with server.teachers.as_one_batch():
            for step in range(int(prepared), transfer_set.synthesis_steps):
                transfer_set.synthesize(epoch, step)
                finish_step(prepared, epoch)
            for inputs, targets in transfer_set.student_batches(epoch, int(taught)):
                if student.is_plugin:  # by position, so that a resumed job draws the same dropout
                    torch.manual_seed(server.random("dropout", epoch, int(taught)).integers(2**62))
                agreed[epoch] += learn(inputs, targets, lr)
                shown[epoch] += len(inputs)
                finish_step(taught, epoch)
        accuracies[epoch + 1] = scored(student.eval(), server.test_set, precision, f"{name}.lr")
        prepared.zero_()
        taught.zero_()
        epochs_done += 1
        agreement = f"agreement {100 * agreed[epoch] / shown[epoch]:.1f}%"
        progress.update(epoch + 1, f"{agreement}, test {accuracies[epoch + 1]:.1f}%")

    epochs = np.arange(settings.epochs + 1)
    curves = {"test_accuracy": (epochs, accuracies.numpy())}
    for curve, values in (losses | {"student_agreement": 100 * agreed / shown}).items():
        if not (known := values.isfinite().cpu().numpy()).any():
            continue  # the method has no such loss
        curves[curve] = epochs[1:][known], values.cpu().double().numpy()[known]
    return curves


class Pool:
    """Images that a student learns from again and again, kept as uint8 on the device.

    Each teacher's logits are kept too, and spare the teachers when nothing is augmented.
    """

    def __init__(self, server: Server, pixels: np.ndarray) -> None:
        self.server = server
        self.images = Images(pixels, np.arange(len(pixels)), server.step.normalize, server.device)
        shape = (len(pixels), server.classes, len(server.teachers.models))
        self.logits = torch.zeros(shape, device=server.device)
        self._targets = graphed(server, server.teachers.__call__, [], "The teachers' batches")

    @classmethod
    def empty(cls, server: Server, capacity: int) -> Self:
        """A pool with room for this many images."""
        side = server.image_size
        return cls(server, np.zeros((capacity, side, side, 3), np.uint8))

    def state(self) -> dict[str, Tensor]:
        return {"pixels": self.images.pixels, "logits": self.logits}

    def label(self, span: slice) -> None:
        """Store the teachers' logits for these images."""
        self.logits[span] = predict(self.server.teachers.each, self.images.part(span), "fp32")

    def add(self, batch: int, images: Tensor, lr_key: str) -> None:
        """Store images in [0, 1] as the pool's `batch`-th batch."""
        check_finite(float(images.max()), "a synthetic image", lr_key)
        span = slice(batch * len(images), (batch + 1) * len(images))
        self.images.pixels[span] = (255 * images).round().permute(0, 2, 3, 1)
        self.label(span)

    def batches(
        self, filled: int, batch_size: int, steps: range, *position: int
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Inputs and their numbers, for these steps of endless passes over the first images."""
        images = self.images.part(slice(filled))
        sizes = batch_sizes(filled, batch_size, batch_statistics=True)
        step = steps.start
        while step < steps.stop:
            passes, skip = divmod(step, len(sizes))
            order = self.server.random("pool batches", *position, passes)
            for batch in images.shuffled(
                sizes[: skip + steps.stop - step], self.server.step.augment, order, skip
            ):
                step += 1
                yield batch

    def student_batches(
        self, filled: int, batch_size: int, steps: range, *position: int
    ) -> Batches:
        """Batches of the first `filled` images with the ensemble's logits, one for each step."""
        teachers = self.server.teachers
        for inputs, numbers in self.batches(filled, batch_size, steps, *position):
            if self.server.step.augment == "none":
                yield inputs, self.logits[numbers] @ teachers.weights
            else:
                yield inputs, self._targets(inputs)


class BestBatch:
    """The images of lowest loss so far, chosen without reading a loss back from the device."""

    def __init__(self, server: Server, count: int) -> None:
        side = server.image_size
        self.images = torch.zeros(count, 3, side, side, device=server.device)
        self.loss = torch.zeros((), device=server.device)

    def state(self) -> dict[str, Tensor]:
        return {"best_images": self.images, "best_loss": self.loss}

    def changed(self) -> list[list[Tensor]]:
        return [[self.images], [self.loss]]

    def reset(self) -> None:
        self.loss.fill_(torch.inf)
        self.images.fill_(torch.nan)  # what the pool then refuses, if no loss is ever finite

    @torch.no_grad()
    def offer(self, images: Tensor, loss: Tensor) -> None:
        self.images.copy_(torch.where(loss < self.loss, images, self.images))
        self.loss.copy_(torch.fmin(loss, self.loss))


def uniform_labels(server: Server, count: int, epoch: int) -> Tensor:
    labels = server.random("synthetic labels", epoch).integers(0, server.classes, count)
    return torch.from_numpy(labels).to(server.device)
