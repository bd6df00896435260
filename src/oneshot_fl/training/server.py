"""What a server has after one round of uploads: the clients' models, and no training image."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.seeds import generator
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.models.resnet import Network
from oneshot_fl.models.watched import batch_norms, measured_size
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.loop import classified, forward, placed


class Teachers:
    """The clients' models, frozen. The ensemble is their logits, mixed by `weights`."""

    def __init__(self, models: list[Network], precision: str, device: torch.device) -> None:
        self.models = [placed(model, device).requires_grad_(False).eval() for model in models]
        self.precision = precision
        self.weights = torch.full((len(models),), 1 / len(models), device=device)

    def each(self, inputs: Tensor) -> Tensor:
        """Logits of shape (samples, classes, clients)."""
        return torch.stack([forward(model, inputs, self.precision) for model in self.models], -1)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.each(inputs) @ self.weights

    @cached_property
    def _classifiers(self) -> list[nn.Module]:
        return [model.classifier for model in self.models]

    def with_activation(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The ensemble's logits, and the mean size of the features that its classifiers get."""
        with self._watching(self._classifiers, lambda _, x: x.abs().mean()) as sizes:
            return self(inputs), torch.stack(sizes).mean()

    def with_statistics_loss(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The ensemble's logits, and how far the batch is from each BatchNorm's statistics."""
        norms = [norm for model in self.models for norm in batch_norms(model)]
        with self._watching(norms, _statistics_distance) as distances:
            return self(inputs), torch.stack(distances).sum() / len(self.models)

    @contextmanager
    def _watching(
        self, layers: Sequence[nn.Module], measure: Callable[..., Tensor]
    ) -> Iterator[list[Tensor]]:
        seen: list[Tensor] = []
        hooks = [
            layer.register_forward_pre_hook(lambda m, x: seen.append(measure(m, x[0].float())))
            for layer in layers
        ]
        try:
            yield seen
        finally:
            for hook in hooks:
                hook.remove()

    def mean_weights(self) -> dict[str, Tensor]:
        """The plain mean of the models' parameters and statistics."""
        states = [model.state_dict() for model in self.models]
        return {
            name: torch.stack([state[name] for state in states]).mean(0)
            if value.is_floating_point()
            else value
            for name, value in states[0].items()
        }


def _statistics_distance(norm: _BatchNorm, maps: Tensor) -> Tensor:
    values = maps.movedim(1, -1).flatten(0, -2)
    mean = values.mean(0)
    # `Tensor.var` is slow on the CPU, and centring first would keep a second copy of every map.
    variance = values.square().mean(0) - mean.square()
    running_mean, running_variance = map(norm.get_buffer, ("running_mean", "running_var"))
    return (mean - running_mean).norm() + (variance - running_variance).norm()


@dataclass(frozen=True)
class Server:
    """The clients' models and uploads, a model of its own, and the test set to score one on."""

    teachers: Teachers
    """The clients' models, which `teachers.models` lists. Calling it gives their mean logits."""
    student: Network
    """A model of the server's own, at its starting weights."""
    test_set: Images
    """For scoring only. Nothing may be chosen by it."""
    unlabelled: np.ndarray | None
    """Another dataset's images, for a method that names one."""
    step: StepSettings
    """How the clients made their batches."""
    upload_bytes: int
    """What all the clients sent."""
    seed: int
    """The run's seed."""
    device: torch.device
    """Where its models and images are."""
    channels: int = 3
    """One where the clients' images are grey. Models take three all the same."""
    uploads: Sequence[Mapping[str, Tensor]] = ()
    """What the method's `upload` returned, for each client. `upload_bytes` includes it."""
    extra_outputs: int = 0

    @property
    def classes(self) -> int:
        """The number of classes. A model's extra outputs come after them."""
        return self.student.classes - self.extra_outputs

    @property
    def image_size(self) -> int:
        """The side of the models' images, in pixels."""
        return self.student.image_size

    def random(self, purpose: str, *position: int) -> np.random.Generator:
        """A generator that depends only on the run's seed, the purpose and the position."""
        return generator(self.seed, purpose, *position)

    def noise(self, shape: tuple[int, ...], purpose: str, *position: int) -> Tensor:
        """Standard normal values on the device, drawn as `random` says."""
        values = self.random(purpose, *position).standard_normal(shape, np.float32)
        return torch.from_numpy(values).to(self.device)

    def as_input(self, images: Tensor) -> Tensor:
        """Images in [0, 1], normalised as the clients' own were."""
        return self.test_set.normalized(images)

    def predict(self, inputs: Tensor) -> Tensor:
        """The student's logits, without moving its statistics."""
        return forward(self.student.eval(), inputs, self.step.precision)

    def outcome(self, model: nn.Module, **rest: Any) -> Outcome:
        """Score a model that maps images to a score per class, store it, and count its size.

        `rest` goes on to `Outcome`, as in `server.outcome(model, rounds=2)`.
        """
        model = model.to(self.device).eval()
        return Outcome.of(
            *classified(
                lambda x: model(x)[:, : self.classes], self.test_set, self.step.precision, "lr"
            ),
            rest.pop("upload_bytes", self.upload_bytes),
            weights={name: value.numpy() for name, value in full_weights(model).items()},
            size=measured_size(model, self.image_size, self.device),
            **rest,
        )
