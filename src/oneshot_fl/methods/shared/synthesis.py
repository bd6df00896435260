"""What DENSE and Co-Boosting share: each epoch, a new generator adds its best batch to a pool."""

from abc import abstractmethod

import torch
from torch import Tensor

from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.models.generator import new_generator
from oneshot_fl.training.adam import Adam
from oneshot_fl.training.distillation import Curriculum
from oneshot_fl.training.loop import forward, named, placed
from oneshot_fl.training.pool import BestBatch, Pool, uniform_labels
from oneshot_fl.training.server import Server

BETAS = (0.5, 0.999)


class GeneratedPool(Curriculum):
    def __init__(self, server: Server, settings: PoolSettings, name: str) -> None:
        self.server, self.settings, self.name = server, settings, name
        self.preparations = settings.generator_steps
        shape = settings.noise, settings.generator_width, server.image_size
        generator = new_generator(*shape, server.random("generator weights"), server.channels)
        self.generator = placed(generator, server.device)
        self.noise = torch.zeros(settings.batch_size, settings.noise, device=server.device)
        self.labels = self.noise.new_zeros(settings.epochs, settings.batch_size, dtype=torch.int64)
        self.adam = Adam([self.noise.requires_grad_(), *self.generator.parameters()], BETAS)
        self.pool = Pool.empty(server, settings.epochs * settings.batch_size)
        self.best = BestBatch(server, settings.batch_size)

    @abstractmethod
    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """What the generator minimises."""

    def shown(self, images: Tensor, epoch: int, step: int) -> Tensor:
        """The generator's images as the loss sees them."""
        return images

    def update(self, loss: Tensor) -> None:
        self.adam.step(loss, self.settings.generator_lr)

    def state(self) -> dict[str, Tensor]:
        own = {"noise": self.noise.detach(), "labels": self.labels}
        own |= named("generator", self.generator.state_dict())
        return own | self.pool.state() | self.best.state() | self.adam.state()

    def prepare(self, epoch: int, step: int) -> None:
        server = self.server
        if step == 0:
            self.generator.redraw(server.random("generator weights", epoch))
            self.adam.reset()
            self.best.reset()
            self.noise.detach().copy_(server.noise(self.noise.shape, "generator noise", epoch))
            self.labels[epoch] = uniform_labels(server, len(self.noise), epoch)
        images = forward(self.generator, self.noise, server.step.precision)
        loss = self.loss(server.as_input(self.shown(images, epoch, step)), self.labels[epoch])
        self.best.offer(images, loss)
        if step < self.preparations - 1:
            self.update(loss)
        else:  # no image would come of one more update
            self.pool.add(epoch, self.best.images, f"{self.name}.generator_lr")

    def passes(self, epoch: int, skip: int) -> tuple[int, int, range, int]:
        """The arguments with which the pool gives this epoch's batches."""
        size = self.settings.batch_size
        return (epoch + 1) * size, size, range(skip, self.settings.passes * (epoch + 1)), epoch
