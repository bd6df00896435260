"""Frozen networks of one shape as a single wide one, which runs them all in each kernel."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from oneshot_fl.models.build import placed
from oneshot_fl.models.networks import Network


class _Linears(nn.Module):
    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = torch.stack([layer.weight.detach().T for layer in layers])
        self.bias = torch.stack([layer.bias.detach()[None] for layer in layers])

    def forward(self, features: Tensor) -> Tensor:
        each = features.unflatten(1, (len(self.weight), -1)).transpose(0, 1)
        return torch.baddbmm(self.bias, each, self.weight).transpose(0, 1).flatten(1)


def _side_by_side(layers: Sequence[Any], shares_input: bool) -> nn.Module:
    one, count = layers[0], len(layers)
    if isinstance(one, nn.Linear):
        return _Linears(layers)
    wide: nn.Module
    with torch.device("meta"):
        if isinstance(one, nn.Conv2d):
            groups = 1 if shares_input else count
            inputs, outputs = groups * one.in_channels, count * one.out_channels
            shape: dict[str, Any] = {
                k: getattr(one, k) for k in ("kernel_size", "stride", "padding")
            }
            wide = nn.Conv2d(inputs, outputs, groups=groups, bias=one.bias is not None, **shape)
        elif isinstance(one, nn.GroupNorm):
            wide = nn.GroupNorm(count * one.num_groups, count * one.num_channels, one.eps)
        else:
            wide = nn.BatchNorm2d(count * one.num_features, one.eps)
    states = [layer.state_dict() for layer in layers]
    joined = {
        name: torch.cat([state[name] for state in states]) if value.ndim else value
        for name, value in states[0].items()
    }
    wide.load_state_dict(joined, assign=True)
    return wide


def stacked(models: Sequence[Network], device: torch.device, precision: str) -> Network:
    """Each map holds the first model's channels, then the second's, and so do the logits."""
    wide = copy.deepcopy(models[0])
    names = [name for name, layer in wide.named_modules() if list(layer.parameters(recurse=False))]
    for name in names:
        layers = [model.get_submodule(name) for model in models]
        wide.set_submodule(name, _side_by_side(layers, shares_input=name == names[0]))
    return placed(wide, device, precision).requires_grad_(False).eval()
