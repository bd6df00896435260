"""GroupNorm in one call forward and one back, from `group_norm.c`."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from oneshot_fl.models.kernels import library


def _dense(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        samples, channels, height, width = maps.shape
        maps, weight, bias = _dense(maps), weight.contiguous(), bias.contiguous()
        ctx.sizes = samples, height * width, channels, groups
        output, statistics = torch.empty_like(maps), maps.new_empty(2, samples, channels).unbind()
        library.call("group_norm", *ctx.sizes, float(eps), maps, weight, bias, *statistics, output)
        ctx.save_for_backward(maps, weight, *statistics)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, *_ = saved = ctx.saved_tensors
        results = torch.empty_like(maps), torch.empty_like(weight), torch.empty_like(weight)
        library.call("group_norm_backward", *ctx.sizes, *saved, _dense(gradients[0]), *results)
        return *results, None, None


def suits(maps: Tensor, weight: Tensor, bias: Tensor, groups: int) -> bool:
    return (
        maps.dim() == 4
        and weight.shape == bias.shape == maps.shape[1:2]
        and len(weight) % groups == 0
        and library.takes(maps, weight, bias)
    )
