"""The first process of a Slurm job: it runs a command, and passes Slurm's signals on.

With `proctrack/cgroup`, Slurm signals only the process that it started, and not its children. The
script that must save its state is a child of Snakemake, which passes nothing on.
"""

import signal
import subprocess
import sys
from contextlib import suppress
from types import FrameType

import psutil


def run(command: str) -> int:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # children inherit this, or it would kill them
    job = subprocess.Popen(command, shell=True)
    stopping: set[psutil.Process] = set()

    def pass_on(number: int, frame: FrameType | None) -> None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.send_signal(number)
                if number == signal.SIGTERM:
                    stopping.add(process)

    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, pass_on)
    code = job.wait()
    # Slurm kills what is left once this process ends, and a script may still be saving.
    psutil.wait_procs(list(stopping))
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(run(sys.argv[1]))
