"""Runs a group of short jobs one after another, each in a process and a log of its own."""

import multiprocessing
import os
import signal
from contextlib import suppress
from importlib import import_module
from itertools import groupby
from types import FrameType
from typing import Any

from oneshot_fl.errors import UserError
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.runner import logged, run_job
from oneshot_fl.stages.together import run_together
from oneshot_fl.store.resume import SIGNALS

Member = dict[str, Any]
"""A frozen `job`, its `log`, the number of its `task`, and the tasks that it `needs`."""


class _Tasks:
    """Starts each task's process, and passes signals on to it."""

    def __init__(self) -> None:
        self.stopped_by: str | None = None
        self._process: multiprocessing.process.BaseProcess | None = None
        self._handlers = {number: signal.signal(number, self._on_signal) for number in SIGNALS}

    def run(self, members: list[Member], log: str) -> int:
        """Return the exit code."""
        fork = multiprocessing.get_context("fork")  # safe, as CUDA and torch's threads start later
        self._process = fork.Process(target=self._run, args=(members, log))
        self._process.start()
        self._process.join()
        return self._process.exitcode or 0

    def _run(self, members: list[Member], log: str) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if len(members) > 1:
            run_together(members, log)
        else:
            run_job(members[0]["job"], members[0]["log"])

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number != signal.SIGUSR1:
            self.stopped_by = signal.Signals(number).name
        if self._process and self._process.pid and self._process.exitcode is None:
            with suppress(ProcessLookupError):
                os.kill(self._process.pid, number)


def run_sequence(members: list[Member], log: str) -> None:
    """A member that fails holds up only those that need it. A retry redoes no finished one."""
    with logged(log):
        if any(member["job"]["execution"]["gpus"] for member in members):
            import_module("oneshot_fl.stages.federation")  # with torch, once for them all
        tasks, unfinished, failed = _Tasks(), set[int](), list[str]()
        for number, found in groupby(members, lambda member: member["task"]):
            task = list(found)
            logs = ", ".join(member["log"] for member in task)
            if tasks.stopped_by or not unfinished.isdisjoint(task[0]["needs"]):
                unfinished.add(number)
                continue
            print(f"Started {logs}", flush=True)
            if code := tasks.run(task, log):
                unfinished.add(number)
                failed.append(logs)
                if code < 0:
                    _note_kill(task, signal.Signals(-code).name)
        if unfinished:
            stop = f"Stopped by {tasks.stopped_by}. " if tasks.stopped_by else ""
            left = sum(member["task"] in unfinished for member in members)
            raise UserError(
                f"{stop}{left} of this group's {len(members)} jobs did not finish; the others are "
                f"kept.{''.join(f' See {logs}.' for logs in failed)}"
            )


def _note_kill(members: list[Member], name: str) -> None:
    """Slurm still shows the group as running, so `status` would say the same of its member."""
    for member in members:
        folder = Job.from_plain(member["job"]).folder
        if attempt := folder.last_attempt():
            hint = ", as when memory runs out" * (name == "SIGKILL")
            folder.note_attempt({"error": f"Killed by {name}{hint}."} | attempt)
