"""What DENSE and Co-Boosting share: each epoch, a new generator adds its best batch to a pool."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.models.generator import new_generator
from oneshot_fl.models.large_batches import use_large_batch_kernels
from oneshot_fl.training.distillation import BestBatch, Pool, TransferSet, uniform_labels
from oneshot_fl.training.loop import forward, named, placed
from oneshot_fl.training.optimizers import Adam
from oneshot_fl.training.server import Server

BETAS = (0.5, 0.999)


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """The C kernels would compute the gradient of any weight that may have one, asked or not."""
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    model.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_()


class GeneratedPool(TransferSet):
    def __init__(self, server: Server, settings: PoolSettings, name: str) -> None:
        self.server, self.settings, self.name = server, settings, name
        self.synthesis_steps = settings.generator_steps
        shape = settings.noise, settings.generator_width, server.image_size
        generator = new_generator(*shape, server.random("generator weights"), server.channels)
        self.generator = placed(generator, server.device, server.step.precision)
        use_large_batch_kernels(self.generator, server.student, *server.teachers.models)
        self.noise = torch.zeros(settings.batch_size, settings.noise, device=server.device)
        self.labels = self.noise.new_zeros(settings.epochs, settings.batch_size, dtype=torch.int64)
        self.adam = Adam([self.noise.requires_grad_(), *self.generator.parameters()], BETAS)
        self.pool = Pool.empty(server, settings.epochs * settings.batch_size)
        self.best = BestBatch(server, settings.batch_size)
        changed = [*self.adam.changed(), *self.best.changed(), [*self.generator.buffers()]]
        self._improve = self.graphed(server, self._step, changed, "The generator's steps")

    @abstractmethod
    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        """What the generator minimises."""

    def draws(self, epoch: int, step: int) -> list[Tensor]:
        """The random choices of a step, which `augmented` gets."""
        return []

    def augmented(self, images: Tensor, *drawn: Tensor) -> Tensor:
        """The generator's images as the loss sees them."""
        return images

    def _batch_loss(self, labels: Tensor, *drawn: Tensor) -> Tensor:
        images = forward(self.generator, self.noise, self.server.step.precision)
        with _frozen(self.server.student):
            loss = self.loss(self.server.as_input(self.augmented(images, *drawn)), labels)
        self.best.offer(images, loss)
        return loss

    def _step(self, labels: Tensor, *drawn: Tensor) -> None:
        self.update(self._batch_loss(labels, *drawn))

    def update(self, loss: Tensor) -> None:
        self.adam.step(loss, self.settings.generator_lr)

    def state(self) -> dict[str, Tensor]:
        own = {"noise": self.noise.detach(), "labels": self.labels}
        own |= named("generator", self.generator.state_dict())
        return own | self.pool.state() | self.best.state() | self.adam.state()

    def synthesize(self, epoch: int, step: int) -> None:
        server = self.server
        if step == 0:
            self.generator.redraw(server.random("generator weights", epoch))
            self.adam.reset()
            self.best.reset()
            self.noise.detach().copy_(server.noise(self.noise.shape, "generator noise", epoch))
            self.labels[epoch] = uniform_labels(server, len(self.noise), epoch)
        if step < self.synthesis_steps - 1:
            self._improve(self.labels[epoch], *self.draws(epoch, step))
        else:  # no image would come of one more update
            with torch.no_grad():
                self._batch_loss(self.labels[epoch], *self.draws(epoch, step))
            self.pool.add(epoch, self.best.images, f"{self.name}.generator_lr")

    def passes(self, epoch: int, skip: int) -> tuple[int, int, range, int]:
        """The arguments with which the pool gives this epoch's batches."""
        size = self.settings.batch_size
        return (epoch + 1) * size, size, range(skip, self.settings.passes * (epoch + 1)), epoch
