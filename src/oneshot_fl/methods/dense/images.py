"""DENSE's loss for a generator's images."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.data.augment import augment, draw_augmentation
from oneshot_fl.methods.shared.synthesis import GeneratedPool
from oneshot_fl.training.distillation import Batches, divergence


def pixel_sources(kind: str, count: int, side: int, draw: np.random.Generator) -> Tensor:
    """For each augmented pixel, the number of the one that it came from, or 0 for black."""
    numbers = torch.arange(1, side**2 + 1).view(1, side, side, 1).expand(count, -1, -1, -1)
    return augment(numbers, **draw_augmentation(kind, count, draw)).reshape(count, -1, 1)


class DenseImages(GeneratedPool):
    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits, statistics = self.server.teachers.with_statistics_loss(inputs)
        guesses = self.server.predict(inputs)
        disagree = guesses.argmax(1) != logits.argmax(1)
        boundary = (divergence(guesses, logits, 1) * disagree).mean()
        errors, clients = F.cross_entropy(logits, labels), len(self.server.teachers.models)
        total = clients * statistics + errors - boundary
        return self.record_losses(total, statistics=statistics, label=errors)

    def draws(self, epoch: int, step: int) -> list[Tensor]:
        server, kind = self.server, self.server.step.augment
        if kind == "none":
            return []
        draw = server.random("synthesis augmentation", epoch, step)
        sources = pixel_sources(kind, self.settings.batch_size, server.image_size, draw)
        return [sources.to(server.device, non_blocking=True)]

    def augmented(self, images: Tensor, *drawn: Tensor) -> Tensor:
        if not drawn:
            return images
        pixels = F.pad(images.permute(0, 2, 3, 1).flatten(1, 2), (0, 0, 1, 0))
        moved = pixels.gather(1, drawn[0].expand(-1, -1, 3))
        return moved.unflatten(1, images.shape[2:]).permute(0, 3, 1, 2)

    def student_batches(self, epoch: int, skip: int) -> Batches:
        return self.pool.student_batches(*self.passes(epoch, skip))
