"""The one distillation loop. A method supplies the images, as a `Curriculum`, and an optimiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.distillation import StudentSettings
from oneshot_fl.config.settings import StepSettings
from oneshot_fl.runtime.progress import Progress
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.adam import Adam
from oneshot_fl.training.loop import forward, named, scored
from oneshot_fl.training.server import Server
from oneshot_fl.training.sgd import SGD

Lessons = Iterator[tuple[Tensor, Tensor]]
"""Batches of inputs, each with the ensemble's logits."""


class Curriculum(ABC):
    """Each epoch has `preparations` steps that make images, and then the student's lessons."""

    preparations = 0

    def state(self) -> dict[str, Tensor]:
        """All that it changes. The loop saves it between steps."""
        return {}

    def prepare(self, epoch: int, step: int) -> None:
        raise NotImplementedError

    @abstractmethod
    def lessons(self, epoch: int, skip: int) -> Lessons:
        """The epoch's batches, less the first `skip`."""


def divergence(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T² × KL(teacher ‖ student) per sample. The T² keeps the gradient's size free of T."""
    student, teacher = (F.log_softmax(logits / temperature, 1) for logits in (student, teacher))
    return temperature**2 * F.kl_div(student, teacher, reduction="none", log_target=True).sum(1)


def student_sgd(server: Server, weight_decay: float = 0, clip: float | None = None) -> SGD:
    step = StepSettings.pick({"momentum": 0.9, "weight_decay": weight_decay})
    return SGD(server.student, step, clip=clip)


def distil(
    server: Server,
    curriculum: Curriculum,
    optimizer: SGD | Adam,
    settings: StudentSettings,
    resume: Resume,
    *,
    name: str,
    cosine: bool = True,
) -> np.ndarray:
    """Train `server.student`, and return its test accuracy at the start and after each epoch."""
    student, precision = server.student, server.step.precision
    accuracies = torch.zeros(settings.epochs + 1, dtype=torch.float64)
    accuracies[0] = scored(student.eval(), server.test_set, precision, "lr")
    epochs_done, prepared, taught = (torch.tensor(0) for _ in range(3))
    resume.track({"epochs_done": epochs_done, "prepared": prepared, "taught": taught})
    resume.track({"accuracies": accuracies} | named("student", student.state_dict()))
    resume.track(named("optimizer", optimizer.state()) | named("images", curriculum.state()))

    progress = Progress("epoch", settings.epochs)
    for epoch in range(int(epochs_done), settings.epochs):
        for step in range(int(prepared), curriculum.preparations):
            curriculum.prepare(epoch, step)
            prepared += 1
            resume.save_if_due()
        lr = settings.lr * ((1 + math.cos(math.pi * epoch / settings.epochs)) / 2 if cosine else 1)
        for inputs, targets in curriculum.lessons(epoch, int(taught)):
            logits = forward(student.train(), inputs, precision)
            optimizer.step(divergence(logits, targets, settings.temperature).mean(), lr)
            taught += 1
            resume.save_if_due()
        accuracies[epoch + 1] = scored(student.eval(), server.test_set, precision, f"{name}.lr")
        prepared.zero_()
        taught.zero_()
        epochs_done += 1
        progress.update(epoch + 1, f"test {accuracies[epoch + 1]:.1f}%")
    return accuracies.numpy()
