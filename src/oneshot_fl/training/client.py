"""One client, as a method's `loss` and `upload` see it."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from oneshot_fl.data.images import Images
from oneshot_fl.data.seeds import generator
from oneshot_fl.models.resnet import Network
from oneshot_fl.storage.results import Arrays
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Loss, on_device
from oneshot_fl.training.losses import client_loss


@dataclass(frozen=True)
class Client:
    """A client's own model and samples. It has nothing of any other client's."""

    _federation: Federation
    index: int
    """Its number, from 0."""
    model: Network
    """For a loss, the model in training. For an upload, the trained one, in evaluation mode."""
    _loss_state: Arrays = field(default_factory=dict)

    @property
    def classes(self) -> int:
        """The number of classes in the whole federation."""
        return self._federation.classes

    @property
    def device(self) -> torch.device:
        """Where its model and samples are."""
        return self._federation.device

    @cached_property
    def samples(self) -> Images:
        """Its training images. They have `labels`, and `in_order()` gives batches of inputs."""
        return self._federation.training_set(self.index)

    @cached_property
    def holdout(self) -> Images:
        """The images that it sets aside and does not train on."""
        return self._federation.holdout(self.index)

    @cached_property
    def loss(self) -> Loss:
        """The usual loss of logits and labels: cross-entropy, as `softmax` says."""
        softmax, outputs = self._federation.settings.one_shot.softmax, self._federation.outputs
        return client_loss(softmax, self.samples.labels, self.classes, outputs - self.classes)

    @cached_property
    def epoch(self) -> Tensor:
        """The epochs that it has finished, as a tensor that changes in place during training."""
        return torch.zeros((), dtype=torch.int64, device=self.device)

    @cached_property
    def loss_state(self) -> dict[str, Tensor]:
        """For an upload: the parameters and buffers that the method's loss ended with."""
        return on_device(self._loss_state, self.device)

    def seed_torch(self, purpose: str) -> None:
        """Seed torch's generator for this client and purpose. Hooks start with it seeded."""
        draw = generator(self._federation.settings.split.seed, purpose, self.index)
        torch.manual_seed(draw.integers(2**62))
