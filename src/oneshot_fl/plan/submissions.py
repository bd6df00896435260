"""Each planned job as Snakemake sees it: input paths, parameters and resources, in plain data."""

import math
import zlib
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oneshot_fl.config.plugins import job_code
from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.plan import Plan
from oneshot_fl.runtime.gpus import visible_gpus
from oneshot_fl.stages.cost import estimate
from oneshot_fl.stages.job import Job

TOGETHER = "train_clients"
"""The rule that runs several clients' jobs at once."""
TORCH_CHECKED = "torch_checked"
SPARE_MINUTES = 10
# Covers a slow node, and a skewed split's largest client. A job that still runs out resumes.
TIME_MARGIN = 3


@dataclass
class Submission:
    inputs: dict[str, Any]
    job: Any
    """A frozen job, or a list of those that run together."""
    threads: int = 1
    seconds: float = 0
    memory_mb: float = 0
    gpu: int = 0
    gpus: list[str] = field(default_factory=list)
    forced: bool = False
    priority: int = 0

    def resources(self, name: str, attempt: int, cluster: Cluster | None) -> dict[str, Any]:
        """A retry gets twice the time and half as much memory again."""
        minutes = (SPARE_MINUTES + TIME_MARGIN * self.seconds / 60) * 2 ** (attempt - 1)
        memory_mb = self.memory_mb * 1.5 ** (attempt - 1)
        placement = {}
        if cluster:
            minutes = min(minutes, cluster.max_hours * 60)
            memory_mb = min(memory_mb, cluster.max_memory_gb * 1000)
            placement = cluster.placement(self.gpus, zlib.crc32(name.encode()) + attempt)
        size = {"runtime": math.ceil(minutes), "mem_mb": math.ceil(memory_mb), "gpu": self.gpu}
        return size | placement


def resolve_device(device: str, cluster: Cluster | None) -> str:
    """Decided once, so that a job whose GPU fails cannot slip onto the CPU."""
    if device != "auto":
        return device
    return "cuda" if cluster or visible_gpus() else "cpu"


Submissions = dict[str, dict[str, Submission]]
"""By rule and name."""


def _submission(job: Job, plan: Plan, cluster: Cluster | None, device: str) -> Submission:
    load, gpus = job.gpu_load, {}
    device = device if load else "cpu"
    if cluster and load:
        precision = job.settings["precision"] if job.stage.follows_precision else "fp32"
        gpus = cluster.gpus_for(load, precision)
    frozen = job.frozen() | {
        "code": None if plan.config.keep_old_results else job_code(job.modules, job.plugins),
        "plugin_sources": plan.config.plugins if job.plugins else [],
        "device": device,
        "gpus": gpus,
        "save_every_seconds": plan.config.save_every_seconds,
    }
    cost, gpu = estimate(job, device), int(bool(gpus) or device == "cuda")
    megabytes = cost.memory_bytes / 1e6
    return Submission(dict(job.inputs), frozen, job.threads, cost.seconds, megabytes, gpu, [*gpus])


def plan_submissions(
    plan: Plan, cluster: Cluster | None, device: str, scratch: Path, forced: Set[Job] = frozenset()
) -> Submissions:
    """`scratch` holds the files that only this invocation needs."""
    pending = plan.pending()
    of = {job: _submission(job, plan, cluster, device) for job in plan.jobs()}
    for job, submission in of.items():
        submission.forced = job in forced
        if job.finished and not submission.forced:
            # Otherwise remaking a deleted input for one job would re-run all that used it.
            gone = {earlier.result for earlier in job.after if not earlier.finished}
            submission.inputs = {
                name: paths
                for name, paths in job.inputs.items()
                if gone.isdisjoint(paths if isinstance(paths, list) else [paths])
            }
    together = _together(pending, of, plan, scratch) if plan.config.clients_per_job > 1 else {}
    will_run = [job for job in (*pending, *forced) if not job.stage.local]
    submitted = [*map(of.__getitem__, will_run), *together.values()]
    if cluster and submitted:
        cluster.check_memory(max(each.memory_mb for each in submitted))
    if cluster and device == "cuda" and any(job.gpu_load for job in will_run):
        for each in submitted:
            each.inputs[TORCH_CHECKED] = f"{scratch}/torch-checked"

    # Training starts longest first, a federation at a time. The short jobs around it go before
    # any, as they unblock it or turn it into results.
    training = [*((job.name, of[job]) for job in of if job.stage.long), *together.items()]
    submissions: Submissions = {TOGETHER: together}
    for job, submission in of.items():
        submission.priority = len(training) + 1
        submissions.setdefault(job.rule, {})[job.name] = submission
    for rank, (_, each) in enumerate(sorted(training, key=lambda p: (p[1].seconds, p[0])), 1):
        each.priority = rank
    return submissions


def _together(
    pending: list[Job], of: dict[Job, Submission], plan: Plan, scratch: Path
) -> dict[str, Submission]:
    """Run clients that do the same work at once, and make later jobs wait for that instead."""
    siblings = defaultdict(list)
    for job in (job for job in pending if "client" in job.settings):
        siblings[job.rule, job.folder.path.parent, job.settings.get("stage")].append(job)
    size, together, markers = plan.config.clients_per_job, {}, dict[str, str]()
    for jobs in siblings.values():
        for members in (jobs[start : start + size] for start in range(0, len(jobs), size)):
            name = f"{members[0].name}-of{len(members)}"
            together[name] = _joined({job: of[job] for job in members}, plan.root)
            markers |= {job.result: f"{scratch}/packs/{name}.done" for job in members}
    for each in (*of.values(), *together.values()):
        for key, paths in each.inputs.items():
            if isinstance(paths, list):
                each.inputs[key] = list(dict.fromkeys(markers.get(path, path) for path in paths))
    return together


def _joined(of: dict[Job, Submission], root: Path) -> Submission:
    members = list(of.values())
    inputs = dict(members[0].inputs)
    for key, paths in inputs.items():
        if isinstance(paths, list):
            inputs[key] = [*dict.fromkeys(path for each in members for path in each.inputs[key])]
    return Submission(
        inputs,
        [{"job": of[job].job, "log": f"{root}/logs/{job.rule}/{job.name}.log"} for job in of],
        threads=sum(each.threads for each in members),
        seconds=sum(each.seconds for each in members),  # if sharing the GPU gains nothing
        memory_mb=sum(each.memory_mb for each in members),
        gpu=members[0].gpu,
        gpus=members[0].gpus,
    )
