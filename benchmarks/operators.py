"""Where the time of a ResNet-18 step, scoring and a FuseFL stage goes on the CPU: `[fp32|bf16]`.

Each operator is timed by the thread's own clock, as a share of an unwatched run, so the rest
includes Python and autograd. torch's profiler would fragment the heap, and charge the page faults
to the matrix products.
"""

import contextlib
import io
import sys
import time
from collections import Counter
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import ours
import torch
from plain import Work
from torch.utils._python_dispatch import TorchDispatchMode

from oneshot_fl.models.kernels import library
from oneshot_fl.training import machine
from oneshot_fl.training.devices import configure_numerics

KINDS = {
    "convolutions and products": ("convolution", "mm", "_linear", "linked_products"),
    "casts": ("_to_copy",),
}
TURNS = 7


class Timed(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(func.__name__, partial(func, *args, **kwargs or {}))

    def kernel(
        self, name: str, *arguments: Any, bf16: bool = False, call: Any = library.call
    ) -> None:
        self.run(name, partial(call, name, *arguments, bf16=bf16))

    def run(self, name: str, work: Work) -> Any:
        start = time.thread_time()
        result = work()
        elapsed = time.thread_time() - start
        for kind, words in KINDS.items():
            if any(word in name for word in words):
                self.seconds[kind] += elapsed
        return result


def shares(work: Work) -> list[float]:
    start = time.thread_time()
    work()
    whole = time.thread_time() - start
    with Timed() as timed, patch.multiple(library, is_traced=lambda: False, call=timed.kernel):
        work()
    return [timed.seconds[kind] / whole for kind in KINDS]


def main() -> None:
    configure_numerics(1)
    machine.keep_freed_memory()
    draw, precision = np.random.default_rng(0), (*sys.argv[1:], "fp32")[0]
    data = draw.integers(0, 256, (256, 32, 32, 3), np.uint8), draw.integers(0, 10, 256)
    make = partial(ours.federation, device=torch.device("cpu"), precision=precision)
    federation = make(*data)
    fused = ours.FUSEFL | {"clients": 5, "epochs": 2}
    fused |= {"width": 16, "fusefl.width": 16, "fusefl.stages": 2}
    stage = ours.fusefl_stage(make(*data, **fused), make(data[0][:8], data[1][:8], **fused))
    for title, work in (
        ("a step", ours.client(federation)),
        ("scoring", ours.evaluation(federation)),
        ("a FuseFL stage with crops and flips", stage),
    ):
        with contextlib.redirect_stdout(io.StringIO()):
            work()  # a warm-up
            medians = np.median([shares(work) for _ in range(TURNS)], axis=0)
        parts = (f"{kind} {share:.0%}" for kind, share in zip(KINDS, medians, strict=True))
        print(f"{title} in {precision}: {', '.join(parts)}, the rest {1 - medians.sum():.0%}")


if __name__ == "__main__":
    main()
