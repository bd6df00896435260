"""Calls Slurm's commands, and says what their refusals mean."""

import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from oneshot_fl.errors import UserError

LONGEST_PAUSE = 60
"""Seconds between a run's looks at the queue, at most."""
FAILED = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "OUT_OF_MEMORY", "TIMEOUT"}
LOST = re.compile(r"NODE_FAIL|PREEMPTED|requeued.held|MaxRequeue")
"""Slurm will not run such a job again, as it shows one that it has requeued as PENDING."""

Verdict = Literal["wait", "full", "unknown", "skip", "stop"]
"""From mildest to worst: a refusal passes by itself, passes when queued jobs end, is in a cluster's
own words, holds for this job alone, or holds for the whole run."""

# The first match counts. Slurm names a limit on one line, and says "job submit limit" for any.
_MEANINGS: list[tuple[str, Verdict, str]] = [
    (
        r"(Max|Grp)Submit",
        "full",
        "If your jobs fill the queue, lower `jobs` in the profile's config.yaml. If none is "
        "queued, set `account` in cluster.yaml to one that may submit; `sshare -U` lists yours.",
    ),
    (
        r"MaxJobCount|temporarily un|try again"
        r"|Unable to contact slurm|Socket timed out|Zero Bytes|connection (failure|refused)"
        r"|standby mode|submissions disabled|inactive or drain|maintenance|nodes are busy",
        "wait",
        "`sinfo` shows whether the cluster is back.",
    ),
    (
        r"Invalid account",
        "stop",
        "Set `account` in cluster.yaml to one that may use the partition; `sshare -U` lists yours.",
    ),
    (
        r"Invalid partition|No partition specified|not permitted to use this partition",
        "stop",
        "Name partitions that you may use in cluster.yaml; `sinfo -s` lists them.",
    ),
    (
        r"Invalid (feature|generic resource|Trackable)",
        "stop",
        "Correct `gpus`, `select_by` and `gres` in cluster.yaml; `sinfo -o '%P %G %f'` shows the "
        "names.",
    ),
    (r"command not found|sbatch: not found", "stop", "Use a login node, or load Slurm's module."),
    (r"Invalid qos", "stop", "Set `slurm-qos` in the profile's config.yaml to one that you have."),
    (
        r"Grp(?!\w*Run)\w*Minutes|GrpWall",
        "stop",
        "The account's hours are used up. Ask for more, or set another `account` in cluster.yaml.",
    ),
    (
        r"time limit is invalid|MaxWall|PartitionTimeLimit",
        "skip",
        "Lower `max_hours` in cluster.yaml to your limit; `sinfo -o '%P %l'` shows a partition's.",
    ),
    (
        r"Memory specification|MaxMem\w*Per(Job|Node|Limit)",
        "skip",
        "Lower `max_memory_gb` in cluster.yaml to your limit; `sinfo -o '%P %m'` shows a node's.",
    ),
    (
        r"node configuration is not available|More processors|CPU count|PartitionConfig",
        "skip",
        "No node there has these GPUs, cores and memory. Compare `gpus` and `max_memory_gb` in "
        "cluster.yaml, `threads` and `clients_per_job` with `sinfo -o '%P %G %c %m'`.",
    ),
]


@dataclass(frozen=True)
class Refusal:
    cause: str
    """In Slurm's words."""
    verdict: Verdict
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


def read_refusal(text: str) -> Refusal:
    """`text` is what `sbatch` printed, or the reason that `squeue` gives for a pending job."""
    lines = (re.sub(r"^sbatch: (error: )?", "", line).strip(" .") for line in text.splitlines())
    cause = "; ".join(filter(None, lines)) or "no reason given"
    for pattern, verdict, fix in _MEANINGS:
        if re.search(pattern, cause, re.IGNORECASE):
            return Refusal(cause, verdict, fix)
    return Refusal(cause, "unknown", "Check cluster.yaml against your cluster's rules for jobs.")


class SlurmError(UserError):
    """A command of Slurm's failed. `text` is what it printed."""

    def __init__(self, text: str) -> None:
        self.refusal = read_refusal(text)
        super().__init__(str(self.refusal))


def ask(*command: str, stdin: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", timeout=180
        )
    except FileNotFoundError:
        raise SlurmError(f"`{command[0]}`: command not found") from None
    except subprocess.TimeoutExpired:
        raise SlurmError("Unable to contact Slurm within three minutes") from None
    if done.returncode:
        raise SlurmError(done.stderr)
    return done.stdout


def gres_options(resources: Mapping[str, Any]) -> list[str]:
    """The options of `sbatch` for a job's GPUs and its other generic resources."""
    gres = re.findall(r"[^,\s]+", str(resources.get("gres") or ""))
    count, model, options = resources.get("gpu"), resources.get("gpu_model"), []
    if count and not any(each.split(":")[0] == "gpu" for each in gres):
        if model:
            gres.insert(0, f"gpu:{model}:{count}")
        else:
            options.append(f"--gpus={count}")
    # Of several --gres, `sbatch` keeps only the last.
    return options + [f"--gres={','.join(gres)}"] * bool(gres)


def job_number(answer: str) -> str:
    """From what `sbatch --parsable` printed, to which a cluster may add lines of its own."""
    line = r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)? *$"
    if not (numbers := re.findall(line, answer, re.MULTILINE)):
        # No SlurmError: the job may be queued, so it must not be offered again.
        raise UserError(f"`sbatch` gave no job number, but: {answer.strip()}")
    return str(numbers[-1])


def own_jobs() -> dict[str, str]:
    """The user's jobs by number, each with its state and reason, as in `PENDING Priority`.

    Those in hidden partitions are among them, and those that ended in the last few minutes.
    """
    listing = ask("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%A %T %r")
    lines = (line.strip().partition(" ") for line in listing.splitlines())
    return {number: state for number, _, state in lines if number}


def has_ended(state: str) -> bool:
    return state.partition(" ")[0] in {*FAILED, "COMPLETED", "NODE_FAIL", "PREEMPTED"}


def state_of_unlisted(number: str, *, with_accounts: bool) -> str:
    """Of a job that `squeue` leaves out. It has ended only if the controller has forgotten it."""
    try:
        ask("scontrol", "show", "job", number)
    except SlurmError as error:
        if "Invalid job id" in error.refusal.cause:
            with suppress(SlurmError):
                recorded = ("sacct", "-X", "--noheader", "--parsable2", "--format=State", "-j")
                if with_accounts and has_ended(state := ask(*recorded, number).strip()):
                    return state
            return "FAILED or forgotten"  # if it had finished, its retry only says so
    return "UNLISTED"


def cancel(*numbers_or_filters: str) -> None:
    if numbers_or_filters:
        with suppress(SlurmError):  # they end by themselves at their time limit
            ask("scancel", *numbers_or_filters)
