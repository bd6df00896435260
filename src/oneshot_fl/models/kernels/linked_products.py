"""Sums of matrix products, from `linked_products.c`."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from oneshot_fl.models.kernels import library

LANES = 32  # the most that any build has
_Stack = ctypes.c_int64 * 7


class Links:
    """For each of `count` results, the pairs of matrices whose products it sums."""

    def __init__(self, triples: Sequence[tuple[int, int, int]], count: int) -> None:
        """A triple is the index of a result, of a left matrix and of a right one."""
        rows = torch.tensor(sorted(triples), dtype=torch.int32, device="cpu")
        results = rows[:, 0].contiguous()
        bounds = torch.arange(count + 1, device="cpu")
        self.starts = torch.searchsorted(results, bounds, out_int32=True)
        self.count, self.pairs = count, rows[:, 1:].contiguous()
        self.last_left, self.last_right = self.pairs.amax(0).tolist()


def linked_products(
    left: Tensor, right: Tensor, links: Links, out: Tensor, bf16: bool = False
) -> None:
    """`out[g] = sum(left[i] @ right[j])` over the links of g. All three may have any strides.

    They are fp32. With `bf16` the factors are rounded to it, and the sums are not.
    """
    stacks = left, right, out
    (lefts, rows, depth), (rights, right_rows, columns) = left.shape, right.shape
    if (
        (right_rows, *out.shape) != (depth, links.count, rows, columns)
        or lefts <= links.last_left
        or rights <= links.last_right
    ):
        raise ValueError(f"These shapes do not fit the links: {[s.shape for s in stacks]}.")
    scratch = out.new_empty(2 * (left.numel() + LANES) + 2 * rights * (depth + 1) * LANES)
    described = (_Stack(stack.data_ptr(), *stack.shape, *stack.stride()) for stack in stacks)
    library.call("linked_products", *described, links.starts, links.pairs, scratch, bf16=bf16)
