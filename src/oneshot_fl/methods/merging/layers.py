"""Any model's layers, seen as maps whose weights have a gradient that is known for each sample."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.models.layers import linear
from oneshot_fl.models.sizes import Layer

Dense = nn.Linear | nn.Conv2d
Norm = nn.BatchNorm1d | nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm
_GRADIENT_VALUES = 2**22  # per-sample gradients that are held at once


@dataclass
class Calls:
    """What a layer got and gave, each time that one batch passed through it."""

    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


def traced(
    model: nn.Module, layers: Mapping[str, nn.Module], batch: Tensor
) -> tuple[Tensor, dict[str, Calls]]:
    """The logits, and the calls of those layers that were used. Their outputs take gradients."""
    names, calls = {layer: name for name, layer in layers.items()}, dict[str, Calls]()

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        own = calls.setdefault(names[layer], Calls())
        own.inputs.append(inputs[0].detach())
        own.outputs.append(output if output.requires_grad else output.detach().requires_grad_())
        return own.outputs[-1].clone()  # an activation may overwrite it

    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(note))
        return model(batch), calls


def measurable_layers(model: nn.Module, batch: Tensor) -> dict[str, nn.Module]:
    """Those of a known kind that the batch passes through, and whose weight is theirs alone."""
    own = {layer: dict(layer.named_parameters(recurse=False)) for layer in model.modules()}
    owners = Counter(id(value) for parameters in own.values() for value in parameters.values())
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, Dense | Norm) and owners[id(own[layer].get("weight"))] == 1
    }
    with torch.no_grad():
        return {name: layers[name] for name in traced(model, layers, batch)[1]}


def is_matrix(layer: nn.Module) -> bool:
    """Whether each of its outputs reads all of its inputs, unlike a norm's or a group's."""
    return isinstance(layer, Dense) and getattr(layer, "groups", 1) == 1


def as_matrix(layer: nn.Module) -> Tensor:
    """A copy of its weights with a row per output. The bias is the last column."""
    parts = _weight_and_bias(layer)
    return torch.cat([part.detach().reshape(len(part), -1) for part in parts], dim=1)


@torch.no_grad()
def set_matrix(layer: nn.Module, matrix: Tensor) -> None:
    parts = _weight_and_bias(layer)
    for part, columns in zip(parts, matrix.split([p[0].numel() for p in parts], 1), strict=True):
        part.copy_(columns.reshape(part.shape))


def _weight_and_bias(layer: nn.Module) -> list[Tensor]:
    return [layer.get_parameter(n) for n in ("weight", "bias") if getattr(layer, n) is not None]


def by_position(layer: nn.Module, values: list[Tensor], samples: int) -> Tensor:
    """Values like a layer's outputs, as (samples, channels, positions). Calls add positions."""
    if isinstance(layer, nn.Linear | nn.LayerNorm):
        width = layer.weight.numel() if isinstance(layer, nn.LayerNorm) else values[0].shape[-1]
        parts = [each.reshape(samples, -1, width).mT for each in values]
    else:
        width = values[0].shape[1]
        parts = [each.movedim(1, -1).reshape(samples, -1, width).mT for each in values]
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]


def multiplied(layer: nn.Module, inputs: list[Tensor], samples: int) -> Tensor:
    """What a layer multiplies its weights by, as (samples, inputs, positions)."""
    return by_position(layer, [_multiplied(layer, each) for each in inputs], samples)


def _multiplied(layer: nn.Module, x: Tensor) -> Tensor:
    if isinstance(layer, nn.Conv2d):
        mode = layer.padding_mode.replace("zeros", "constant")
        x = F.pad(x, layer._reversed_padding_repeated_twice, mode)
        return F.unfold(x, layer.kernel_size, layer.dilation, stride=layer.stride)
    if isinstance(layer, nn.GroupNorm):
        return F.group_norm(x, layer.num_groups, eps=layer.eps)
    if isinstance(layer, nn.LayerNorm):
        return F.layer_norm(x, layer.normalized_shape, eps=layer.eps)
    if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        mean, variance = layer.running_mean, layer.running_var
        return F.batch_norm(x, mean, variance, training=mean is None, eps=layer.eps)
    return x


def squared_gradients(
    layer: nn.Module, inputs: Tensor, slopes: Tensor
) -> Iterator[tuple[str, Tensor]]:
    """For its weight and its bias, the sum over the samples of each one's squared gradient."""
    if layer.bias is not None:
        yield "bias", slopes.sum(2).square().sum(0)
    if isinstance(layer, Norm):
        yield "weight", (inputs * slopes).sum(2).square().sum(0)
    elif is_matrix(layer) and inputs.shape[2] == 1:
        yield "weight", linear(slopes[..., 0].square().T, inputs[..., 0].square().T)
    else:
        groups = getattr(layer, "groups", 1), -1
        count = max(1, _GRADIENT_VALUES // layer.get_parameter("weight").numel())
        for x, slope in zip(inputs.split(count), slopes.split(count), strict=True):
            gradients = slope.unflatten(1, groups) @ x.unflatten(1, groups).mT
            yield "weight", gradients.square_().sum(0)


def matrix_layers(model: nn.Module, input_shape: tuple[int, ...]) -> list[Layer]:
    """The shapes of the layers that a merge takes as matrices, for planning its memory."""
    found = measurable_layers(model, torch.zeros(2, *input_shape))
    return [
        Layer(
            name.removeprefix("network."),
            (weight := layer.get_parameter("weight"))[0].numel(),
            len(weight),
            has_bias=layer.bias is not None,
            is_convolution=weight.ndim > 2,
            grows_with=None if weight.ndim > 2 else "image_size",
        )
        for name, layer in found.items()
        if is_matrix(layer)
    ]
