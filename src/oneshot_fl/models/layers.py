"""Linear maps, convolutions and norms that equal torch's, and are faster on the CPU.

Each takes a C kernel where one suits the CPU and the shape.
"""

from functools import cache
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.models.architectures import strided
from oneshot_fl.models.kernels import convolution, group_norm

# `@` calls MKL, which leaves AVX-512 unused on AMD processors. With only AVX2, MKL is the faster.
HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def product(rows: Tensor, other_rows: Tensor) -> Tensor:
    """`rows @ other_rows.T`, on the CPU."""
    if HAS_ONEDNN and rows.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(rows, other_rows, None, "none", [], "")
    return rows @ other_rows.T


def _dense(matrix: Tensor) -> Tensor:
    """With gaps between its rows, even a single row's, oneDNN takes a kernel 1,000 times slower."""
    return matrix.contiguous().view(-1).view(matrix.shape)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return product(_dense(inputs), _dense(weight))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight, slope = map(_dense, (*ctx.saved_tensors, *gradients))
        if torch.is_grad_enabled():  # a gradient of the gradient will follow, and oneDNN has none
            return slope @ weight, slope.T @ inputs
        of_inputs, of_weight = ctx.needs_input_grad
        return (
            product(slope, weight.T) if of_inputs else None,
            product(slope.T, inputs.T) if of_weight else None,
        )


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """A linear map that takes the CPU's faster matrix product, forward and back."""
    if HAS_ONEDNN and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight)
    return F.linear(inputs, weight)


SMALL_SIDE = 2
LARGE_BATCH = 64


@cache
def _selection(side: int, kernel: int, stride: int, dtype: torch.dtype) -> Tensor:
    """A row per output pixel and tap, with a 1 at the pixel that it reads. Padding has none."""
    one_pixel_each = torch.eye(side**2, dtype=dtype).view(-1, 1, side, side)
    windows = F.unfold(one_pixel_each, kernel, padding=kernel // 2, stride=stride)
    return windows.permute(2, 1, 0).flatten(0, 1).contiguous()


class Conv2d(nn.Conv2d):
    """A convolution of square maps, with a padding of half the kernel.

    With a 1×1 kernel or a tiny output it is one matrix product on the CPU, whose own convolution
    reorders its kernel at each call. For these, that outweighs the arithmetic.
    """

    def forward(self, input: Tensor) -> Tensor:
        outputs = strided(input.shape[2], self.stride[0])
        if torch.compiler.is_exporting():
            return super().forward(input)
        if convolution.suits(input, self.weight):
            maps = convolution.Convolve.apply(input, self.weight, self.stride[0])
        elif input.is_cpu and (self.kernel_size[0] == 1 or outputs <= SMALL_SIDE):
            rows = self._product(input.permute(0, 2, 3, 1), outputs)
            maps = rows.view(len(input), outputs, outputs, -1).permute(0, 3, 1, 2)
        else:
            return super().forward(input)
        return maps if self.bias is None else maps.add_(self.bias[:, None, None])

    def _product(self, pixels: Tensor, outputs: int) -> Tensor:
        """A row for each sample and output pixel."""
        count, side, _, _ = pixels.shape
        kernel, stride = self.kernel_size[0], self.stride[0]
        if (side, kernel, stride) == (2, 3, 1) and count >= LARGE_BATCH:
            return self._without_padding(pixels)
        if kernel > 1:
            selection = _selection(side, kernel, stride, pixels.dtype).expand(count, -1, -1)
            pixels = torch.bmm(selection, pixels.flatten(1, 2))
        elif stride > 1:
            pixels = pixels[:, ::stride, ::stride]
        windows = pixels.reshape(count * outputs**2, -1)
        return linear(windows, self.weight.permute(0, 2, 3, 1).flatten(1))

    def _without_padding(self, pixels: Tensor) -> Tensor:
        """On a 2×2 map each output meets four of the nine taps. Copying them out pays at length."""
        taps = self.weight.permute(0, 2, 3, 1)
        met = torch.cat([taps[:, i : i + 2, j : j + 2] for i in (1, 0) for j in (1, 0)])
        return linear(pixels.flatten(1), met.flatten(1)).view(-1, self.out_channels)


# Below these, GroupNorm's extra calls cost more than they save.
FEWEST_PIXELS, FEWEST_AT_LARGE_BATCH = 64, 16


def _rows(maps: Tensor) -> Tensor:
    """(samples, pixels, channels)"""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _maps(rows: Tensor, like: Tensor) -> Tensor:
    return rows.unflatten(1, like.shape[2:]).permute(0, 3, 1, 2)


def _group_means(sums: Tensor, groups: int, pixels: int) -> Tensor:
    """From each channel's sum over the pixels to its group's mean, in the same shape."""
    grouped = sums.view(len(sums), groups, -1)
    means = grouped.sum(2, keepdim=True).div_(pixels * grouped.shape[2])
    return means.expand_as(grouped).reshape(sums.shape)


class _Normalize(torch.autograd.Function):
    """GroupNorm as sums over whole pixels, which the CPU can vectorise.

    On channels-last maps torch's kernel loops over one group at a time, and a group may have only
    two channels. At ResNet-18's stem that is several times slower.
    """

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        rows = _rows(maps)
        ctx.sizes = sizes = groups, rows.shape[1]
        centred = rows - _group_means(rows.sum(1, keepdim=True), *sizes)
        # The output is no view, so that the ReLU after it may work in place.
        output = torch.empty_like(maps, memory_format=torch.channels_last)
        squares = torch.mul(centred, centred, out=_rows(output)).sum(1, keepdim=True)
        inverse = _group_means(squares, *sizes).add(eps).rsqrt_()
        torch.addcmul(bias, centred, inverse * weight, out=_rows(output))
        ctx.save_for_backward(centred, inverse, weight)
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (centred, inverse, weight), slope = ctx.saved_tensors, _rows(gradients[0])
        scratch = slope * centred
        of_weight, of_bias = scratch.sum(1, keepdim=True).mul_(inverse), slope.sum(1, keepdim=True)
        stretch = _group_means(of_weight * weight, *ctx.sizes) * -inverse.square()
        shift = _group_means(of_bias * weight, *ctx.sizes) * -inverse
        torch.addcmul(shift, centred, stretch, out=scratch).addcmul_(slope, inverse * weight)
        return _maps(scratch, gradients[0]), of_weight.sum((0, 1)), of_bias.sum((0, 1)), None, None


class GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return super().forward(input)
        # As autocast does on CUDA. The CPU's bf16 kernel is seven times slower than its fp32 one.
        maps = input.to(self.weight.dtype)
        arguments = maps, self.weight, self.bias, self.num_groups
        if group_norm.suits(*arguments):
            return group_norm.Normalize.apply(*arguments, self.eps)
        fewest = FEWEST_AT_LARGE_BATCH if len(maps) >= LARGE_BATCH else FEWEST_PIXELS
        if maps.is_cpu and maps.shape[2] * maps.shape[3] >= fewest:
            return _Normalize.apply(*arguments, self.eps)
        return super().forward(maps)


class BatchNorm(nn.BatchNorm2d):
    """BatchNorm whose statistics can be frozen, and that survives a batch of one 1×1 map."""

    frozen = False

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.numel() > self.num_features:
            return super().forward(input)
        # One value per channel has no variance, so use the running statistics.
        return F.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias)
