"""Progress and lists of names, as people read them in a terminal or in a log."""

import sys
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from datetime import timedelta
from typing import Self, TypeVar

import rich.progress
from rich.console import Console

LOG_EVERY_SECONDS = 10.0
Item = TypeVar("Item")
_outermost = ContextVar["Progress | None"]("the progress that is shown", default=None)


class Progress:
    """Shows how far some work is, in rare lines such as `epoch 3/20: loss 0.4, 0:05:10 left`.

    In a `with` block it silences those inside it and, on a terminal, is a bar instead.
    """

    def __init__(self, what: str, total: int | None = None) -> None:
        self.what, self.total, self.done = what, total, 0
        self._bar: rich.progress.Progress | None = None
        self._last_line = time.monotonic()
        self._done_then: int | None = None  # a resumed job does not start from 0

    def __enter__(self) -> Self:
        self._entered = ExitStack()
        if not _outermost.get():
            self._entered.callback(_outermost.reset, _outermost.set(self))
            if (console := Console(stderr=True)).is_interactive:
                bar = rich.progress.Progress(console=console, transient=True)
                self._task = bar.add_task(self.what, total=self.total)
                self._bar = self._entered.enter_context(bar)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    def advance(self, amount: int = 1) -> None:
        self.update(self.done + amount)

    def update(self, done: int, status: str = "") -> None:
        self.done = done
        if self._bar:
            self._bar.update(self._task, completed=done)
        elif _outermost.get() in (None, self):
            self._log(status)

    def _log(self, status: str) -> None:
        """The first and the last `status`, such as a loss, are logged however soon they come."""
        done, seconds = self.done, time.monotonic() - self._last_line
        is_an_end = self._done_then is None or done == self.total
        if seconds < LOG_EVERY_SECONDS and not (status and is_an_end):
            return
        details = [status] if status else []
        if self.total and self._done_then is not None and self._done_then < done < self.total:
            left = seconds / (done - self._done_then) * (self.total - done)
            details.append(f"{timedelta(seconds=round(left))} left")
        count = f"{done}/{self.total}" if self.total else done
        line = f"{self.what} {count}: {', '.join(details)}".removesuffix(": ")
        print(line, file=sys.stderr, flush=True)
        self._last_line, self._done_then = time.monotonic(), done


def track(items: Collection[Item], what: str) -> Iterator[Item]:
    """The items, with the progress of a loop over them."""
    with Progress(what, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()


def note(text: str) -> None:
    Console(stderr=True).out(text, highlight=False)


def some_of(names: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    shown = separator.join(names[:limit])
    return shown if len(names) <= limit else f"{shown}{separator}and {len(names) - limit:,} more"
