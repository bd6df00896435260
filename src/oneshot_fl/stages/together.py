"""Runs several clients' jobs at once: in one process on a GPU, and one process each on the CPU."""

import gc
import multiprocessing
import os
import signal
import time
from contextlib import nullcontext
from functools import partial
from types import FrameType
from typing import Any

from oneshot_fl.errors import UserError
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.runner import describe, load, logged, run_job
from oneshot_fl.store.locks import is_locked
from oneshot_fl.store.resume import SIGNALS, Resume
from oneshot_fl.training.machine import least_busy_gpu

Members = list[dict[str, Any]]
"""Each has a frozen `job` and a `log`."""
_PAUSE_SECONDS, _PAUSES_PER_POLL = 0.0005, 500  # short, since the others wait through each


def run_together(members: Members, log: str) -> None:
    """Each member writes its own result and log, which Snakemake does not know and so keeps."""
    with logged(log):
        first = load(members[0]["job"])  # imported once, for them all
        print(*(f"Starting {member['log']}" for member in members), sep="\n", flush=True)
        if first.execution.device == "cuda":
            with nullcontext() if first.execution.gpus else least_busy_gpu():
                failures = in_one_process(members)
        else:
            failures = _in_processes(members)
        if failed := [m["log"] for m, has in zip(members, failures, strict=True) if has]:
            raise UserError(
                f"{len(failed)} of {len(members)} clients did not finish; the others are kept. "
                f"See {', '.join(failed)}."
            )


def in_one_process(members: Members) -> list[bool]:
    """Whether each failed. They share one CUDA context, so they need no MPS."""
    from oneshot_fl.training.devices import open_device
    from oneshot_fl.training.streams import run_on_streams

    # With CUDA's default of 8 queues, a ninth stream waits behind another.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    first = Job.from_plain(members[0]["job"])
    device = open_device(first.execution.device, first.precision, first.execution.gpus)
    gc.freeze()  # once, since what a member holds when it is frozen would never be collected
    tasks = [partial(_run_when_free, member, len(members)) for member in members]
    errors = run_on_streams(tasks, device, SIGNALS)
    for member, error in zip(members, errors, strict=True):
        if isinstance(error, Exception):  # from before its own log began
            print(f"{member['log']} did not start: {describe(error)}", flush=True)
    return [error is not None for error in errors]


def _run_when_free(member: dict[str, Any], at_once: int) -> None:
    """`run_job` would wait for an earlier run's lock without letting the others take turns."""
    execution, log = member["job"]["execution"] | {"at_once": at_once}, member["log"]
    frozen = member["job"] | {"execution": execution}  # each one's time is that of them all
    lock, unstarted = Job.from_plain(frozen).folder.lock, Resume()
    with unstarted.handling_signals():
        unstarted.save_if_due()  # it has nothing to save, but passes the turn and heeds a stop
        if is_locked(lock):
            print(f"Another process is on {log}, from an earlier run. Waiting.", flush=True)
        while is_locked(lock):
            for _ in range(_PAUSES_PER_POLL):
                time.sleep(_PAUSE_SECONDS)
                unstarted.save_if_due()
    run_job(frozen, log)


def _in_processes(members: Members) -> list[bool]:
    fork = multiprocessing.get_context("fork")  # safe, as torch's threads start later
    processes = [fork.Process(target=run_job, args=(m["job"], m["log"])) for m in members]

    def forward(number: int, frame: FrameType | None) -> None:
        for process in processes:
            if process.pid and process.is_alive():
                os.kill(process.pid, number)

    for process in processes:
        process.start()
    for number in SIGNALS:
        signal.signal(number, forward)
    for process in processes:
        process.join()
    return [bool(process.exitcode) for process in processes]
