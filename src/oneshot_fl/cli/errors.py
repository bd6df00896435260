"""Mistakes that users can fix, and requests to stop, end a command in a few lines."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from oneshot_fl.errors import UserError


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")


def exit_stopped(number: int, advice: str = "") -> NoReturn:
    """End with one line, and with the shell's code for this signal."""
    cause = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
    print(f"Stopped by {cause}. {advice}".strip(), file=sys.stderr)
    sys.exit(128 + number)


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack as Ctrl-C does, so temporary files are removed."""
    received: list[int] = []

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
                    handlers.callback(signal.signal, number, signal.signal(number, interrupt))
            yield
    except BaseException:  # a library may turn the interrupt into an error of its own
        if not received:
            raise
        exit_stopped(received[0])
