"""What the doctor asks and finds, and its checks that need no torch."""

import math
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel
from rich.filesize import decimal

from oneshot_fl.cluster import slurm
from oneshot_fl.models.sizes import FORWARD_AND_BACK
from oneshot_fl.plan.cluster import Profile
from oneshot_fl.plan.groups import work_of
from oneshot_fl.plan.packs import packing_of
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.speeds import Measurement
from oneshot_fl.stages.cost import GPU_FLOPS, Workload, estimate
from oneshot_fl.stages.job import Job


class Finding(NamedTuple):
    level: Literal["ok", "note", "warning", "fault"]
    """A fault would stop the run or spoil its numbers. A warning may cost time."""
    topic: str
    text: str


Findings = Iterator[Finding]


class Trial(BaseModel):
    """The training on which a GPU times the choices that change no result."""

    settings: dict[str, Any]
    clients: int
    at_once: int
    """The most that the run would train at once."""
    gpu_bytes: float
    """Of each client."""
    is_limited: bool
    """Whether the run would start no more than fit in the GPU."""
    steps: int


class NodeRequest(BaseModel):
    held_lock: Path
    """Held by the doctor, in the results folder."""
    files: list[Path] = []
    """The user's own, which jobs read."""
    build_for: dict[str, float] = {}
    """GPUs, with their compute capability, that the torch build must have code for."""
    train_on: Literal["cpu", "cuda"] | None = None
    expected: dict[str, float] = {}
    """The GPU that was asked of Slurm."""
    precisions: list[str] = []
    """Those that the run would use here."""
    trial: Trial | None = None


class Report(BaseModel):
    findings: list[Finding] = []
    speeds: Measurement | None = None
    is_whole: bool = False


def report_path(request: Path) -> Path:
    return request.with_suffix(".report")


def log_path(request: Path) -> Path:
    return request.with_suffix(".log")


def trial_of(plan: Plan, profile: Profile | None) -> Trial | None:
    """The costliest kind of client that trains a built-in image model on the usual loss."""
    siblings: dict[object, list[Job]] = {}
    for job in plan.jobs():
        if job.is_per_client and job.stage.long:
            siblings.setdefault(work_of(job), []).append(job)
    cluster, chosen = profile.cluster if profile else None, plan.config.clients_per_job
    seconds, trials = Counter[str](), dict[str, Trial]()
    for jobs in siblings.values():
        load, cost, run = Workload(jobs[0]), estimate(jobs[0], "cuda"), jobs[0].settings
        if not cost.is_graphed or load.features:
            continue
        shape = {key: getattr(load.shape, key) for key in ("model", "stem", "width", "image_size")}
        keys = "batch_size", "optimizer", "momentum", "precision"
        settings = shape | {"norm": run.model.norm} | {k: getattr(run.training, k) for k in keys}
        flops = 2 * FORWARD_AND_BACK * load.size.multiply_adds * run.training.batch_size
        packing = packing_of(jobs, cost, chosen, cluster)
        seconds[repr(settings)] += round(len(jobs) * cost.seconds)
        trials[repr(settings)] = Trial(
            settings=settings,
            clients=len(jobs),
            at_once=min(packing.at_once, len(jobs)),
            gpu_bytes=cost.gpu_bytes,
            is_limited=bool(packing.gpu_bytes),
            steps=min(200, max(4, int(GPU_FLOPS / flops))),  # a second's worth, at most
        )
    return trials[max(seconds, key=seconds.__getitem__)] if trials else None


def check_folder(plan: Plan, on_cluster: bool) -> Findings:
    root = plan.root.absolute()
    if on_cluster and (unsafe := set(str(plan.root)) & set("'\"`$\\")):
        fix = "Choose a `results_dir` without quotes, $ or backslashes."
        yield Finding("fault", "folder", f"{root} contains {min(unsafe)}. {fix}")
    needed = round(sum(estimate(job, "cpu").disk_bytes for job in plan.pending()))
    free = shutil.disk_usage(root).free
    sizes = f"The plan stores about {decimal(needed)}, and {root} has {decimal(free)} free"
    if needed <= free:
        yield Finding("ok", "disk", f"{sizes}. A quota may allow less.")
    else:
        fix = "Set another `results_dir`, or run a part, as `plan --budget HOURS` chooses one."
        yield Finding("fault", "disk", f"{sizes}. {fix}")


def check_fetched(plan: Plan) -> Findings:
    """This uses no network, so it cannot say whether a download would work."""
    local = [job for job in plan.pending() if job.stage.local and not job.source]
    names = [
        " ".join(
            job.settings[key] for key in ("dataset", "model", "weights") if key in job.settings
        )
        for job in local
    ]
    if not local:
        yield Finding("ok", "data and weights", "All are at hand, so no node needs a network.")
        return
    rules = " ".join(dict.fromkeys(job.rule for job in local))
    yield Finding(
        "warning",
        "data and weights",
        f"Not fetched yet: {', '.join(dict.fromkeys(names))}. A run fetches them where you start "
        "it, which needs a network. To fetch them now, give your config to "
        f"`oneshot-fl run --cores 2 --until {rules}`. Or name copies on disk in the config.",
    )


def own_files(plan: Plan) -> list[Path]:
    """Those that a compute node must be able to read."""
    sources = [job.source["path"] for job in plan.jobs() if job.source and not job.stage.local]
    plugins = [name for name in plan.config.plugins if name.endswith(".py")]
    return [Path(name).expanduser().absolute() for name in dict.fromkeys([*sources, *plugins])]


def _hours(limit: str) -> float:
    """Of a limit as sinfo writes it: `[[days-]hours:]minutes:seconds`, or `infinite`."""
    if not re.fullmatch(r"[\d:-]+", limit):
        return math.inf
    numbers = reversed(re.split("[:-]", limit))
    return sum(int(n) * unit for n, unit in zip(numbers, (1 / 3600, 1 / 60, 1, 24), strict=False))


def check_partitions(profile: Profile) -> Findings:
    """Raises `SlurmError` if Slurm does not answer."""
    cluster = profile.cluster
    listing = slurm.ask(
        "sinfo", "--noheader", "--all", "--exact", "--format=%P %a %l %m"
    ).splitlines()
    rows = [line.split() for line in listing if line.strip()]
    default = next((name.rstrip("*") for name, *_ in rows if name.endswith("*")), "")
    places = (
        cluster.placement(gpus, 0) for gpus in ([], *([gpu] for gpu in cluster.gpus_in_use()))
    )
    named = ",".join(place["slurm_partition"] or default for place in places)
    for name in filter(None, dict.fromkeys(named.split(","))):
        topic, own = f"partition {name}", [row for row in rows if row[0].rstrip("*") == name]
        if not own:
            known = ", ".join(dict.fromkeys(row[0].rstrip("*") for row in rows))
            fix = f"In cluster.yaml, name one of: {known}."
            yield Finding("fault", topic, f"Slurm has no such partition. {fix}")
            continue
        _, state, limit, _ = own[0]
        gigabytes = max(int(row[3].rstrip("+")) for row in own) / 1000
        problems = [f"It is {state}, so jobs will wait or be refused."] * (state != "up")
        if (hours := _hours(limit)) < cluster.max_hours:
            problems.append(f"Its time limit is {limit}. Set `max_hours: {hours:.4g}`.")
        if gigabytes < cluster.max_memory_gb:
            fix = f"Set `max_memory_gb: {math.floor(gigabytes)}`."
            problems.append(f"Its largest node has {gigabytes:g} GB. {fix}")
        fine = "It is up, and allows `max_hours` and `max_memory_gb`."
        yield Finding("warning" if problems else "ok", topic, " ".join(problems) or fine)
    age = re.search(r"MinJobAge\s*=\s*(\d+)", slurm.ask("scontrol", "show", "config"))
    if age and 0 < int(age[1]) < 2 * slurm.LONGEST_PAUSE:
        yield Finding(
            "warning",
            "Slurm",
            f"It forgets a job {age[1]} seconds after its end, which a run may then miss. If your "
            "cluster keeps accounts, set `slurm-status-command: sacct` in the profile.",
        )
