"""Co-Boosting's images, and its steps on the clients' weights."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.methods.coboosting import CoBoostingSettings
from oneshot_fl.methods.shared.synthesis import GeneratedPool
from oneshot_fl.training.distillation import Batches, divergence, graphed
from oneshot_fl.training.server import Server

ADVERSARIAL_TEMPERATURE, SHIFT_TEMPERATURE, SHIFT = 3, 4, 8 / 255
WEIGHT_STEP, WEIGHT_STEP_DECAY = 0.01, 0.99
WEIGHT_DECAY, CLIP = 1e-4, 10


class BoostedImages(GeneratedPool):
    def __init__(self, server: Server, settings: CoBoostingSettings, name: str) -> None:
        super().__init__(server, settings, name)
        # The steps move these. The ensemble mixes the clients by each one's share of their sum.
        self.weights = server.teachers.weights.clone()
        self._batch = graphed(server, self._shifted_batch, [], "The teachers' batches")

    def state(self) -> dict[str, Tensor]:
        shares = self.server.teachers.weights
        return super().state() | {"client_weights": self.weights, "client_shares": shares}

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits = self.server.teachers(inputs)
        errors = F.cross_entropy(logits, labels, reduction="none")
        difficulty = 1 - errors.detach().neg().exp()
        disagreement = divergence(self.server.predict(inputs), logits, ADVERSARIAL_TEMPERATURE)
        return self.record_losses((difficulty * errors - disagreement).mean(), label=errors.mean())

    def update(self, loss: Tensor) -> None:
        of_noise, *of_generator = self.adam.gradients(loss)
        norm = torch.nn.utils.get_total_norm(of_generator)
        torch._foreach_mul_(of_generator, (CLIP / norm).clamp(max=1))
        self.adam.apply([of_noise, *of_generator], self.settings.generator_lr)

    def synthesize(self, epoch: int, step: int) -> None:
        super().synthesize(epoch, step)
        if step == self.synthesis_steps - 1:
            self.reweight(epoch)

    def reweight(self, epoch: int) -> None:
        """A sign step on the client weights for each batch that earlier epochs made."""
        weights, size = self.weights, self.settings.batch_size
        order = self.server.random("weight batches", epoch).permutation(epoch * size)
        for chosen in torch.from_numpy(order.reshape(epoch, size)).to(weights.device):
            trial = weights.clone().requires_grad_()
            logits = self.pool.logits[chosen] @ trial / trial.sum()
            loss = F.cross_entropy(logits, self.labels.flatten()[chosen])
            (slope,) = torch.autograd.grad(loss, trial)
            moved = (weights - WEIGHT_STEP * WEIGHT_STEP_DECAY**epoch * slope.sign()).clamp(0, 1)
            weights.copy_(torch.where(moved.any(), moved, weights))  # all zeros have no shares
        self.server.teachers.weights.copy_(weights / weights.sum())

    def direction(self, count: int, epoch: int, step: int) -> Tensor:
        draw = self.server.random("shifts", epoch, step).uniform(
            -1, 1, (count, self.server.classes)
        )
        return torch.from_numpy(draw).float().to(self.server.device, non_blocking=True)

    def shifted(self, inputs: Tensor, direction: Tensor) -> Tensor:
        """Moved so as to push the ensemble's prediction in this direction."""
        server, inputs = self.server, inputs.detach().requires_grad_()
        push = (direction * (server.teachers(inputs) / SHIFT_TEMPERATURE).softmax(1)).sum()
        (slope,) = torch.autograd.grad(push, inputs)
        if server.channels == 1:
            slope = slope.sum(1, keepdim=True)
        return inputs.detach() + SHIFT * slope.sign()

    def _shifted_batch(self, inputs: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        shifted = self.shifted(inputs, direction)
        return shifted, self.server.teachers(shifted)

    def student_batches(self, epoch: int, skip: int) -> Batches:
        for step, (inputs, _) in enumerate(self.pool.batches(*self.passes(epoch, skip)), skip):
            yield self._batch(inputs, self.direction(len(inputs), epoch, step))
