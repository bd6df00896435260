"""Lets any long job be stopped and carried on.

A job keeps all that it changes in tensors, updates them in place, and hands them to `track`,
which fills them from an earlier attempt. It then calls `save_if_due` wherever they are consistent.
"""

import platform
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.store.results import Result, fingerprint, save_result

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
TURN_SECONDS = 0.005  # passing a turn costs the host more than queuing a replayed step does
this_thread = threading.local()
"""It has a `runner` if its job shares the process with others, as `training.streams` arranges."""


def yield_control(after_seconds: float = 0) -> None:
    """Let the process's other jobs run, if this one has run so long. Then handle its signals."""
    if runner := getattr(this_thread, "runner", None):
        runner.pause(after_seconds)


def _own_time() -> float:
    """A clock that stops during other jobs' turns, so that all their times add up to the GPU's."""
    runner = getattr(this_thread, "runner", None)
    return time.monotonic() - (runner.paused_seconds if runner else 0)


def _set_handler(number: int, handler: Any) -> Any:
    """As `signal.signal`. A job that shares its process gets its signals in `yield_control`."""
    if not (runner := getattr(this_thread, "runner", None)):
        return signal.signal(number, handler)
    previous, runner.handlers[number] = runner.handlers.get(number), handler
    return previous


class Stopped(UserError):
    """The job was told to stop, and saved its state first."""


class Resume:
    """Saves a long job's tensors, so that it can carry on after it was stopped.

    With no path it saves nothing, which suits a call from Python. `made_from` identifies the job's
    inputs; a state saved from others is not used.
    """

    def __init__(
        self,
        path: Path | None = None,
        every_seconds: float = float("inf"),
        made_from: Mapping[str, str] | None = None,
        device_name: Callable[[], str] = platform.machine,
    ) -> None:
        self.path, self.every_seconds = path, every_seconds
        self._made_from, self._device_name = dict(made_from or {}), device_name
        self._earlier_devices: list[str] = []
        self._tracked: dict[str, Any] = {}
        self._started, self._last_save = _own_time(), time.monotonic()
        self._earlier_seconds = 0.0
        self._save_requested = False
        self._stop_signal: str | None = None
        self._saved = self._load(path) if path and path.exists() else None

    @property
    def seconds(self) -> float:
        """Time spent on the job, with what earlier attempts spent up to their last save."""
        return self._earlier_seconds + _own_time() - self._started

    @property
    def devices(self) -> list[str]:
        return sorted({*self._earlier_devices, self._device_name()})

    def _load(self, path: Path) -> dict[str, np.ndarray] | None:
        try:
            state = Result(path)
            arrays = {name: np.array(state[name]) for name in state.names}
            intact = fingerprint(arrays) == state.info["checksum"]
        except DamagedFileError:
            intact = False
        if not intact:
            print(f"The saved state {path} is damaged, so this job starts over.", flush=True)
            return None
        if not state.info["made_from"].items() <= self._made_from.items():
            print("The saved state came from other inputs, so this job starts over.", flush=True)
            return None
        self._earlier_seconds, self._earlier_devices = state.info["seconds"], state.info["devices"]
        print(f"Resuming from the state saved after {self._earlier_seconds:.1f} s.", flush=True)
        return arrays

    def track(self, tensors: Mapping[str, Any], *, optional: bool = False) -> None:
        """Save these tensors from now on, and fill them in from an earlier attempt, if any.

        `optional` ones are records that a state from an earlier release may lack.
        """
        self._tracked |= tensors
        if self._saved is None or self.path is None:
            return
        for name, tensor in tensors.items():
            saved = self._saved.pop(name, None)
            if saved is None and optional:
                continue
            if saved is None or saved.shape != tensor.shape:
                self.path.unlink(missing_ok=True)
                raise UserError(
                    "The saved state came from other code and does not fit, so it was dropped. "
                    "Run the workflow again to start this job over."
                )
            tensor.copy_(tensor.new_tensor(saved))

    def save_if_due(self) -> None:
        """Call it wherever the tracked tensors agree with each other, such as between steps."""
        yield_control(TURN_SECONDS)
        due = self._save_requested or time.monotonic() - self._last_save >= self.every_seconds
        if not due or self.path is None:
            return
        self._save_requested = False
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tracked.items()}
        info = {"made_from": self._made_from, "seconds": self.seconds, "devices": self.devices}
        save_result(self.path, arrays, info | {"checksum": fingerprint(arrays)})
        self._last_save = time.monotonic()
        print(f"Saved the state after {self.seconds:.1f} s.", flush=True)
        if self._stop_signal:
            raise Stopped(
                f"Stopped by {self._stop_signal} (time limit, pre-emption or a cancel). "
                "The state was saved, and the next attempt carries on from it."
            )

    @contextmanager
    def handling_signals(self) -> Iterator[None]:
        """SIGUSR1 saves at the next chance and carries on. SIGTERM and SIGINT save and stop."""
        previous = {number: _set_handler(number, self._on_signal) for number in SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                _set_handler(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._save_requested = True
        if number != signal.SIGUSR1:
            self._stop_signal = signal.Signals(number).name
            if not self._tracked:
                raise Stopped(
                    f"Stopped by {self._stop_signal} (time limit, pre-emption or a cancel)."
                )
