"""Each planned job as Snakemake sees it: input paths, parameters and resources, in plain data."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.groups import Siblings, Turn, common_gpus, plan_groups
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.cost import PROCESS_BYTES, estimate
from oneshot_fl.stages.job import Job
from oneshot_fl.training.machine import visible_gpus

TOGETHER = "train_clients"
"""The rule that runs several clients' jobs at once."""
GROUP = "run_group"
"""The rule that runs several short jobs one after another."""
TORCH_CHECKED = "torch_checked"
SPARE_MINUTES = 10
# Covers a slow node, and a skewed split's largest client. A job that still runs out resumes.
TIME_MARGIN = 3


@dataclass
class Submission:
    inputs: dict[str, Any]
    job: Any
    """A frozen job, or a list of members, each with its `job` and `log`."""
    threads: int = 1
    seconds: float = 0
    memory_mb: float = 0
    gpu: int = 0
    gpus: list[str] = field(default_factory=list)
    pending: bool = True
    """If not, the times of its inputs do not count."""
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


Submissions = dict[str, dict[str, Submission]]
"""By rule and name."""


def time_warnings(
    submissions: Submissions, jobs: Iterable[tuple[str, str]], cluster: Cluster, retries: int
) -> list[str]:
    """If any of these jobs, by rule and name, is expected to outlast all its attempts."""
    hours = [
        (submissions[rule][name].seconds / 3600, rule) for rule, name in jobs if rule in submissions
    ]
    if not (late := [each for each in hours if each[0] > cluster.max_hours * (retries + 1)]):
        return []
    longest, rule = max(late)
    return [
        f"Warning: {len(late)} of the jobs may run out of time. The longest, of {rule}, is "
        f"estimated at {longest:,.1f} hours, and gets {retries + 1} × {cluster.max_hours:g}. Pass "
        f"`--retries {math.ceil(longest / cluster.max_hours) - 1}` or more, or raise `max_hours` "
        "in cluster.yaml. A job that runs out resumes when you start the run again."
    ]


def resolve_device(device: str, cluster: Cluster | None) -> str:
    """Decided once, so that a job whose GPU fails cannot slip onto the CPU."""
    if device != "auto":
        return device
    return "cuda" if cluster or visible_gpus() else "cpu"


def _submission(job: Job, plan: Plan, cluster: Cluster | None, device: str) -> Submission:
    load, gpus = job.gpu_load, {}
    device = device if load else "cpu"
    if cluster and load:
        precision = job.settings["precision"] if job.stage.follows_precision else "fp32"
        gpus = cluster.gpus_for(load, precision)
    frozen = job.frozen() | {
        "code": None if plan.config.keep_old_results else job.code_now(),
        "plugin_sources": plan.config.plugins if job.plugins else [],
        "device": device,
        "gpus": gpus,
        "save_every_seconds": plan.config.save_every_seconds,
    }
    cost, gpu = estimate(job, device), int(bool(gpus) or device == "cuda")
    megabytes = cost.memory_bytes / 1e6
    return Submission(dict(job.inputs), frozen, job.threads, cost.seconds, megabytes, gpu, [*gpus])


def plan_submissions(
    plan: Plan,
    cluster: Cluster | None,
    device: str,
    scratch: Path,
    *,
    ungrouped: Collection[str] = (),
) -> Submissions:
    """`scratch` holds the files that only this invocation needs.

    `ungrouped` are rules or result paths whose jobs must each keep their own rule.
    """
    pending = plan.pending()
    of = {job: _submission(job, plan, cluster, device) for job in plan.jobs()}
    for job, submission in of.items():
        submission.pending = not job.finished
        if job.finished:
            # Otherwise remaking a deleted input for one job would re-run all that used it.
            gone = {earlier.result for earlier in job.after if not earlier.finished}
            submission.inputs = {
                name: paths
                for name, paths in job.inputs.items()
                if gone.isdisjoint(paths if isinstance(paths, list) else [paths])
            }
    steps = _steps(pending, plan.config.clients_per_job)
    packs = {
        f"{jobs[0].name}-of{len(jobs)}": jobs
        for turns in steps
        for jobs in turns
        if plan.config.clients_per_job > 1 and "client" in jobs[0].settings
    }
    together = {name: _together(jobs, of, plan.root) for name, jobs in packs.items()}
    will_run = [job for job in pending if not job.stage.local]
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

    markers: dict[str, str] = {}
    for name, jobs in packs.items():
        markers |= {job.result: f"{scratch}/packs/{name}.done" for job in jobs}
        of |= dict.fromkeys(jobs, together[name])
    groups = _groups(steps, of, plan, cluster, ungrouped) if cluster else []
    submissions[GROUP] = {}
    for turns in groups:
        jobs = [job for turn in turns for job in turn.jobs]
        name = f"{jobs[0].name}-and{len(jobs) - 1}"
        submissions[GROUP][name] = _in_turn(turns, of, plan.root)
        markers |= {job.result: f"{scratch}/groups/{name}.done" for job in jobs}
    # Snakemake knows no member's result, so later jobs wait for the whole pack or group.
    for each in (each for named in submissions.values() for each in named.values()):
        each.inputs = {
            key: [*dict.fromkeys(markers.get(path, path) for path in paths)]
            if isinstance(paths, list)
            else markers.get(paths, paths)
            for key, paths in each.inputs.items()
        }
    return submissions


def _steps(pending: list[Job], at_once: int) -> list[list[list[Job]]]:
    """Each step lists the jobs that do the same work for different clients, `at_once` to a list."""
    siblings = defaultdict(list)
    for job in pending:
        work = job.rule, job.folder.path.parent, job.settings.get("stage")
        siblings[work if "client" in job.settings else job].append(job)
    return [
        [jobs[start : start + at_once] for start in range(0, len(jobs), at_once)]
        for jobs in siblings.values()
    ]


def _groups(
    steps: list[list[list[Job]]],
    of: dict[Job, Submission],
    plan: Plan,
    cluster: Cluster,
    ungrouped: Collection[str],
) -> list[list[Turn]]:
    reported = {row.job for study in plan.studies.values() for row in study.rows}

    def stays_apart(job: Job) -> bool:
        named = job.rule in ungrouped or job.result in ungrouped
        packed = isinstance(of[job].job, list)
        return named or job.stage.local or job in reported or (packed and TOGETHER in ungrouped)

    work = [
        Siblings(
            [Turn(jobs, of[jobs[0]].seconds, of[jobs[0]].gpus) for jobs in turns],
            may_group=not any(stays_apart(job) for jobs in turns for job in jobs),
        )
        for turns in steps
    ]
    minutes = min(cluster.group_minutes, (cluster.max_hours * 60 - SPARE_MINUTES) / TIME_MARGIN)
    return plan_groups(work, 60 * minutes)


def _member(job: Job, submission: Submission, root: Path) -> dict[str, Any]:
    return {"job": submission.job, "log": f"{root}/logs/{job.rule}/{job.name}.log"}


def _all_inputs(parts: Iterable[Submission], made_within: Set[str] = frozenset()) -> dict[str, Any]:
    inputs = defaultdict[str, dict[str, None]](dict)
    for key, paths in (item for each in parts for item in each.inputs.items()):
        for path in paths if isinstance(paths, list) else [paths]:
            if path not in made_within:
                inputs[key][path] = None
    return {key: list(paths) for key, paths in inputs.items()}


def _together(jobs: list[Job], of: dict[Job, Submission], root: Path) -> Submission:
    parts = [of[job] for job in jobs]
    one_process = parts[0].job["device"] == "cuda"
    shared_mb = (len(parts) - 1) * PROCESS_BYTES / 1e6 if one_process else 0
    return Submission(
        _all_inputs(parts),
        [_member(job, of[job], root) for job in jobs],
        threads=(max if one_process else sum)(each.threads for each in parts),
        seconds=sum(each.seconds for each in parts),  # if sharing the GPU gains nothing
        memory_mb=sum(each.memory_mb for each in parts) - shared_mb,
        gpu=parts[0].gpu,
        gpus=parts[0].gpus,
    )


def _in_turn(turns: list[Turn], of: dict[Job, Submission], root: Path) -> Submission:
    """`of` gives a packed job's pack."""
    parts = [of[turn.jobs[0]] for turn in turns]
    turn_of = {job: number for number, turn in enumerate(turns) for job in turn.jobs}
    members = []
    for number, (turn, part) in enumerate(zip(turns, parts, strict=True)):
        needs = {turn_of[one] for job in turn.jobs for one in job.after if one in turn_of}
        own = part.job if isinstance(part.job, list) else [_member(turn.jobs[0], part, root)]
        members += [member | {"turn": number, "needs": sorted(needs)} for member in own]
    return Submission(
        _all_inputs(parts, {job.result for job in turn_of}),
        members,
        threads=max(each.threads for each in parts),
        seconds=sum(each.seconds for each in parts),
        memory_mb=max(each.memory_mb for each in parts),
        gpu=max(each.gpu for each in parts),
        gpus=common_gpus(turns),
        priority=min(each.priority for each in parts),
    )
