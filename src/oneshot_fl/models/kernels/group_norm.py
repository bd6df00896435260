"""GroupNorm in one call forward and one back, from `group_norm.c`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.models.kernels import library

MOST_PIXELS = 32 * 32  # C sums pixel by pixel in fp32, which loses digits on larger maps


def _dense(*tensors: Tensor) -> list[Tensor]:
    """In the layout that C assumes."""
    layouts = {4: torch.channels_last}
    return [
        t.contiguous(memory_format=layouts.get(t.dim(), torch.contiguous_format)) for t in tensors
    ]


class Normalize(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        samples, channels, height, width = maps.shape
        ctx.sizes = samples, height * width, channels, groups
        ctx.groups, ctx.eps = groups, eps
        given = _dense(maps, weight, bias)
        output = torch.empty_like(given[0])
        statistics = maps.new_empty(2, samples, channels).unbind()
        library.call("group_norm", *ctx.sizes, float(eps), *given, *statistics, output)
        ctx.save_for_backward(maps, weight, bias, *statistics)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, bias, *statistics = ctx.saved_tensors
        if torch.is_grad_enabled():  # a gradient of the gradient will follow, and C has none
            # Views, or a layer that is used twice would count its earlier use here too.
            leaves = [each.view_as(each).requires_grad_() for each in (maps, weight, bias)]
            output = F.group_norm(leaves[0].contiguous(), ctx.groups, leaves[1], leaves[2], ctx.eps)
            return *torch.autograd.grad(output, leaves, gradients, create_graph=True), None, None
        maps, weight, *_ = given = _dense(maps, weight, *statistics, *gradients)
        results = torch.empty_like(maps), torch.empty_like(weight), torch.empty_like(weight)
        library.call("group_norm_backward", *ctx.sizes, *given, *results)
        return *results, None, None


def suits(maps: Tensor, weight: Tensor, bias: Tensor, groups: int) -> bool:
    return (
        maps.dim() == 4
        and maps.shape[2] * maps.shape[3] <= MOST_PIXELS
        and weight.shape == bias.shape == maps.shape[1:2]
        and len(weight) % groups == 0
        and library.takes(maps, weight, bias)
    )
