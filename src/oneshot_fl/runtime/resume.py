"""Lets any long job be stopped and carried on.

A job keeps all that it changes in tensors, updates them in place, and hands them to `track`,
which fills them from an earlier attempt. It then calls `save_if_due` wherever they are consistent.
"""

import signal
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.storage.results import Result, save_result

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


class Stopped(UserError):
    """The job was told to stop, and saved its state first."""


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum


class Resume:
    """With no path it saves nothing, which suits a call from Python."""

    def __init__(self, path: Path | None = None, every_seconds: float = float("inf")) -> None:
        self.path, self.every_seconds = path, every_seconds
        self._tracked: dict[str, Any] = {}
        self._started = self._last_save = time.monotonic()
        self._earlier_seconds = 0.0
        self._save_requested = False
        self._stop_signal: str | None = None
        self._saved = self._load(path) if path and path.exists() else None

    @property
    def seconds(self) -> float:
        """Time spent on the job, with what earlier attempts spent up to their last save."""
        return self._earlier_seconds + time.monotonic() - self._started

    def _load(self, path: Path) -> dict[str, np.ndarray] | None:
        try:
            state = Result(path)
            arrays = {name: np.array(state[name]) for name in state.names}
            intact = _checksum(arrays) == state.info["checksum"]
        except DamagedFileError:
            intact = False
        if not intact:
            print(f"The saved state {path} is damaged, so this job starts over.", flush=True)
            return None
        self._earlier_seconds = state.info["seconds"]
        print(f"Resuming from the state saved after {self._earlier_seconds:.1f} s.", flush=True)
        return arrays

    def track(self, tensors: Mapping[str, Any]) -> None:
        self._tracked |= tensors
        if self._saved is None or self.path is None:
            return
        for name, tensor in tensors.items():
            saved = self._saved.pop(name, None)
            if saved is None or saved.shape != tensor.shape:
                self.path.unlink(missing_ok=True)
                raise UserError(
                    "The saved state came from other code and does not fit, so it was dropped. "
                    "Run the workflow again to start this job over."
                )
            tensor.copy_(tensor.new_tensor(saved))

    def save_if_due(self) -> None:
        due = self._save_requested or time.monotonic() - self._last_save >= self.every_seconds
        if not due or self.path is None:
            return
        self._save_requested = False
        arrays = {name: tensor.cpu().numpy() for name, tensor in self._tracked.items()}
        save_result(self.path, arrays, {"checksum": _checksum(arrays), "seconds": self.seconds})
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
        previous = {number: signal.signal(number, self._on_signal) for number in SIGNALS}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._save_requested = True
        if number != signal.SIGUSR1:
            self._stop_signal = signal.Signals(number).name
            if not self._tracked:
                raise Stopped(
                    f"Stopped by {self._stop_signal} (time limit, pre-emption or a cancel)."
                )
