"""A convolution as one product for each tap and pixel that meet, so padding costs nothing.

Padding is 56% of a 3×3 convolution's work on a 2×2 map, 31% on a 4×4 one and 16% on an 8×8 one.
"""

from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight

from oneshot_fl.models.architectures import strided
from oneshot_fl.models.kernels import library
from oneshot_fl.models.kernels.linked_products import Links, linked_products

LARGEST_SIDE, FEWEST_CHANNELS = 8, 64


@cache
def _links(side: int, size: int, stride: int) -> tuple[Links, ...]:
    """Those that give the output, its transpose, the input's gradient and the weight's."""
    outputs = strided(side, stride)
    along_an_axis = [
        (tap, read, written)
        for tap, written in product(range(size), range(outputs))
        if 0 <= (read := written * stride + tap - size // 2) < side
    ]
    meetings = [
        (down[0] * size + across[0], down[1] * side + across[1], down[2] * outputs + across[2])
        for down, across in product(along_an_axis, repeat=2)
    ]
    return (
        Links([(written, read, tap) for tap, read, written in meetings], outputs**2),
        Links([(written, tap, read) for tap, read, written in meetings], outputs**2),
        Links([(read, written, tap) for tap, read, written in meetings], side**2),
        Links([(tap, written, read) for tap, read, written in meetings], size**2),
    )


def _by_pixel(maps: Tensor) -> Tensor:
    """A (samples, channels) matrix for each pixel. Of a weight, an (out, in) one for each tap."""
    return maps.flatten(2).permute(2, 0, 1)


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


class Convolve(torch.autograd.Function):
    """For square maps, with a padding of half the kernel. Under autocast the products are bf16."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: int) -> Tensor:
        links, transposed, *ctx.links = _links(maps.shape[2], weight.shape[2], stride)
        ctx.stride, ctx.bf16 = stride, torch.is_autocast_enabled("cpu")
        ctx.save_for_backward(maps, weight)
        side = strided(maps.shape[2], stride)
        output = _empty(len(maps), len(weight), side, side)
        taps, read, written = map(_by_pixel, (weight, maps, output))
        if weight.numel() < maps.numel() + output.numel():  # transpose whichever is less
            linked_products(read, taps.mT, links, written, ctx.bf16)
        else:
            linked_products(taps, read.mT, transposed, written.mT, ctx.bf16)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight = ctx.saved_tensors
        if torch.is_grad_enabled():  # a gradient of the gradient will follow, and C has none
            common = gradients[0], ctx.stride, weight.shape[2] // 2
            return (
                conv2d_input(maps.shape, weight, *common),
                conv2d_weight(maps, weight.shape, *common),
                None,
            )
        slope, of_maps, of_weight = _by_pixel(gradients[0]), None, None
        if ctx.needs_input_grad[0]:
            of_maps = _empty(*maps.shape)
            linked_products(slope, _by_pixel(weight), ctx.links[0], _by_pixel(of_maps), ctx.bf16)
        if ctx.needs_input_grad[1]:
            of_weight = _empty(*weight.shape)
            linked_products(slope.mT, _by_pixel(maps), ctx.links[1], _by_pixel(of_weight), ctx.bf16)
        return of_maps, of_weight, None


def suits(maps: Tensor, weight: Tensor) -> bool:
    autocast = torch.is_autocast_enabled("cpu")
    return (
        1 < maps.shape[2] == maps.shape[3] <= LARGEST_SIDE
        and weight.shape[2] > 1
        and maps.shape[1] == weight.shape[1] >= FEWEST_CHANNELS
        and (not autocast or torch.get_autocast_dtype("cpu") == torch.bfloat16)
        and library.takes(maps, weight, bf16=autocast)
    )
