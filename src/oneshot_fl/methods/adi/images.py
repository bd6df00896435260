"""ADI's images: a new batch each epoch, optimised as pixels."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.methods.adi import AdiSettings
from oneshot_fl.training.distillation import Batches, BestBatch, Pool, TransferSet, uniform_labels
from oneshot_fl.training.optimizers import Adam
from oneshot_fl.training.server import Server

STATISTICS, VARIATION, TEMPERATURE, WEIGHT_DECAY = 10, 0.001, 3, 1e-4
BETAS = (0.5, 0.99)


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    logs = torch.stack([F.log_softmax(logits / TEMPERATURE, 1) for logits in (first, second)])
    middle = logs.logsumexp(0) - math.log(2)
    return (logs.exp() * (logs - middle)).sum(2).mean()


def total_variation(images: Tensor) -> Tensor:
    """The mean absolute difference between neighbours, down plus across."""
    return images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()


class InvertedImages(TransferSet):
    def __init__(self, server: Server, settings: AdiSettings) -> None:
        self.server, self.settings, self.synthesis_steps = server, settings, settings.image_steps
        self.pool = Pool.empty(server, settings.epochs * settings.batch_size)
        self.best = BestBatch(server, settings.batch_size)
        self.images = torch.zeros_like(self.best.images, memory_format=torch.channels_last)
        self.labels = self.images.new_zeros(settings.batch_size, dtype=torch.int64)
        self.adam = Adam([self.images.requires_grad_()], BETAS)
        self._slope = self.graphed(server, self._loss_and_slope, [], "The images' steps")

    def state(self) -> dict[str, Tensor]:
        own = {"images": self.images.detach(), "labels": self.labels}
        return own | self.pool.state() | self.best.state() | self.adam.state()

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        inputs = self.server.as_input(images)
        logits, statistics = self.server.teachers.with_statistics_loss(inputs)
        errors = F.cross_entropy(logits, labels)
        novelty = jensen_shannon(logits, self.server.predict(inputs))
        total = STATISTICS * statistics + errors - novelty + VARIATION * total_variation(images)
        return self.record_losses(total, statistics=statistics, label=errors)

    def _loss_and_slope(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        loss = self.loss(images := images.detach().requires_grad_(), labels)
        return loss.detach(), torch.autograd.grad(loss, images)[0]

    def jitter(self, epoch: int, step: int) -> np.ndarray:
        """Shifts of up to an eighth of the side, or the pixels fit the teachers as mere noise."""
        reach = self.server.image_size // 8
        return self.server.random("jitter", epoch, step).integers(-reach, reach + 1, 2)

    def synthesize(self, epoch: int, step: int) -> None:
        server, pixels = self.server, self.images.detach()
        if step == 0:
            self.adam.reset()
            self.best.reset()
            pixels.copy_(server.noise(pixels.shape, "starting pixels", epoch).sigmoid())
            self.labels.copy_(uniform_labels(server, len(pixels), epoch))
        shifts = self.jitter(epoch, step)
        shown = pixels.roll(shifts.tolist(), (2, 3))
        if step < self.synthesis_steps - 1:
            loss, slope = self._slope(shown, self.labels)
            self.best.offer(pixels, loss)
            self.adam.apply([slope.roll((-shifts).tolist(), (2, 3))], self.settings.image_lr)
            pixels.clamp_(0, 1)
        else:
            with torch.no_grad():
                self.best.offer(pixels, self.loss(shown, self.labels))
            self.pool.add(epoch, self.best.images, "adi.image_lr")

    def student_batches(self, epoch: int, skip: int) -> Batches:
        size = self.settings.batch_size
        return self.pool.student_batches(
            (epoch + 1) * size, size, range(skip, self.settings.steps), epoch
        )
