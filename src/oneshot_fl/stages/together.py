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
from oneshot_fl.store.resume import SIGNALS, Resume, yield_control
from oneshot_fl.training.machine import least_busy_gpu

Members = list[dict[str, Any]]
"""Each has a frozen `job` and a `log`, and the `at_once` and `gpu_bytes` of its `Packing`."""
_PAUSE_SECONDS, _PAUSES_PER_POLL = 0.0005, 500  # short, since the others wait through each


def run_together(members: Members, log: str) -> None:
    """Each member writes its own result and log, which Snakemake does not know and so keeps."""
    with logged(log):
        first = load(members[0]["job"])  # imported once, for them all
        print(*(f"Starting {member['log']}" for member in members), sep="\n", flush=True)
        if first.execution.device == "cuda":
            with nullcontext() if first.execution.gpus else least_busy_gpu("packs"):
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
    from oneshot_fl.training.devices import open_device, room_for
    from oneshot_fl.training.streams import run_on_streams

    first = Job.from_plain(members[0]["job"])
    device = open_device(first.execution.device, first.precision, first.execution.gpus)
    gc.freeze()  # once, since what a member holds when it is frozen would never be collected
    at_once, queue = min(members[0]["at_once"], len(members)), members
    if gpu_bytes := members[0]["gpu_bytes"]:
        at_once = min(at_once, room_for(gpu_bytes))
    if at_once < len(members):  # a large client that started last would end up alone on the GPU
        sizes = first.input("split")["train_counts"].sum(axis=1)
        queue = sorted(members, key=lambda member: -sizes[Job.from_plain(member["job"]).client])
        print(f"{at_once} of the {len(members)} run at a time, the largest first.", flush=True)
    tasks = [partial(_run_when_free, member, at_once) for member in queue]
    raised = run_on_streams(tasks, device, SIGNALS, at_once)
    errors = {member["log"]: error for member, error in zip(queue, raised, strict=True)}
    for log, error in errors.items():
        if isinstance(error, Exception):  # from before its own log began
            print(f"{log} did not start: {describe(error)}", flush=True)
    return [errors[member["log"]] is not None for member in members]


def _run_when_free(member: dict[str, Any], at_once: int) -> None:
    """`run_job` would wait for an earlier run's lock without letting the others take turns."""
    execution, log = member["job"]["execution"] | {"at_once": at_once}, member["log"]
    frozen = member["job"] | {"execution": execution}
    lock = Job.from_plain(frozen).folder.lock
    with Resume().handling_signals():
        yield_control()  # which heeds a stop
        if is_locked(lock):
            print(f"Another process is on {log}, from an earlier run. Waiting.", flush=True)
        while is_locked(lock):
            for _ in range(_PAUSES_PER_POLL):
                time.sleep(_PAUSE_SECONDS)
                yield_control()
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
