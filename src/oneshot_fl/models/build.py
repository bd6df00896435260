"""Builds a model at its starting weights: a seeded draw, then any pre-trained ones over it."""

import math
import os
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from oneshot_fl.config.registry import FROM_WEIGHTS, RESNETS, is_own_model
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models import hub_backbones
from oneshot_fl.models.architectures import ARCHITECTURES, InputShape, shape_of, side_of
from oneshot_fl.models.encoders import EncoderNetwork
from oneshot_fl.models.finetuning import choose_trained
from oneshot_fl.models.layers import BatchNorm
from oneshot_fl.models.namings import TORCHVISION
from oneshot_fl.models.networks import MLP, Network, PluginModel, SmallNetwork
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.store.results import Result

Module = TypeVar("Module", bound=nn.Module)
LAYOUT_SWITCH = "ONESHOT_FL_CHANNELS_LAST"


def empty_model(settings: ModelSettings, classes: int, image_size: int) -> ResNet:
    """A model with shapes but no values, which spares PyTorch's own unseeded draw."""
    with torch.device("meta"):
        return ResNet(settings, classes, image_size)


def build_model(
    settings: ModelSettings,
    classes: int,
    image_size: int,
    generator: np.random.Generator,
    pretrained: Mapping[str, Tensor] | None = None,
) -> ResNet:
    if (settings.weights == "random") != (pretrained is None):
        raise ValueError(f"weights is {settings.weights!r}, which does not match `pretrained`")
    model = _allocated(empty_model(settings, classes, image_size))
    _draw_weights(model, _torch_generator(generator))
    if pretrained is not None:
        model.load_state_dict(usable_weights(model, pretrained), strict=False)
        if settings.rescale is not None:
            rescale(model, settings.rescale)
    return model


def starting_model(
    settings: ModelSettings,
    classes: int,
    shape: InputShape,
    draw: np.random.Generator,
    weights: Result | None,
    image_size: int | None = None,
) -> Network:
    """Any model at its starting weights. `from_weights` resizes its images to `image_size`."""
    if is_own_model(settings.model):
        return PluginModel(settings, classes, shape, int(draw.integers(2**63)))
    pretrained = {n: torch.from_numpy(weights[n]) for n in weights.names} if weights else None
    model: Network
    if settings.model == FROM_WEIGHTS:
        assert weights and pretrained
        description = hub_backbones.describe(weights.info, image_size)
        assert description
        hub_backbones.check_inputs(description, is_text=len(shape) == 1)
        encoder = hub_backbones.build(description, pretrained)
        fc = nn.Linear(hub_backbones.check_runs(encoder), classes, device="meta")
        model = EncoderNetwork(encoder, draw_defaults(fc, draw), shape)
    elif settings.model in RESNETS:
        model = build_model(settings, classes, side_of(shape), draw, pretrained)
    else:
        model = draw_defaults(model_to_load(settings, classes, shape), draw)
    if settings.builds_on_weights:
        choose_trained(model, settings, int(draw.integers(2**63)))
    return model


def model_to_load(settings: ModelSettings, classes: int, inputs: int | InputShape) -> Network:
    """A model whose whole state is stored, for `load_weights` to fill."""
    shape = shape_of(inputs)
    if settings.model in RESNETS:
        return empty_model(settings, classes, side_of(shape))
    if is_own_model(settings.model):
        return PluginModel(settings, classes, shape, seed=0)
    with torch.device("meta"):
        if settings.model == "mlp":
            return MLP(settings.width, classes, shape)
        return SmallNetwork(settings.model, classes, side_of(shape))


def placed(model: Module, device: torch.device, precision: str = "fp32") -> Module:
    """Move a model to the device, in the memory layout that suits it there at this precision."""
    if getattr(model, "is_plugin", False):
        return model.to(device)
    layout = torch.channels_last
    if device.type == "cuda" and not is_channels_last_on_gpu(model, precision):
        layout = torch.contiguous_format
        for module in model.modules():
            if isinstance(module, nn.Conv2d):
                module.register_forward_pre_hook(_input_like_weight)
    model.to(device, memory_format=layout)  # type: ignore[call-overload]
    return model


def is_channels_last_on_gpu(model: nn.Module, precision: str) -> bool:
    """That layout is for tensor cores, which fp32 leaves unused.

    CUDA's GroupNorm has no kernel for it, so each norm would copy its maps there and back, and
    torch's own compiler avoids it for convolutions with groups of several channels.
    """
    if chosen := os.environ.get(LAYOUT_SWITCH):
        return chosen != "0"
    return precision != "fp32" and not any(
        isinstance(module, nn.GroupNorm)
        or (isinstance(module, nn.Conv2d) and 1 < module.groups < module.in_channels)
        for module in model.modules()
    )


def _input_like_weight(conv: nn.Conv2d, inputs: tuple[Tensor, ...]) -> Tensor | None:
    """cuDNN works channels-last if either its input or its weight is so, and images come so."""
    return inputs[0].contiguous() if conv.weight.stride(-1) == 1 else None


def load_weights(empty: Module, weights: Mapping[str, np.ndarray]) -> Module:
    """Fill a model that has shapes but no values with a copy of stored ones."""
    empty.load_state_dict({k: torch.tensor(v) for k, v in weights.items()}, assign=True)
    return empty


@torch.no_grad()
def draw_defaults(empty: Module, generator: np.random.Generator) -> Module:
    """Fill such a model from the distributions that PyTorch's own layers start with."""
    draw = _torch_generator(generator)
    for module in _allocated(empty).modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            bound = module.weight[0].numel() ** -0.5
            for parameter in module.parameters():
                parameter.uniform_(-bound, bound, generator=draw)
        elif isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()
    return empty


def _allocated(empty: Module) -> Module:
    shapes = empty.state_dict()
    blank = {name: torch.empty(like.shape, dtype=like.dtype) for name, like in shapes.items()}
    empty.load_state_dict(blank, assign=True)
    return empty


def _torch_generator(generator: np.random.Generator) -> torch.Generator:
    return torch.Generator().manual_seed(int(generator.integers(2**63)))


def _fresh_deviation(conv: nn.Conv2d) -> float:
    """Kaiming's fan-out rule, as in torchvision."""
    return math.sqrt(2 / (conv.out_channels * math.prod(conv.kernel_size)))


@torch.no_grad()
def _draw_weights(model: ResNet, generator: torch.Generator) -> None:
    # The classifier comes first, so that it is the same draw for every norm and start.
    bound = model.fc.in_features**-0.5
    for parameter in model.fc.parameters():
        parameter.uniform_(-bound, bound, generator=generator)
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.normal_(0, _fresh_deviation(module), generator=generator)
        elif isinstance(module, nn.GroupNorm | BatchNorm):
            module.reset_parameters()


def usable_weights(model: ResNet, source: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What `model` takes from `source`: never the classifier, nor BatchNorm into a GroupNorm."""
    wanted, problems = _compared(model, source)
    if problems:
        raise UserError(
            f"The weights do not fit the model: they {problems[0]} ({len(problems)} mismatches). "
            f"{what_fits(source)} Give weights for the same `model`, `stem`, `width` and kind of "
            "norm, or change those."
        )
    return {name: source[name] for name in wanted}


def _compared(model: ResNet, source: Mapping[str, Tensor]) -> tuple[set[str], list[str]]:
    """The names that `model` wants, and how `source` fails to give them."""
    norms = [name.removesuffix("running_var") for name in source if "running_var" in name]
    if not isinstance(model.bn1, nn.GroupNorm):
        norms = [name for name in norms if not TORCHVISION.in_torchvision(name)]

    def kept(names: Mapping[str, Tensor]) -> set[str]:
        return {n for n in names if not n.startswith(("fc.", *norms)) and "num_batches" not in n}

    expected = model.state_dict()
    wanted, given = kept(expected), kept(source)
    problems = [f"lack {name}" for name in sorted(wanted - given)]
    problems += [f"have an extra {name}" for name in sorted(given - wanted)]
    problems += [
        f"have {name} of shape {list(source[name].shape)}, not {list(expected[name].shape)}"
        for name in sorted(wanted & given)
        if source[name].shape != expected[name].shape
    ]
    return wanted, problems


def what_fits(source: Mapping[str, Tensor]) -> str:
    """A sentence that names the settings of the built-in model which takes these weights."""
    kernel = source.get("conv1.weight")
    if kernel is None or kernel.dim() != 4:
        return "They are not a ResNet's."
    stem = "imagenet" if kernel.shape[-1] > 3 else "cifar"
    norm = "batch" if "bn1.running_var" in source else "group"
    misfits = {}
    for name, architecture in ARCHITECTURES.items():
        width = max(1, len(kernel) // architecture.width_factor)
        shape: dict[str, Any] = {"model": name, "stem": stem, "width": width, "norm": norm}
        _, problems = _compared(empty_model(ModelSettings.model_construct(**shape), 1, 32), source)
        if not problems:
            norms = "any `norm`" if norm == "batch" else "`norm: group`"
            return f"They fit `model: {name}`, `stem: {stem}` and `width: {width}`, with {norms}."
        misfits[name] = problems
    name = min(misfits, key=lambda name: len(misfits[name]))
    return f"They fit no built-in model. The nearest is {name}, but they {misfits[name][0]}."


@torch.no_grad()
def rescale(model: ResNet, multiple: float) -> None:
    """Set each convolution's norm to `multiple` × a fresh one's. The norm after it undoes that."""
    modules = [module for layer in model.layers()[:-1] for module in layer]
    for conv, norm in zip(modules[::2], modules[1::2], strict=True):
        assert isinstance(conv, nn.Conv2d)
        factor = multiple * _fresh_deviation(conv) / float(conv.weight.square().mean().sqrt())
        conv.weight.mul_(factor)
        if isinstance(norm, BatchNorm):
            mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
            # Epsilon does not scale with the variance, so the norm's own scale makes up for it.
            norm.weight.mul_(((variance + norm.eps / factor**2) / (variance + norm.eps)).sqrt())
            mean.mul_(factor)
            variance.mul_(factor**2)
