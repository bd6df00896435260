"""Progress and lists of names, as people read them in a terminal or in a log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import Progress

LOG_EVERY_SECONDS = 10.0
_inside = ContextVar("inside a progress display", default=False)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that adds finished work: a bar in a terminal, rare plain lines in a log."""
    if _inside.get():  # the outer one speaks for both
        yield lambda amount: None
        return
    outside = _inside.set(True)
    try:
        with _shown(description, total) as advance:
            yield advance
    finally:
        _inside.reset(outside)


@contextmanager
def _shown(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if console.is_interactive:
        with Progress(console=console, transient=True) as bar:
            task = bar.add_task(description, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, last_line = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line >= LOG_EVERY_SECONDS:
            last_line = time.monotonic()
            note(f"{description}: {done / total:.0%}" if total else f"{description}: {done:,}")

    yield advance


def note(text: str) -> None:
    Console(stderr=True).out(text, highlight=False)


def some_of(names: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    shown = separator.join(names[:limit])
    return shown if len(names) <= limit else f"{shown}{separator}and {len(names) - limit:,} more"
