"""Runs several jobs at once on one GPU, as separate processes."""

import multiprocessing
import os
import signal
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Any

from oneshot_fl.errors import UserError
from oneshot_fl.runtime.gpus import least_busy_gpu
from oneshot_fl.runtime.resume import SIGNALS
from oneshot_fl.stages.runner import load, logged, run_job
from oneshot_fl.storage.files import write_text


def run_together(members: list[dict[str, Any]], marker: str, log: str) -> None:
    """Each member writes its own result and log, which Snakemake does not know and so keeps."""
    fork = multiprocessing.get_context("fork")  # safe, as CUDA and torch's threads start later
    processes = [fork.Process(target=run_job, args=(m["job"], m["log"])) for m in members]

    def forward(number: int, frame: FrameType | None) -> None:
        for process in processes:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    with logged(log), ExitStack() as stack:
        first = load(members[0]["job"])  # imported once, for them all
        if first.device == "cuda" and not first.gpus:
            stack.enter_context(least_busy_gpu())
        for process, member in zip(processes, members, strict=True):
            process.start()
            print(f"Started {member['log']}", flush=True)
        for number in SIGNALS:
            signal.signal(number, forward)
        for process in processes:
            process.join()
        if failed := [m["log"] for p, m in zip(processes, members, strict=True) if p.exitcode]:
            raise UserError(
                f"{len(failed)} of {len(members)} clients did not finish; the others are kept. "
                f"See {', '.join(failed)}."
            )
        write_text(Path(marker), "")
