"""Lets the short jobs on one machine share one start of Python and torch.

A server imports what jobs need, and forks a process for each. Snakemake still starts every job on
its own: its script hands the work over, passes signals on, and waits. The script imports only this
module, so it must stay light.
"""

import gc
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Client, Connection
from pkgutil import resolve_name
from typing import Any

ADDRESS = "ONESHOT_FL_FORK_SERVER"
_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
# Libraries read these once, on import. Snakemake sets the same for a job of one thread.
_ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "MKL", "NUMEXPR")}


@contextmanager
def serving() -> Iterator[None]:
    """Run a server for the jobs that this process starts. It ends when this process does."""
    with tempfile.TemporaryDirectory() as private:
        with socket.socket(socket.AF_UNIX) as listener:
            address = f"/proc/{os.getpid()}/fd/{os.open(private, os.O_DIRECTORY)}/socket"  # short
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                env=os.environ | _ONE_THREAD,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # or Ctrl-C would reach a job twice
            )
        os.environ[ADDRESS] = address
        with server:
            yield
        del os.environ[ADDRESS]


def call(function: str, *arguments: Any, shared_imports: Sequence[str]) -> None:
    """Call `module:function`: in a fork of the server if there are imports to share, or here."""
    try:
        connection = Client(os.environ[ADDRESS]) if shared_imports else None
    except (KeyError, OSError):  # on a cluster's node, or the workflow was killed
        connection = None
    if not connection:
        return resolve_name(function)(*arguments)
    worker = None
    try:
        connection.send((shared_imports, function, arguments))
        worker = connection.recv()
        for number in _SIGNALS:
            signal.signal(number, lambda number, _: os.kill(worker, number))
        sys.exit(connection.recv())
    except (EOFError, OSError, KeyboardInterrupt):  # it was killed, or stopped before it began
        if worker:
            with suppress(ProcessLookupError):
                os.killpg(worker, signal.SIGKILL)  # the processes that it started
        sys.exit(1)


def _die_with(script: Connection) -> None:
    script.poll(None)
    os.killpg(0, signal.SIGKILL)


def _work(listener: socket.socket, script: Connection, function: str, arguments: Any) -> None:
    listener.close()
    os.setpgrp()
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed()  # or all jobs would draw alike where a plug-in sets no seed
    threading.Thread(target=_die_with, args=[script], daemon=True).start()
    code: object = 1
    try:
        script.send(os.getpid())
        resolve_name(function)(*arguments)
        code = 0
    except SystemExit as stop:
        code = stop.code
    finally:
        sys.stdout.flush()
        with suppress(OSError):
            script.send(code)


def _serve(listener: socket.socket) -> None:
    fork = multiprocessing.get_context("fork")  # safe, as CUDA and torch's threads start later
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with Connection(listener.accept()[0].detach()) as script, suppress(EOFError, OSError):
            imports, function, arguments = script.recv()
            with suppress(Exception):  # the job meets the same error, and logs it
                for module in imports:
                    import_module(module)
            gc.freeze()  # or each job's collector would walk, and so copy, all that was imported
            fork.Process(target=_work, args=(listener, script, function, arguments)).start()
    listener.close()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
