"""Replays a whole training step as one CUDA graph. At batch 16, launches cost more than kernels."""

import gc
import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Step = Callable[[Tensor, Tensor, float | Tensor], None]
"""Takes inputs, labels and a rate, and changes tensors only, in place."""
SWITCH = "ONESHOT_FL_CUDA_GRAPHS"
WARM_UP_STEPS = 3
TOLERANCE = 0.05  # of the step's own length; kernels that add in any order differ far less


def wanted(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get(SWITCH) != "0"


def capture(step: Callable[[], None]) -> Callable[[], None]:
    gc.collect()  # an earlier trainer's graph must not be freed in the middle of this capture
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS):  # cuDNN picks its kernels here, as it cannot in a graph
                step()
            with torch.cuda.graph(graph, stream=stream):
                step()
    finally:
        torch.cuda.synchronize()
    return graph.replay


class Replayed:
    """A step that runs full batches as a graph, once that has given the eager step's result.

    `state` is all that the step changes, in parts that are each compared on their own scale.
    """

    def __init__(self, step: Step, state: Sequence[Sequence[Tensor]], batch_size: int) -> None:
        self._eager, self._batch_size = step, batch_size
        self._state = [[value.detach() for value in part] for part in state if part]
        self._full_batch: Step | None = None

    def __call__(self, inputs: Tensor, labels: Tensor, lr: float | Tensor) -> None:
        if len(labels) != self._batch_size:
            return self._eager(inputs, labels, lr)
        self._full_batch = self._full_batch or self._checked(inputs, labels, lr)
        return self._full_batch(inputs, labels, lr)

    def _checked(self, inputs: Tensor, labels: Tensor, lr: float | Tensor) -> Step:
        start = self._snapshot()
        self._eager(inputs, labels, lr)
        expected = self._snapshot()
        try:
            graph = self._graph(inputs, labels)
            self._restore(start)
            graph(inputs, labels, lr)
            agrees = all(map(_agrees, start, expected, self._snapshot()))
            problem = None if agrees else "its result differs from the eager step's"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        self._restore(start)
        if problem is not None:
            print(
                f"No CUDA graph: {problem}. Training goes on with slower, eager steps.", flush=True
            )
            return self._eager
        print("Steps run as a CUDA graph, which matched the eager step.", flush=True)
        return graph

    def _graph(self, like_inputs: Tensor, like_labels: Tensor) -> Step:
        # Captured on other values than it is checked on, so any that got built in would show.
        slots = torch.ones_like(like_inputs), torch.zeros_like(like_labels)
        rate = like_inputs.new_zeros((), dtype=torch.float32)
        replay = capture(lambda: self._eager(*slots, rate))

        def step(inputs: Tensor, labels: Tensor, lr: float | Tensor) -> None:
            slots[0].copy_(inputs)
            slots[1].copy_(labels)
            rate.fill_(lr)
            replay()

        return step

    def _snapshot(self) -> list[list[Tensor]]:
        return [[value.clone() for value in part] for part in self._state]

    def _restore(self, snapshot: list[list[Tensor]]) -> None:
        for part, saved in zip(self._state, snapshot, strict=True):
            for value, old in zip(part, saved, strict=True):
                value.copy_(old)


def _agrees(*versions: list[Tensor]) -> bool:
    start, expected, found = (torch.cat([v.flatten().float() for v in part]) for part in versions)
    return bool((found - expected).norm() <= TOLERANCE * (expected - start).norm())
