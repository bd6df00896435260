"""What a server has after one round of uploads: the clients' models, and no training image."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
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
from oneshot_fl.models.large_batches import MeasuringNorm
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.models.networks import Network, batch_norms, measured_size
from oneshot_fl.models.stacked import stacked
from oneshot_fl.training.exchange import Curves, Outcome, checked_scores
from oneshot_fl.training.loop import classified, forward, placed

SWITCH = "ONESHOT_FL_STACK_TEACHERS"
MOST_IN_A_STACK = 10  # its maps are as many times as large as one model's
Stack = tuple[Network, list[int]]
"""A network, and the clients whose models it runs side by side."""


class Teachers:
    """The clients' models, frozen. The ensemble is their logits, mixed by `weights`."""

    def __init__(self, models: list[Network], precision: str, device: torch.device) -> None:
        self.models = [
            placed(each, device, precision).requires_grad_(False).eval() for each in models
        ]
        self.precision = precision
        self.weights = torch.full((len(models),), 1 / len(models), device=device)
        self._is_batched = False

    def each(self, inputs: Tensor) -> Tensor:
        """Logits of shape (samples, classes, clients)."""
        logits: dict[int, Tensor] = {}
        for network, clients in self._running:
            together = forward(network, inputs, self.precision)
            logits |= zip(clients, together.chunk(len(clients), 1), strict=True)
        return torch.stack([logits[client] for client in sorted(logits)], -1)

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.each(inputs) @ self.weights

    @contextmanager
    def as_one_batch(self) -> Iterator[None]:
        """On a GPU, run models of one shape as one network, made of their weights at first use."""
        self._is_batched = self.weights.is_cuda and os.environ.get(SWITCH) != "0"
        try:
            yield
        finally:
            self._is_batched = False

    @property
    def _running(self) -> list[Stack]:
        if self._is_batched:
            return self._stacks
        return [(model, [client]) for client, model in enumerate(self.models)]

    @cached_property
    def _stacks(self) -> list[Stack]:
        alike = defaultdict(list)
        for client, model in enumerate(self.models):
            shapes = tuple((name, value.shape) for name, value in model.state_dict().items())
            alike[client if model.is_plugin else shapes].append(client)
        stacks = []
        for clients in alike.values():
            for start in range(0, len(clients), MOST_IN_A_STACK):
                some = clients[start : start + MOST_IN_A_STACK]
                models = [self.models[client] for client in some]
                device = self.weights.device
                wide = stacked(models, device, self.precision) if len(some) > 1 else models[0]
                stacks.append((wide, some))
        return stacks

    def with_activation(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The ensemble's logits, and the mean size of the features that its classifiers get."""
        with self._measuring(lambda network: [network.classifier], _sizes) as sizes:
            return self(inputs), torch.cat(sizes).mean()

    def with_statistics_loss(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The ensemble's logits, and how far the batch is from each BatchNorm's statistics."""
        with self._measuring(batch_norms, _statistics_distances) as distances:
            return self(inputs), torch.cat(distances).sum() / len(self.models)

    @contextmanager
    def _measuring(
        self, layers: Callable[[Network], Sequence[nn.Module]], measure: Callable[..., Tensor]
    ) -> Iterator[list[Tensor]]:
        """`measure` takes a layer, its input and a count of models, and gives a value for each."""
        seen: list[Tensor] = []
        with ExitStack() as hooks:
            for network, clients in self._running:

                def note(layer: nn.Module, x: tuple[Tensor], count: int = len(clients)) -> None:
                    seen.append(measure(layer, x[0].float(), count))

                for layer in layers(network):
                    hooks.enter_context(layer.register_forward_pre_hook(note))
            yield seen

    def mean_weights(self) -> dict[str, Tensor]:
        """The plain mean of the models' parameters and statistics."""
        states = [model.state_dict() for model in self.models]
        return {
            name: torch.stack([state[name] for state in states]).mean(0)
            # The mean of equal values may round to another, which would then have to be stored.
            if value.is_floating_point() and name not in self.models[0].untrained
            else value
            for name, value in states[0].items()
        }


def _sizes(classifier: nn.Module, features: Tensor, count: int) -> Tensor:
    return features.abs().mean().expand(count)


def _statistics_distances(norm: _BatchNorm, maps: Tensor, count: int) -> Tensor:
    if isinstance(norm, MeasuringNorm) and norm.can_measure(maps):
        return norm.distance(maps)
    # Rows are faster on the CPU. A GPU's maps may be channels-first, and would have to be copied.
    values = maps.movedim(1, -1).flatten(0, -2) if maps.is_cpu else maps
    over = [0, *range(2, values.ndim)]
    mean = values.mean(over)
    # `Tensor.var` is slow on the CPU, and centring first would keep a second copy of every map.
    variance = values.square().mean(over) - mean.square()
    gaps = mean - norm.get_buffer("running_mean"), variance - norm.get_buffer("running_var")
    of_mean, of_variance = (gap.view(count, -1).norm(dim=1) for gap in gaps)
    return of_mean + of_variance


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
    _start: Callable[[], Network] | None = None

    @cached_property
    def start(self) -> Network:
        """The model that every client started from, frozen. It needs `same_start`."""
        assert self._start
        return placed(self._start(), self.device, self.step.precision).requires_grad_(False).eval()

    @property
    def classes(self) -> int:
        """The number of classes. A model's extra outputs come after them."""
        return self.student.classes - self.extra_outputs

    @property
    def image_size(self) -> int:
        """The side of the models' images, in pixels."""
        return self.student.image_size

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample: (3, side, side) for an image, and (features,) for a vector."""
        return self.student.input_shape

    def random(self, purpose: str, *position: int) -> np.random.Generator:
        """A generator that depends only on the run's seed, the purpose and the position."""
        return generator(self.seed, purpose, *position)

    def noise(self, shape: tuple[int, ...], purpose: str, *position: int) -> Tensor:
        """Standard normal values on the device, drawn as `random` says."""
        values = self.random(purpose, *position).standard_normal(shape, np.float32)
        return torch.from_numpy(values).to(self.device, non_blocking=True)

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
                lambda x: checked_scores(model(x), len(x), self.classes),
                self.test_set,
                self.step.precision,
                "lr",
            ),
            rest.pop("upload_bytes", self.upload_bytes),
            weights={name: value.numpy() for name, value in full_weights(model).items()},
            size=measured_size(model, self.input_shape, self.device),
            **rest,
        )


def outcome_of_student(server: Server, curves: Curves | None = None) -> Outcome:
    """The outcome of a method that ends in the server's own model."""
    curves = dict(curves or {})
    return Outcome.of(
        *classified(server.student.eval(), server.test_set, server.step.precision, "lr"),
        server.upload_bytes,
        test_curve=curves.pop("test_accuracy", None),
        curves=curves,
        weights={name: value.numpy() for name, value in full_weights(server.student).items()},
    )
