"""DAFL's images: fresh ones at each step, from a generator that trains throughout."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.methods.dafl import DaflSettings
from oneshot_fl.models.generator import new_generator
from oneshot_fl.training.adam import Adam
from oneshot_fl.training.distillation import Curriculum, Lessons
from oneshot_fl.training.loop import forward, named, placed
from oneshot_fl.training.server import Server

ACTIVATION, BALANCE, WEIGHT_DECAY = 0.001, 20, 1e-4
BETAS = (0.5, 0.999)


def generator_loss(logits: Tensor, activation: Tensor) -> Tensor:
    shares = logits.softmax(1).mean(0).clamp(min=1e-12)  # an underflow would make log's slope NaN
    confidence = F.cross_entropy(logits, logits.argmax(1))
    return confidence - ACTIVATION * activation + BALANCE * (shares * shares.log()).sum()


class LastingGenerator(Curriculum):
    def __init__(self, server: Server, settings: DaflSettings) -> None:
        self.server, self.settings = server, settings
        shape = settings.noise, settings.generator_width, server.image_size
        generator = new_generator(*shape, server.random("generator weights"), server.channels)
        self.generator = placed(generator, server.device)
        self.adam = Adam(self.generator.parameters(), BETAS)

    def state(self) -> dict[str, Tensor]:
        return named("generator", self.generator.state_dict()) | self.adam.state()

    def _inputs(self, purpose: str, step: int) -> Tensor:
        server = self.server
        noise = server.noise((self.settings.batch_size, self.settings.noise), purpose, step)
        return server.as_input(forward(self.generator, noise, server.step.precision))

    def lessons(self, epoch: int, skip: int) -> Lessons:
        settings, teachers = self.settings, self.server.teachers
        for step in range(epoch * settings.steps + skip, (epoch + 1) * settings.steps):
            if step % settings.student_steps == 0:
                self.generator.train()
                logits, activation = teachers.with_activation(self._inputs("generator noise", step))
                doubt = F.cross_entropy(logits, logits.argmax(1))
                loss = self.noted(generator_loss(logits, activation), label=doubt)
                self.adam.step(loss, settings.generator_lr)
            self.generator.eval()
            with torch.no_grad():
                inputs = self._inputs("student noise", step)
            yield inputs, teachers(inputs)
