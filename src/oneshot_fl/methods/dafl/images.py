"""DAFL's images: fresh ones at each step, from a generator that trains throughout."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.methods.dafl import DaflSettings
from oneshot_fl.models.generator import new_generator
from oneshot_fl.models.large_batches import use_large_batch_kernels
from oneshot_fl.training.distillation import Batches, TransferSet, graphed
from oneshot_fl.training.loop import forward, named, placed
from oneshot_fl.training.optimizers import Adam
from oneshot_fl.training.server import Server

ACTIVATION, BALANCE, WEIGHT_DECAY = 0.001, 20, 1e-4
BETAS = (0.5, 0.999)


def generator_loss(logits: Tensor, activation: Tensor) -> Tensor:
    shares = logits.softmax(1).mean(0).clamp(min=1e-12)  # an underflow would make log's slope NaN
    confidence = F.cross_entropy(logits, logits.argmax(1))
    return confidence - ACTIVATION * activation + BALANCE * (shares * shares.log()).sum()


class LastingGenerator(TransferSet):
    def __init__(self, server: Server, settings: DaflSettings) -> None:
        self.server, self.settings = server, settings
        shape = settings.noise, settings.generator_width, server.image_size
        generator = new_generator(*shape, server.random("generator weights"), server.channels)
        self.generator = placed(generator, server.device, server.step.precision)
        use_large_batch_kernels(self.generator, server.student, *server.teachers.models)
        self.adam = Adam(self.generator.parameters(), BETAS)
        changed = [*self.adam.changed(), [*self.generator.buffers()]]
        self._improve = self.graphed(server, self._step, changed, "The generator's steps")
        self._batch = graphed(server, self._sampled, [], "The teachers' batches")

    def state(self) -> dict[str, Tensor]:
        return named("generator", self.generator.state_dict()) | self.adam.state()

    def _inputs(self, noise: Tensor) -> Tensor:
        return self.server.as_input(forward(self.generator, noise, self.server.step.precision))

    def _step(self, noise: Tensor) -> None:
        self.generator.train()
        logits, activation = self.server.teachers.with_activation(self._inputs(noise))
        doubt = F.cross_entropy(logits, logits.argmax(1))
        loss = self.record_losses(generator_loss(logits, activation), label=doubt)
        self.adam.step(loss, self.settings.generator_lr)

    @torch.no_grad()
    def _sampled(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        self.generator.eval()
        inputs = self._inputs(noise)
        return inputs, self.server.teachers(inputs)

    def student_batches(self, epoch: int, skip: int) -> Batches:
        settings, shape = self.settings, (self.settings.batch_size, self.settings.noise)
        for step in range(epoch * settings.steps + skip, (epoch + 1) * settings.steps):
            if step % settings.student_steps == 0:
                self._improve(self.server.noise(shape, "generator noise", step))
            yield self._batch(self.server.noise(shape, "student noise", step))
