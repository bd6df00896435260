"""DENSE's loss for a generator's images."""

import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.data.augment import augment_with_gradient
from oneshot_fl.methods.shared.synthesis import GeneratedPool
from oneshot_fl.training.distillation import Lessons, divergence


class DenseImages(GeneratedPool):
    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits, statistics = self.server.teachers.with_statistics_loss(inputs)
        guesses = self.server.predict(inputs)
        disagree = guesses.argmax(1) != logits.argmax(1)
        boundary = (divergence(guesses, logits, 1) * disagree).mean()
        errors, clients = F.cross_entropy(logits, labels), len(self.server.teachers.models)
        total = clients * statistics + errors - boundary
        return self.noted(total, statistics=statistics, label=errors)

    def shown(self, images: Tensor, epoch: int, step: int) -> Tensor:
        draw = self.server.random("synthesis augmentation", epoch, step)
        return augment_with_gradient(images, self.server.step.augment, draw)

    def lessons(self, epoch: int, skip: int) -> Lessons:
        return self.pool.lessons(*self.passes(epoch, skip))
