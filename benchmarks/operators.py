"""Where the time of a ResNet-18 step, scoring and a FuseFL stage goes on the CPU: `[fp32|bf16]`.

Each operator is timed by the thread's own clock. torch's profiler would fragment the heap, and
charge the page faults to the matrix products.
"""

import sys
import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import ours
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oneshot_fl.runtime import machine
from oneshot_fl.training.numerics import configure_numerics

KINDS = {
    "convolutions and products": ("convolution", "mm", "_linear"),
    "casts": ("_to_copy",),
    "pooling": ("pool",),
}


class Timed(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.thread_time()
        result = func(*args, **kwargs or {})
        elapsed = time.thread_time() - start
        kinds = (kind for kind, words in KINDS.items() if any(w in func.__name__ for w in words))
        self.seconds[next(kinds, "norms, ReLUs, updates and the rest")] += elapsed
        return result


def main() -> None:
    configure_numerics(1)
    machine.keep_freed_memory()
    draw, precision = np.random.default_rng(0), (*sys.argv[1:], "fp32")[0]
    data = draw.integers(0, 256, (512, 32, 32, 3), np.uint8), draw.integers(0, 10, 512)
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
        for _ in range(2):  # the first is a warm-up
            with Timed() as timed:
                work()
        shares = (
            f"{kind} {s / timed.seconds.total():.0%}" for kind, s in timed.seconds.most_common()
        )
        print(f"{title} in {precision}: {', '.join(shares)}")


if __name__ == "__main__":
    main()
