"""A linear map that takes the CPU's faster matrix product, forward and back."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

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
    if HAS_ONEDNN and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight)
    return F.linear(inputs, weight)
