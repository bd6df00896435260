"""Each planned job as Snakemake sees it: input paths, parameters and resources, in plain data."""

import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from oneshot_fl.plan.cluster import Cluster
from oneshot_fl.plan.groups import Siblings, Task, common_gpus, plan_groups, work_of
from oneshot_fl.plan.packs import Packing, packing_of
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plugins_to_load
from oneshot_fl.stages.cost import PROCESS_BYTES, Cost, estimate
from oneshot_fl.stages.job import Execution, Job
from oneshot_fl.stages.runner import TRAINING_MODULES
from oneshot_fl.training.machine import visible_gpus

TOGETHER = "train_clients"
"""The rule that runs several clients' jobs at once."""
GROUP = "run_group"
"""The rule that runs several short jobs one after another."""
TORCH_CHECKED = "torch_checked"
WHOLE_GPU = "whole_gpu"
"""The resource of a pack that fills a GPU. A machine has one for each of its GPUs."""
SPARE_MINUTES = 10
# Covers a slow node, and a skewed split's largest client. A job that still runs out resumes.
TIME_MARGIN = 3
SHORT_SECONDS = 120


@dataclass
class Submission:
    inputs: dict[str, list[str]]
    """By name, the markers of the unfinished jobs that it reads."""
    job: Any
    """A job in plain data, or a list of members, each with its `job` and `log`."""
    threads: int = 1
    seconds: float = 0
    memory_mb: float = 0
    gpu: int = 0
    gpus: list[str] = field(default_factory=list)
    fills_gpu: bool = False
    priority: int = 0
    function: str = "oneshot_fl.stages.runner:run_job"
    """It is called with `job` and the path of a log."""
    shared_imports: list[str] = field(default_factory=list)
    """What a short job needs, so that it can start as a fork of a process that has them."""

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
        return size | placement | {WHOLE_GPU: int(self.fills_gpu)}


Submissions = dict[str, dict[str, Submission]]
"""By rule and name."""


def resolve_device(device: str, cluster: Cluster | None) -> str:
    """Decided once, so that a job whose GPU fails cannot slip onto the CPU."""
    if device != "auto":
        return device
    return "cuda" if cluster or visible_gpus() else "cpu"


def _execution(job: Job, plan: Plan, cluster: Cluster | None, device: str) -> Execution:
    load, gpus, config = job.gpu_load, {}, plan.config
    if cluster and load:
        gpus = cluster.gpus_for(load, job.precision)
    return Execution(
        device if load else "cpu",
        gpus,
        save_every_seconds=config.save_every_seconds,
        plugin_sources=config.plugins if job.code.plugins else [],
        planned_code=None if config.keep_old_results else job.code.now(),
        expected=plan.freshness.expected.get(job),
        may_diverge=job in plan.tuning_jobs,
    )


def _submission(job: Job, cost: Cost, inputs: dict[str, list[str]], may_fork: bool) -> Submission:
    device, gpus = job.execution.device, [*job.execution.gpus]
    gpu = int(bool(gpus) or device == "cuda")
    megabytes = cost.memory_bytes / 1e6
    made = Submission(inputs, job.to_plain(), job.threads, cost.seconds, megabytes, gpu, gpus)
    if may_fork and job.threads == 1 and cost.seconds < SHORT_SECONDS:
        made.shared_imports = ["oneshot_fl.stages.runner", job.stage.module, *job.code.modules]
        made.shared_imports += TRAINING_MODULES * bool(job.gpu_load)
    return made


def _awaited(job: Job, finished: Set[Job]) -> dict[str, list[str]]:
    markers = {earlier.result: earlier.marker for earlier in job.after if earlier not in finished}
    if job in finished or not markers:
        return {}
    listed = {name: one if isinstance(one, list) else [one] for name, one in job.inputs.items()}
    return {name: [markers[p] for p in paths if p in markers] for name, paths in listed.items()}


def report_submissions(plan: Plan, jobs: list[Job], outdated: Set[Job]) -> Submissions:
    execution, submissions = Execution(plugin_sources=plugins_to_load(plan)), Submissions()
    for job in jobs:
        awaited = [
            file
            for earlier in job.after
            if (earlier in outdated if earlier.drawing else earlier not in plan.finished)
            for file in earlier.outputs
        ]
        sent, inputs = replace(job, execution=execution), {"files": awaited}
        made = _submission(sent, estimate(job, "cpu"), inputs, may_fork=True)
        submissions.setdefault(job.rule, {})[job.name] = made
    return submissions


def plan_submissions(
    plan: Plan,
    cluster: Cluster | None,
    device: str,
    scratch: Path,
    *,
    ungrouped: Collection[str] = (),
) -> Submissions:
    """`scratch` holds the files that only this invocation needs.

    `ungrouped` are rules or markers whose jobs must each keep their own rule.
    """
    pending, costs, of = plan.pending(), dict[object, Cost](), dict[Job, Submission]()
    for job in plan.jobs():
        sent = replace(job, execution=_execution(job, plan, cluster, device))
        if (work := work_of(job)) not in costs:
            costs[work] = estimate(job, sent.execution.device)
        of[job] = _submission(sent, costs[work], _awaited(job, plan.finished), may_fork=not cluster)
    steps, packs, together = [], dict[str, list[Job]](), dict[str, Submission]()
    for alike in _siblings(pending):
        is_named = any(job.rule in ungrouped or job.marker in ungrouped for job in alike)
        chosen = plan.config.clients_per_job or (1 if is_named else None)
        packing = packing_of(alike, costs[work_of(alike[0])], chosen, cluster)
        size = packing.per_job
        steps.append([alike[start : start + size] for start in range(0, len(alike), size)])
        for jobs in steps[-1] if packing.at_once > 1 else ():
            name = f"{jobs[0].name}-of{len(jobs)}"
            packs[name], together[name] = jobs, _together(jobs, packing, of, plan.root)
    will_run = [job for job in pending if not job.stage.local]
    submitted = [*map(of.__getitem__, will_run), *together.values()]
    if cluster and device == "cuda" and any(job.gpu_load for job in will_run):
        for each in submitted:
            each.inputs[TORCH_CHECKED] = [f"{scratch}/torch-checked"]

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
        markers |= {job.marker: f"{scratch}/packs/{name}.done" for job in jobs}
        of |= dict.fromkeys(jobs, together[name])
    groups = _groups(steps, of, plan, cluster, ungrouped) if cluster else []
    submissions[GROUP] = {}
    for tasks in groups:
        jobs = [job for task in tasks for job in task.jobs]
        name = f"{jobs[0].name}-and{len(jobs) - 1}"
        submissions[GROUP][name] = _sequence(tasks, of, plan.root)
        markers |= {job.marker: f"{scratch}/groups/{name}.done" for job in jobs}
    # Snakemake knows no member's marker, so later jobs wait for the whole pack or group.
    for each in (each for named in submissions.values() for each in named.values()):
        each.inputs = {
            key: [*dict.fromkeys(markers.get(path, path) for path in paths)]
            for key, paths in each.inputs.items()
        }
    return submissions


def _siblings(pending: list[Job]) -> list[list[Job]]:
    """Each list has the jobs that do the same work for different clients, or one other job."""
    siblings = defaultdict(list)
    for job in pending:
        siblings[work_of(job) if job.is_per_client else job].append(job)
    return list(siblings.values())


def _groups(
    steps: list[list[list[Job]]],
    of: dict[Job, Submission],
    plan: Plan,
    cluster: Cluster,
    ungrouped: Collection[str],
) -> list[list[Task]]:
    reported = {row.job for study in plan.studies.values() for row in study.rows}

    def stays_apart(job: Job) -> bool:
        named = job.rule in ungrouped or job.marker in ungrouped
        packed = isinstance(of[job].job, list)
        return named or job.stage.local or job in reported or (packed and TOGETHER in ungrouped)

    work = [
        Siblings(
            [Task(jobs, of[jobs[0]].seconds, of[jobs[0]].gpus) for jobs in tasks],
            may_group=not any(stays_apart(job) for jobs in tasks for job in jobs),
        )
        for tasks in steps
    ]
    minutes = min(cluster.group_minutes, (cluster.max_hours * 60 - SPARE_MINUTES) / TIME_MARGIN)
    return plan_groups(work, 60 * minutes)


def _member(job: Job, submission: Submission, root: Path) -> dict[str, Any]:
    return {"job": submission.job, "log": f"{root}/logs/{job.rule}/{job.name}.log"}


def _all_inputs(parts: Iterable[Submission], made_within: Set[str] = frozenset()) -> dict[str, Any]:
    inputs = defaultdict[str, dict[str, None]](dict)
    for key, paths in (item for each in parts for item in each.inputs.items()):
        for path in paths:
            if path not in made_within:
                inputs[key][path] = None
    return {key: list(paths) for key, paths in inputs.items()}


def _together(
    jobs: list[Job], packing: Packing, of: dict[Job, Submission], root: Path
) -> Submission:
    parts = [of[job] for job in jobs]
    one_process = parts[0].job["execution"]["device"] == "cuda"
    running = parts[: packing.at_once]
    shared_mb = (len(running) - 1) * PROCESS_BYTES / 1e6 if one_process else 0
    sharing = {"at_once": packing.at_once, "gpu_bytes": packing.gpu_bytes}
    return Submission(
        _all_inputs(parts),
        [_member(job, of[job], root) | sharing for job in jobs],
        threads=(max if one_process else sum)(each.threads for each in parts),
        seconds=sum(each.seconds for each in parts),  # if sharing the GPU gains nothing
        memory_mb=sum(each.memory_mb for each in running) - shared_mb,
        gpu=parts[0].gpu,
        gpus=parts[0].gpus,
        fills_gpu=packing.fills_gpu,
        function="oneshot_fl.stages.together:run_together",
        shared_imports=min(each.shared_imports for each in parts),
    )


def _sequence(tasks: list[Task], of: dict[Job, Submission], root: Path) -> Submission:
    """`of` gives a packed job's pack."""
    parts = [of[task.jobs[0]] for task in tasks]
    task_of = {job: number for number, task in enumerate(tasks) for job in task.jobs}
    members = []
    for number, (task, part) in enumerate(zip(tasks, parts, strict=True)):
        needs = {task_of[one] for job in task.jobs for one in job.after if one in task_of}
        own = part.job if isinstance(part.job, list) else [_member(task.jobs[0], part, root)]
        members += [member | {"task": number, "needs": sorted(needs)} for member in own]
    return Submission(
        _all_inputs(parts, {job.marker for job in task_of}),
        members,
        threads=max(each.threads for each in parts),
        seconds=sum(each.seconds for each in parts),
        memory_mb=max(each.memory_mb for each in parts),
        gpu=max(each.gpu for each in parts),
        gpus=common_gpus(tasks),
        priority=min(each.priority for each in parts),
        function="oneshot_fl.stages.sequence:run_sequence",
    )
