"""`Network`, the base of every model; the models other than ResNets; and how to measure one."""

import math
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.config.plugins import call_with
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models.architectures import (
    SMALL_ARCHITECTURES,
    SMALL_KERNEL,
    InputShape,
    mlp_units,
    shape_of,
    side_of,
)
from oneshot_fl.models.layers import BatchNorm, Conv2d
from oneshot_fl.models.sizes import Size


class Network(nn.Module):
    """A client's or a server's model. Calling it maps images to logits."""

    classes: int
    input_shape: InputShape
    is_plugin = False
    fixed: frozenset[str] = frozenset()
    """The names in its state that every party has from the start. They are not stored or sent."""
    untrained: frozenset[str] = frozenset()
    """For a client's model on a server: the pre-trained tensors that it left as they were."""
    in_evaluation: tuple[nn.Module, ...] = ()
    """The modules that stay in evaluation mode while the others train."""

    def fix(self, *modules: nn.Module) -> None:
        """Freeze these. From now on, only the parameters that train are stored and sent."""
        for module in modules:
            module.requires_grad_(False)
        state = self.state_dict(keep_vars=True)
        self.fixed = frozenset(name for name, value in state.items() if not value.requires_grad)

    def train(self, mode: bool = True) -> Self:
        """As for any module, except for those `in_evaluation`."""
        super().train(mode)
        for module in self.in_evaluation:
            module.training = False
        return self

    def trained_state(self) -> dict[str, Tensor]:
        """Its state dict, less what is `fixed`."""
        return {name: value for name, value in self.state_dict().items() if name not in self.fixed}

    @property
    def image_size(self) -> int:
        """The side of its images, in pixels. A model of vectors has none."""
        return side_of(self.input_shape)

    @image_size.setter
    def image_size(self, side: int) -> None:
        self.input_shape = shape_of(side)

    def layers(self) -> list[list[nn.Module]]:
        """From input to output, the modules that share a rate and a decay."""
        return [[self]]

    @property
    def classifier(self) -> nn.Linear:
        """The last linear layer. Its inputs are the model's features."""
        return cast(nn.Linear, self.fc)

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features that the classifier made them from."""
        seen: list[Tensor] = []
        with self.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return self(images), seen[-1].float()


class MLP(Network):
    """`mlp`: two hidden layers, on vectors or on flattened images."""

    def __init__(self, width: int, classes: int, input_shape: InputShape) -> None:
        super().__init__()
        self.classes, self.input_shape = classes, input_shape
        units = mlp_units(math.prod(input_shape), width)
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(units))
        self.fc = nn.Linear(units[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        for linear in self.hidden:
            x = linear(x).relu()
        return self.fc(x)

    def layers(self) -> list[list[nn.Module]]:
        return [[linear] for linear in (*self.hidden, self.fc)]


class SmallNetwork(Network):
    """`lenet` and `cnn`: the two-convolution networks of the distillation and merging papers."""

    def __init__(self, name: str, classes: int, image_size: int) -> None:
        super().__init__()
        self.classes, self.image_size = classes, image_size
        architecture = SMALL_ARCHITECTURES[name]
        self.convs = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, outputs, SMALL_KERNEL, padding=architecture.padding),
                *([BatchNorm(outputs)] if architecture.batch_norm else []),
            )
            for inputs, outputs in pairwise(architecture.channels)
        )
        units = architecture.units(image_size)
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(units))
        self.fc = nn.Linear(units[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = F.max_pool2d(conv(x), 2).relu()
        x = x.flatten(1)
        for linear in self.hidden:
            x = linear(x).relu()
        return self.fc(x)

    def layers(self) -> list[list[nn.Module]]:
        convs = [list(conv.children()) for conv in self.convs]
        return [*convs, *([linear] for linear in (*self.hidden, self.fc))]


class PluginModel(Network):
    """A user's own model. It may use dropout and `view`, so it gets seeded steps and the ordinary
    memory layout."""

    is_plugin = True

    def __init__(
        self, settings: ModelSettings, classes: int, inputs: int | InputShape, seed: int
    ) -> None:
        super().__init__()
        self.classes, self.input_shape = classes, (shape := shape_of(inputs))
        offered = {"classes": classes, "width": settings.width, "features": math.prod(shape)}
        offered |= {"image_size": shape[-1]} if len(shape) > 1 else {}
        build = PLUGINS[f"model/{settings.model}"].function
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            network = call_with(build, **offered)
            if isinstance(network, nn.Module):  # this first call also sizes any lazy layer
                linear = [each for each in network.modules() if isinstance(each, nn.Linear)]
                logits, self._linear = traced(network, torch.zeros(2, *shape), linear)
        if not isinstance(network, nn.Module) or getattr(logits, "shape", None) != (2, classes):
            raise UserError(
                f"The model `{settings.model}` must be a torch.nn.Module that maps "
                f"{'images' if len(shape) > 1 else 'vectors'} of shape "
                f"(N, {', '.join(map(str, shape))}) to logits of shape (N, {classes})."
            )
        self.network = network.train()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.contiguous())

    @property
    def classifier(self) -> nn.Linear:
        if not self._linear:
            raise UserError(
                "The method reads the input of the model's last torch.nn.Linear, but the model has "
                "none. End it with one, or choose another method."
            )
        return self._linear[-1]


def traced(
    network: nn.Module, images: Tensor, layers: Iterable[nn.Module]
) -> tuple[Tensor, list[Any]]:
    """The output, and those of the layers that the images passed through, in that order."""
    passed: list[Any] = []
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: passed.append(m)))
        return network.eval()(images), passed


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    """The BatchNorm layers that keep running statistics. A model with none is refused."""
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    if not norms:
        raise UserError(
            "The method needs what BatchNorm layers learn, but the model has none that keeps "
            "statistics. Add some, or choose a method that needs no BatchNorm."
        )
    return norms


def measured_size(
    model: nn.Module, inputs: int | InputShape, device: torch.device | None = None
) -> Size:
    """Its parameters, and the multiply-adds of its convolutions and products for one sample."""
    from unittest.mock import patch

    from torch.utils.flop_counter import FlopCounterMode

    plain = patch.object(Conv2d, "forward", nn.Conv2d.forward)  # the counter misses our kernels
    with plain, FlopCounterMode(display=False) as counter, torch.no_grad():
        model.eval()(torch.zeros(2, *shape_of(inputs), device=device))
    return Size(sum(each.numel() for each in model.parameters()), counter.get_total_flops() // 4)
