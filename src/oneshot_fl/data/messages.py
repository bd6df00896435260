"""Progress and lists of names, as people read them in a terminal or in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

import rich.progress
from rich.console import Console

LOG_EVERY_SECONDS = 10.0
_inside = ContextVar("inside a progress display", default=False)


class Progress:
    """Progress in a log, as rare plain lines such as `epoch 3/20: loss 0.4, 0:05:10 left`."""

    def __init__(self, what: str, total: int | None, *, stderr: bool = False) -> None:
        self.what, self.total, self.done = what, total, 0
        self._stderr = stderr
        self._last_line = time.monotonic()
        self._done_then: int | None = None  # a resumed job does not start from 0

    def advance(self, amount: int) -> None:
        self.update(self.done + amount)

    def update(self, done: int, status: str = "") -> None:
        """The first and the last `status`, such as a loss, are logged however soon they come."""
        self.done, seconds = done, time.monotonic() - self._last_line
        is_an_end = self._done_then is None or done == self.total
        if seconds < LOG_EVERY_SECONDS and not (status and is_an_end):
            return
        details = [status] if status else []
        if self.total and self._done_then is not None and self._done_then < done < self.total:
            left = seconds / (done - self._done_then) * (self.total - done)
            details.append(f"{timedelta(seconds=round(left))} left")
        count = f"{done}/{self.total}" if self.total else done
        line = f"{self.what} {count}: {', '.join(details)}".removesuffix(": ")
        print(line, file=sys.stderr if self._stderr else sys.stdout, flush=True)
        self._last_line, self._done_then = time.monotonic(), done


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds finished work: to a bar in a terminal, and else to `Progress`."""
    if _inside.get():  # the outer one speaks for both
        yield lambda amount: None
        return
    outside, console = _inside.set(True), Console(stderr=True)
    try:
        if console.is_interactive:
            with rich.progress.Progress(console=console, transient=True) as bar:
                task = bar.add_task(description, total=total)
                yield lambda amount: bar.advance(task, amount)
        else:
            yield Progress(f"{description}:", total, stderr=True).advance
    finally:
        _inside.reset(outside)


def note(text: str) -> None:
    Console(stderr=True).out(text, highlight=False)


def some_of(names: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    shown = separator.join(names[:limit])
    return shown if len(names) <= limit else f"{shown}{separator}and {len(names) - limit:,} more"
