"""Where each job stands, read from its folder."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from oneshot_fl.config.identity import Job
from oneshot_fl.runtime.locks import is_locked

State = Literal["done", "running", "failed", "waiting"]
_KILLED = (
    "Killed without warning: out of memory, a lost node, or SIGKILL. "
    "The next attempt resumes from the last saved state, if there is one."
)


def state_of(job: Job) -> State:
    folder = job.folder
    if folder.result.exists() or folder.spare.exists():
        return "done"
    if not folder.attempt.exists():
        return "waiting"
    return "running" if is_locked(folder.lock) else "failed"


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


def failures(jobs: Iterable[Job]) -> list[Failure]:
    logs = defaultdict(list)
    for job in jobs:
        if state_of(job) == "failed" and (attempt := job.folder.last_attempt()):
            where = f" (Slurm job {attempt['slurm_job']} on {attempt['host']})"
            cause = attempt.get("error", _KILLED)
            logs[job.rule, cause].append(attempt["log"] + where * bool(attempt["slurm_job"]))
    return [Failure(rule, cause, paths) for (rule, cause), paths in logs.items()]
