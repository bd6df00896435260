"""Runs jobs together in one process, each on a CUDA stream and with random numbers of its own.

A job only queues work for the GPU, so one host thread at a time keeps many streams busy. The jobs
run round-robin, each on a thread that pauses in `yield_control`. As no two ever run at once, each
can be given the process's output, random state and signals.
"""

import gc
import os
import random
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from oneshot_fl.store.resume import this_thread


class _RandomState:
    """That of every global generator that a user's model or loss may draw from."""

    def __init__(self, device: torch.device) -> None:
        self._host = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._cuda = _cuda_generator().graphsafe_get_state() if device.type == "cuda" else None

    def restore(self) -> None:
        random.setstate(self._host[0])
        np.random.set_state(self._host[1])
        torch.set_rng_state(self._host[2])
        if self._cuda is not None:
            _cuda_generator().graphsafe_set_state(self._cuda)


def _cuda_generator() -> torch.Generator:
    return torch.cuda.default_generators[torch.cuda.current_device()]


@contextmanager
def _random_state_kept(device: torch.device) -> Iterator[None]:
    state = _RandomState(device)
    try:
        yield
    finally:
        state.restore()


def run_on_streams(
    tasks: Sequence[Callable[[], object]],
    device: torch.device,
    signals: Collection[int] = (),
    at_once: int | None = None,
) -> list[BaseException | None]:
    """Return what each task raised. Each yields to the next in `Resume.save_if_due`.

    The first `at_once` start together, and each later one takes the place of one that has ended.
    """
    start = _RandomState(device)
    idle: list[torch.cuda.Stream] = []  # torch would deal a later task a stream that is in use

    def run(task: Callable[[], object]) -> object:
        start.restore()
        if device.type != "cuda":
            return task()
        # In torch 2.11 graphs that share a generator's state read their seeds from one tensor.
        _cuda_generator().graphsafe_set_state(_cuda_generator().clone_state())
        stream = idle.pop() if idle else torch.cuda.Stream()
        stream.wait_stream(torch.cuda.default_stream())
        try:
            with torch.cuda.stream(stream):
                return task()
        finally:
            idle.append(stream)

    keep = partial(_random_state_kept, device)
    with keep():
        return _round_robin([partial(run, task) for task in tasks], keep, signals, at_once)


def yield_while_busy(device: torch.device) -> None:
    """Call it before reading a value back, which would hold the turn until the stream is done."""
    if device.type == "cuda" and (runner := getattr(this_thread, "runner", None)):
        while runner.waiting and not torch.cuda.current_stream().query():
            runner.pause()


Keeper = Callable[[], AbstractContextManager[object]]
"""Notes some state of the process on entry, and puts it back on exit."""


@contextmanager
def _output_kept() -> Iterator[Callable[[], None]]:
    """Yields the function that it calls on exit, to send the output where it went on entry."""
    _flush()
    files = {number: os.dup(number) for number in (1, 2)}

    def restore() -> None:
        _flush()
        for number, file in files.items():
            os.dup2(file, number)

    try:
        yield restore
    finally:
        restore()
        for file in files.values():
            os.close(file)


def _flush() -> None:
    with suppress(OSError):  # the disk may be full
        sys.stdout.flush()
        sys.stderr.flush()


class _Runner:
    """Runs one task on a thread, and pauses it while the others run."""

    def __init__(
        self,
        task: Callable[[], object],
        waiting: "deque[_Runner]",
        unstarted: "deque[_Runner]",
        keep: Keeper,
    ) -> None:
        self.waiting, self._unstarted, self._keep = waiting, unstarted, keep
        self.handlers: dict[int, Any] = {}
        self.signals: deque[int] = deque()
        self.error: BaseException | None = None
        self.paused_seconds = self._turn_began = 0.0
        self.thread = threading.Thread(target=self._run, args=(task,), daemon=True)
        self._may_run = threading.Lock()
        self._may_run.acquire()

    def start(self) -> None:
        self.waiting.append(self)
        self.thread.start()

    def _run(self, task: Callable[[], object]) -> None:
        this_thread.runner = self
        self._may_run.acquire()
        self._turn_began = time.monotonic()
        try:
            task()
        except BaseException as error:
            self.error = error.with_traceback(None)  # whose frames would hold the GPU's memory
            error.__context__ = error.__cause__ = None
        finally:
            gc.collect()  # a trainer and its graphs refer to each other, and hold the GPU's memory
            if self._unstarted:
                self._unstarted.popleft().start()
            self.wake_next()

    def wake_next(self) -> None:
        if self.waiting:
            self.waiting.popleft()._may_run.release()

    def pause(self, after_seconds: float = 0) -> None:
        if self.waiting and time.monotonic() - self._turn_began >= after_seconds:
            with _output_kept(), self._keep():
                self.waiting.append(self)
                paused = time.monotonic()
                self.wake_next()
                self._may_run.acquire()
                self._turn_began = time.monotonic()
                self.paused_seconds += self._turn_began - paused
        while self.signals and (handler := self.handlers.get(self.signals[0])):
            handler(self.signals.popleft(), None)


def _round_robin(
    tasks: Sequence[Callable[[], object]],
    keep: Keeper,
    signals: Collection[int],
    at_once: int | None,
) -> list[BaseException | None]:
    """Run each task to its end, and return what each raised. Each gets every one of `signals`."""

    def run(task: Callable[[], object]) -> None:
        restore_output()
        task()

    def forward(number: int, frame: object) -> None:
        for runner in runners:
            runner.signals.append(number)

    waiting, unstarted = deque[_Runner](), deque[_Runner]()
    runners = [_Runner(partial(run, task), waiting, unstarted, keep) for task in tasks]
    unstarted += runners
    with _output_kept() as restore_output, ExitStack() as stack:
        for number in signals:
            stack.callback(signal.signal, number, signal.signal(number, forward))
        for _ in runners[:at_once]:
            unstarted.popleft().start()
        runners[0].wake_next()
        for runner in runners:  # each has started by the time that those before it have ended
            while runner.thread.is_alive():
                runner.thread.join(0.1)  # a signal that lands on another thread does not wake it
    return [runner.error for runner in runners]
