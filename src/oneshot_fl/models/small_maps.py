"""A 3×3 convolution on a 2×2 map, as matrix products.

Five of each window's nine pixels are padding there. The CPU's convolution multiplies them anyway,
and spends longer still on reordering a kernel that is much larger than its input.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

# Per kernel row: the output rows that it feeds, and the input rows that it reads.
_ROWS = ((slice(1, 2), slice(0, 1)), (slice(0, 2), slice(0, 2)), (slice(0, 1), slice(1, 2)))


def _products(inputs: Tensor, kernel: Tensor, outputs: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Views (x, w, y) of the three, such that the convolution is the sum of all y += x @ w.T.

    `inputs` is (row, sample, column × channel) and `outputs` (column, row, sample, channel).
    """
    taps = kernel.permute(0, 2, 3, 1)
    for row, (fed, read) in enumerate(_ROWS):
        for column in range(2):
            weights = taps[:, row, 1 - column : 3 - column].view(len(kernel), -1)
            yield inputs[read].flatten(0, 1), weights, outputs[column, fed].flatten(0, 1)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernel: Tensor) -> Tensor:
        inputs = maps.permute(2, 0, 3, 1).contiguous().flatten(2)
        kernel = kernel.contiguous(memory_format=torch.channels_last)
        outputs = maps.new_zeros(2, 2, len(maps), len(kernel))
        for x, w, y in _products(inputs, kernel, outputs):
            y.addmm_(x, w.T)
        ctx.save_for_backward(inputs, kernel)
        return outputs.permute(2, 3, 1, 0).contiguous(memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        inputs, kernel = ctx.saved_tensors
        of_outputs = gradients[0].permute(3, 2, 0, 1).contiguous()
        of_inputs, of_kernel = torch.zeros_like(inputs), torch.zeros_like(kernel)
        values, slopes = (
            _products(inputs, kernel, of_outputs),
            _products(of_inputs, of_kernel, of_outputs),
        )
        for (x, w, dy), (dx, dw, _) in zip(values, slopes, strict=True):
            dx.addmm_(dy, w)
            dw.addmm_(dy.T, x)
        of_maps = of_inputs.unflatten(2, (2, -1)).permute(1, 3, 0, 2)
        return of_maps.contiguous(memory_format=torch.channels_last), of_kernel


class Conv2d(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        small = input.shape[2:] == (2, 2) and (self.kernel_size, self.stride) == ((3, 3), (1, 1))
        if small and input.is_cpu and not torch.is_autocast_enabled("cpu"):
            return _Convolve.apply(input, self.weight)
        return super().forward(input)
