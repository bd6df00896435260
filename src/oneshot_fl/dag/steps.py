"""Each planned job as Snakemake sees it: input paths, parameters and resources, in plain data."""

import math
import zlib
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oneshot_fl.config.identity import Job
from oneshot_fl.config.plugins import job_code
from oneshot_fl.dag.cluster import Cluster
from oneshot_fl.dag.cost import estimate, gpu_load, trains
from oneshot_fl.dag.plan import Plan
from oneshot_fl.runtime.gpus import visible_gpus

LOCAL_RULES = ("download_dataset", "fetch_weights", "fetch_backbone")
CLIENT_RULES = ("train_client", "train_stage", "summarize_features", "summarize_client")
LONG_RULES = (
    "train_client",
    "train_stage",
    "train_clients",
    "train_global_model",
    "combine_models",
    "train_probes",
)
SPARE_MINUTES = 10
# Covers a slow node, and a skewed split's largest client. A job that still runs out resumes.
TIME_MARGIN = 3


@dataclass
class Step:
    inputs: dict[str, Any]
    task: Any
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


def log_path(root: Path, rule: str, name: str) -> str:
    return f"{root}/logs/{rule}/{name}.log"


def _paths(value: Job | list[Job]) -> str | list[str]:
    return [job.result for job in value] if isinstance(value, list) else value.result


def _step(job: Job, plan: Plan, cluster: Cluster | None, device: str) -> Step:
    device = device if trains(job) else "cpu"
    gpus = {}
    if cluster and (load := gpu_load(job)):
        precision = "fp32" if job.rule == "train_aggregator" else job.settings["precision"]
        gpus = cluster.gpus_for(load, precision)
    inputs = {name: _paths(value) for name, value in job.inputs.items()}
    task = {
        "folder": str(job.folder.path),
        "settings": job.settings,
        "inputs": inputs,
        "modules": job.modules,
        "code": None if plan.config.keep_old_results else job_code(job.modules, job.plugins),
        "plugins": job.plugins,
        "plugin_sources": plan.config.plugins if job.plugins else [],
        "source": job.source,
        "device": device,
        "gpus": gpus,
        "threads": job.threads,
        "save_every_seconds": plan.config.save_every_seconds,
    }
    cost, gpu = estimate(job, device), int(bool(gpus) or device == "cuda")
    return Step(
        dict(inputs), task, job.threads, cost.seconds, cost.memory_bytes / 1e6, gpu, [*gpus]
    )


def plan_steps(
    plan: Plan, cluster: Cluster | None, device: str, scratch: Path, forced: Set[Job] = frozenset()
) -> dict[str, dict[str, Step]]:
    """Steps by rule and name. `scratch` holds the files that only this invocation needs."""
    steps: dict[str, dict[str, Step]] = {"train_clients": {}}
    jobs, pending = plan.jobs(), plan.pending()
    for job in jobs:
        step = steps.setdefault(job.rule, {})[job.name] = _step(job, plan, cluster, device)
        step.forced = job in forced
        if job.finished and not step.forced:
            # Otherwise remaking a deleted input for one job would re-run all that used it.
            step.inputs = {
                name: _paths(value)
                for name, value in job.inputs.items()
                if all(j.finished for j in (value if isinstance(value, list) else [value]))
            }
    if plan.config.clients_per_job > 1:
        _pack_clients(pending, steps, plan, scratch)
    will_run = [job for job in (*pending, *forced) if job.rule not in LOCAL_RULES]
    submitted = [*(steps[j.rule][j.name] for j in will_run), *steps["train_clients"].values()]
    if cluster and submitted:
        cluster.check_memory(max(step.memory_mb for step in submitted))
    if cluster and device == "cuda" and any(map(trains, will_run)):
        for step in submitted:
            step.inputs["torch_checked"] = f"{scratch}/torch-checked"
    _prioritise(steps)
    return steps


def _prioritise(steps: dict[str, dict[str, Step]]) -> None:
    """Training starts longest first, a federation at a time.

    The short jobs around it go before any, as they unblock it or turn it into results.
    """
    training = [(name, step) for rule in LONG_RULES for name, step in steps.get(rule, {}).items()]
    for step in (step for named in steps.values() for step in named.values()):
        step.priority = len(training) + 1
    for rank, (_, step) in enumerate(sorted(training, key=lambda p: (p[1].seconds, p[0])), 1):
        step.priority = rank


def _pack_clients(
    pending: list[Job], steps: dict[str, dict[str, Step]], plan: Plan, scratch: Path
) -> None:
    """Run clients that do the same work in packs, and make later jobs wait for those instead."""
    siblings = defaultdict(list)
    for job in pending:
        if job.rule in CLIENT_RULES:
            siblings[job.rule, job.folder.path.parent, job.settings.get("stage")].append(job)
    size = plan.config.clients_per_job
    packed: dict[str, str] = {}
    for jobs in siblings.values():
        for pack in (jobs[start : start + size] for start in range(0, len(jobs), size)):
            name = pack[0].name
            steps["train_clients"][name] = _pack(pack, steps, plan.root)
            packed |= {job.result: f"{scratch}/packs/{name}.done" for job in pack}
    for step in (step for named in steps.values() for step in named.values()):
        for key, paths in step.inputs.items():
            if isinstance(paths, list):
                step.inputs[key] = list(dict.fromkeys(packed.get(path, path) for path in paths))


def _pack(jobs: list[Job], steps: dict[str, dict[str, Step]], root: Path) -> Step:
    members = [steps[job.rule][job.name] for job in jobs]
    inputs = dict(members[0].inputs)
    for key, paths in inputs.items():
        if isinstance(paths, list):
            inputs[key] = [*dict.fromkeys(path for step in members for path in step.inputs[key])]
    tasks = [
        {
            "function": f"{job.modules[0]}:{job.rule}",
            "task": step.task,
            "log": log_path(root, job.rule, job.name),
        }
        for job, step in zip(jobs, members, strict=True)
    ]
    return Step(
        inputs,
        tasks,
        threads=sum(step.threads for step in members),
        seconds=sum(step.seconds for step in members),  # if sharing the GPU gains nothing
        memory_mb=sum(step.memory_mb for step in members),
        gpu=members[0].gpu,
        gpus=members[0].gpus,
    )
