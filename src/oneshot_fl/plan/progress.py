"""Where each job stands, read from its folder."""

import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from oneshot_fl.config.identity import digest
from oneshot_fl.plan.freshness import Freshness
from oneshot_fl.stages.job import Job
from oneshot_fl.store.locks import is_locked

State = Literal["done", "running", "failed", "waiting"]
_KILLED = (
    "Killed without warning: out of memory, a lost node, or SIGKILL. "
    "The next attempt resumes from the last saved state, if there is one."
)
_NEVER_STARTED = "It stopped before its work began. See its log, and Snakemake's own messages."


@cache
def _slurm_states() -> dict[str, str]:
    command = ["squeue", "--me", "--all", "--noheader", "--states=all", "--format=%i %T"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
        return dict(line.split() for line in listing.stdout.splitlines())
    return {}


def _slurm_state(attempt: dict[str, Any]) -> str | None:
    return attempt["slurm_job"] and _slurm_states().get(attempt["slurm_job"])


def state_of(job: Job, planned: Freshness) -> State:
    folder = job.folder
    if job not in planned.outdated and (folder.result.exists() or folder.spare.exists()):
        return "done"
    if not (attempt := folder.last_attempt()):
        return "waiting"
    # Locks do not reach across nodes on every file system, so Slurm's word comes first.
    in_slurm = _slurm_state(attempt)
    if in_slurm == "PENDING":
        return "waiting"
    alive = in_slurm in ("RUNNING", "SUSPENDED") and "error" not in attempt
    return "running" if alive or is_locked(folder.lock) else "failed"


def note_failure(job: Job, planned: Freshness, log: str) -> None:
    """For a job that Snakemake saw fail, unless it finished or left a record of its own."""
    stored = job.folder.stored()
    was_remade = stored and digest(stored.info) != planned.headers.get(job)
    if not (was_remade or job.folder.last_attempt()):
        job.folder.note_attempt({"slurm_job": None, "log": log, "error": _NEVER_STARTED})


@dataclass(frozen=True)
class Failure:
    """The jobs of one rule that failed for one cause."""

    rule: str
    cause: str
    logs: list[str]

    def __str__(self) -> str:
        count = f"{len(self.logs)} {self.rule} job{'s' * (len(self.logs) > 1)}"
        lines = [f"{count} failed. {self.cause}", *(f"  log: {log}" for log in self.logs[:5])]
        return "\n".join(lines + [f"  and {len(self.logs) - 5} more"] * (len(self.logs) > 5))


def failures(jobs: Iterable[Job], planned: Freshness) -> list[Failure]:
    logs = defaultdict(list)
    for job in jobs:
        if state_of(job, planned) == "failed" and (attempt := job.folder.last_attempt()):
            where = f" (Slurm job {attempt['slurm_job']} on {attempt.get('host')}"
            where += f", {state})" if (state := _slurm_state(attempt)) else ")"
            cause = attempt.get("error", _KILLED)
            logs[job.rule, cause].append(attempt["log"] + where * bool(attempt["slurm_job"]))
    return [Failure(rule, cause, paths) for (rule, cause), paths in logs.items()]
