"""Runs a job once: under a lock, into its log, resuming where an earlier attempt stopped."""

import gc
import os
import resource
import socket
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from oneshot_fl.config.plugin_imports import noting_imports, unnamed_modules
from oneshot_fl.config.plugins import load_plugins
from oneshot_fl.errors import DamagedResultError, UserError
from oneshot_fl.stages.divergence import run_stage
from oneshot_fl.stages.job import Job
from oneshot_fl.store.job_folder import RESULT, JobFolder
from oneshot_fl.store.locks import try_lock
from oneshot_fl.store.results import Result, fingerprint, save_result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training import machine
from oneshot_fl.training.machine import least_busy_gpu

TRAINING_MODULES = ["oneshot_fl.stages.federation", "oneshot_fl.training.client"]
"""With torch. Jobs that fork from a process that has imported them start at once."""


def describe(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    return f"{type(error).__name__}: {error}".splitlines()[0]


@contextmanager
def marking_damage() -> Iterator[None]:
    """So that the next run recomputes the job behind a damaged file."""
    try:
        yield
    except DamagedResultError as error:
        if (folder := JobFolder(error.path.parent)).result.exists():
            folder.mark("damaged")
        raise


@contextmanager
def logged(log: str) -> Iterator[None]:
    """Send all output to the log. A failure also leaves its cause on the console, and exits."""
    Path(log).parent.mkdir(parents=True, exist_ok=True)
    console = os.dup(2)
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    try:
        with marking_damage():
            yield
    except Exception as error:
        os.write(console, f"\nError: {describe(error)}\nLog: {log}\n\n".encode(errors="replace"))
        with suppress(OSError):  # the disk may be full
            details = f"Error: {error}" if isinstance(error, UserError) else traceback.format_exc()
            print(details, flush=True)
        sys.exit(1)
    finally:
        os.close(console)  # one process may run a thousand clients


def load(frozen: dict[str, Any]) -> Job:
    """Rebuild a job, and import what it runs."""
    job = Job.from_plain(frozen)
    for module in job.code.modules:
        import_module(module)
    if job.execution.plugin_sources:
        load_plugins(job.execution.plugin_sources)
    for module in TRAINING_MODULES * bool(job.gpu_load):  # which needs its method to be known
        import_module(module)
    return job


def run_job(frozen: dict[str, Any], log: str) -> None:
    with logged(log):
        job = load(frozen)
        if job.drawing:
            job.stage.run(job, Resume())
            return
        folder = job.folder
        if job.execution.at_once == 1:  # it would keep the memory of others in this process
            gc.freeze()  # or each collection, and the exit, walks all that importing torch made
        if not (lock := try_lock(folder.lock)):
            print("Another process is on this job, from an earlier run. Waiting.", flush=True)
            lock = try_lock(folder.lock, wait=True)
        with lock or nullcontext():
            bring_up_to_date(job, log)


def bring_up_to_date(job: Job, log: str) -> None:
    folder = job.folder
    folder.commit()
    if _is_current(job):
        print("An earlier attempt finished this job, from the same inputs.", flush=True)
        folder.publish()
        folder.state.unlink(missing_ok=True)
    else:
        _attempt(job, log)
    if job.execution.expected not in (None, Result(folder.result).info["fingerprint"]):
        raise UserError(
            f"{folder.result} was remade, and differs from what later results were made from. "
            "Run the workflow again, which brings those up to date."
        )
    folder.attempt.unlink(missing_ok=True)


def _is_current(job: Job) -> bool:
    folder = job.folder
    if folder.is_marked("forced") or folder.is_marked("damaged") or not (stored := folder.stored()):
        return False
    if job.was_prepared_otherwise(stored, keeps_old=not job.execution.planned_code):
        return False
    return stored.info["made_from"] == job.made_from() and (
        not job.execution.planned_code or job.ran_this_code()
    )


def _attempt(job: Job, log: str) -> None:
    folder = job.folder
    record = {"host": socket.gethostname(), "slurm_job": os.environ.get("SLURM_JOB_ID"), "log": log}
    folder.remove_leftovers()
    folder.note_attempt(record)
    try:
        compute(job)
    except Exception as error:
        with suppress(UserError):
            folder.note_attempt(record | {"error": describe(error)})
        raise


def compute(job: Job) -> None:
    code, folder = job.code.now(), job.folder
    if job.execution.planned_code not in (None, code):
        raise UserError(
            "The code of this job was edited after the run began. Undo the edit, or start the "
            "run again; `keep_old_results: true` keeps what has finished."
        )
    machine.keep_freed_memory()
    made_from, loaded = job.made_from(), unnamed_modules(job.code.plugins)
    origin = made_from | ({"plug-ins": job.indirect_code} if job.indirect_code else {})
    resume = Resume(
        folder.state, job.execution.save_every_seconds, origin, lambda: _device_name(job)
    )
    assigned = job.execution.device != "cuda" or job.execution.gpus
    with nullcontext() if assigned else least_busy_gpu(), resume.handling_signals():
        with noting_imports() if job.code.plugins else nullcontext():
            product = run_stage(job, resume)
        job.check_source_unchanged()
        provenance = {
            "settings": job.settings,
            "versions": machine.versions(),
            "device": _device_name(job),
            "threads": job.threads,
            "clients_at_once": job.execution.at_once,
            "code": code,
            "job_seconds": resume.seconds,
        } | {key: job.source[key] for key in job.source.keys() & {"preparation"}}
        seconds = resume.seconds + product.info.get("seconds", 0)  # a job adds its inputs' time
        info = product.info | {"seconds": seconds, "provenance": provenance}
        info |= {"made_from": made_from, "fingerprint": fingerprint(product.arrays)}
        if "devices" in info:
            info["devices"] = sorted(set(info["devices"]) or resume.devices)
        if job.indirect_code:
            files = unnamed_modules(job.code.plugins) | loaded
            job.record_code(job.path(folder.plugin_record.name), files)
        save_result(job.path(RESULT), product.arrays, info)
        folder.commit()
    # Snakemake's benchmark file misses a job that forked from the shared process.
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1.024e-3
    print(f"Finished in {resume.seconds:.1f} s. Peak memory: {megabytes:.0f} MB.", flush=True)


def _device_name(job: Job) -> str:
    if job.execution.device == "cpu":
        return machine.cpu_name()
    from oneshot_fl.training.devices import gpu_name

    return gpu_name()
