"""Runs the checks, here and on a profile's nodes, and prints what they find."""

import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

from rich.console import Console

from oneshot_fl.cluster import checks, slurm
from oneshot_fl.cluster.checks import (
    Finding,
    Findings,
    NodeRequest,
    Report,
    log_path,
    report_path,
)
from oneshot_fl.config.code import PACKAGE
from oneshot_fl.config.root import Config
from oneshot_fl.data.messages import Progress
from oneshot_fl.errors import UserError
from oneshot_fl.plan.cluster import Profile
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.speeds import Measurement, speeds_file, store_speeds
from oneshot_fl.store.files import write_text
from oneshot_fl.store.locks import try_lock
from oneshot_fl.training.machine import visible_gpus

HERE = "This machine"
POLL_SECONDS = 5.0
JOB_MINUTES, JOB_MEMORY_MB = 20, 8000
_FLAGS = {"slurm_account": "account", "slurm_partition": "partition", "constraint": "constraint"}
_PROFILE_FLAGS = {"slurm-qos": "qos", "slurm-reservation": "reservation"}
_STYLES = {"ok": "green", "note": "", "warning": "yellow", "fault": "bold red"}


def examine(config: Config, profile: Profile | None, wait_minutes: float) -> int:
    """Returns the number of faults."""
    plan = Plan(config.model_copy(update={"if_hub_unreachable": "stop"}))  # so it asks no Hub
    try:
        (logs := plan.root.absolute() / "logs" / "doctor").mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))
        lock = try_lock(folder / "held.lock")
    except OSError as error:
        raise UserError(
            f"Cannot write and lock a file in {plan.root}: {error.strerror}. "
            "Set `results_dir` to a folder on another file system."
        ) from None
    doctor = _Doctor(plan, profile, folder)
    with lock or nullcontext():
        doctor.check_here()
        if profile:
            doctor.check_cluster(profile, wait_minutes)
    return doctor.conclude()


def _command(request: Path) -> list[str]:
    """It runs this copy of the package, as a run's jobs do."""
    own = [str(PACKAGE.parent)] * (PACKAGE.parent.name == "src")
    paths = os.pathsep.join(filter(None, [*own, os.environ.get("PYTHONPATH")]))
    module = "oneshot_fl.cluster.node_checks"
    return ["env", f"PYTHONPATH={paths}", sys.executable, "-m", module, str(request)]


def run_here(request: Path) -> None:
    with log_path(request).open("wb") as log:
        subprocess.run(_command(request), stdout=log, stderr=log, check=False)


def submit(profile: Profile, gpu: str | None, command: list[str], log: Path) -> str:
    """Asks for the node as a run's job would, and returns the job's number."""
    cluster = profile.cluster
    place = cluster.placement([gpu] if gpu else [], 0)
    flags = {flag: place.get(key) for key, flag in _FLAGS.items()}
    flags |= {flag: profile.flags.get(key) for key, flag in _PROFILE_FLAGS.items()}
    flags |= {
        "time": math.ceil(min(JOB_MINUTES, cluster.max_hours * 60)),
        "mem": math.floor(min(JOB_MEMORY_MB, cluster.max_memory_gb * 1000)),
        "job-name": "oneshot-fl-doctor",
        "output": str(log).replace("%", "%%"),
        "export": "ALL",
        "wrap": shlex.join(command),
    }
    words = [f"--{flag}={value}" for flag, value in flags.items() if value]
    words += slurm.gres_options(place | {"gpu": int(bool(gpu))})
    one_task = ("--nodes=1", "--ntasks=1")
    return slurm.job_number(slurm.ask("sbatch", "--parsable", "--no-requeue", *one_task, *words))


def watch(numbers: list[str], seconds: float) -> Iterator[dict[str, str]]:
    """Until all have ended or time is up, the state and reason of each job still in the queue."""
    deadline, queued = time.monotonic() + seconds, dict.fromkeys(numbers, "not listed by squeue")
    while True:
        with suppress(slurm.SlurmError):  # a busy controller does not mean that the jobs have ended
            listed = slurm.own_jobs()
            queued = {n: listed[n] for n in numbers if not slurm.has_ended(listed.get(n, "FAILED"))}
        yield queued
        if not queued or time.monotonic() >= deadline:
            return
        time.sleep(POLL_SECONDS)


def _report(request: Path) -> Report:
    path = report_path(request)
    return Report.model_validate_json(path.read_bytes()) if path.exists() else Report()


class _Doctor:
    def __init__(self, plan: Plan, profile: Profile | None, folder: Path) -> None:
        self.plan, self.profile, self.folder = plan, profile, folder
        self.console = Console(markup=False, highlight=False, emoji=False)
        self.counts = Counter[str]()
        self.speeds: dict[str, Measurement] = {}
        self.trial = checks.trial_of(plan, profile)
        self.uses = {(job.gpu_load, job.precision) for job in plan.jobs() if job.gpu_load}
        """Each kind of GPU with each precision that the plan's jobs want of it."""

    def show(self, title: str, findings: Iterable[Finding]) -> None:
        self.console.print(title, style="bold")
        for level, topic, text in findings:
            self.counts[level] += 1
            self.console.print(f"  {level:<8}", style=_STYLES[level], end="")
            self.console.print(f"{topic}: {text}", soft_wrap=True)

    def ask(self, name: str, **wanted: object) -> Path:
        shared = {"held_lock": self.folder / "held.lock", "files": checks.own_files(self.plan)}
        request = NodeRequest.model_validate(shared | wanted)
        write_text(path := self.folder / f"{name}.json", request.model_dump_json())
        return path

    def answers(self, request: Path, gpu: str | None) -> Findings:
        report, log = _report(request), log_path(request)
        yield from report.findings
        if gpu and report.speeds and any(report.speeds.images_per_second.values()):
            self.speeds[gpu] = report.speeds
        if report.is_whole:
            return
        if not log.exists():
            yield Finding(
                "fault",
                "folder",
                f"The job left no log in {self.folder}, so its node does not share that folder, "
                "or the job was cancelled. Set `results_dir` to a folder on a shared disk.",
            )
            return
        last = ["no message", *log.read_text(errors="replace").strip().splitlines()][-1]
        fix = f"See {log}. The code and its Python environment must be on a disk that it shares."
        fix = f"See {log}." if report.findings else fix
        yield Finding("fault", "checks", f"They stopped early on this node ({last}). {fix}")

    def check_here(self) -> None:
        plan, profile, device = self.plan, self.profile, self.plan.config.device
        findings = [*checks.check_folder(plan, bool(profile)), *checks.check_fetched(plan)]
        wanted: dict[str, object] = {"precisions": sorted({each for _, each in self.uses})}
        if device == "cpu":
            findings.append(Finding("note", "GPU", "`device` is cpu, so no GPU is checked."))
            wanted["train_on"] = None if profile else "cpu"
        elif profile:
            wanted["build_for"] = profile.cluster.gpus_in_use()
        elif visible_gpus():
            wanted |= {"train_on": "cuda", "trial": self.trial}
        elif device == "cuda":
            fix = "Give --profile to check a cluster's GPUs, or set `device: cpu`."
            text = f"`device` is cuda, but `nvidia-smi` shows no GPU. {fix}"
            findings.append(Finding("fault", "GPU", text))
        else:
            text = (
                "`nvidia-smi` shows no GPU, so no GPU path is checked, and jobs train on the CPU."
            )
            findings.append(Finding("note", "GPU", f"{text} --profile checks a cluster's GPUs."))
            wanted["train_on"] = "cpu"
        if device != "cpu" and (profile or visible_gpus()) and not self.trial:
            text = "None is timed, as no client trains a built-in image model on the usual loss."
            findings.append(Finding("note", "choices", text))
        request = self.ask("here", **wanted)
        with Progress("Checking torch on this machine"):
            run_here(request)
        self.show(HERE, [*findings, *self.answers(request, HERE)])

    def check_cluster(self, profile: Profile, wait_minutes: float) -> None:
        cluster, findings = profile.cluster, []
        precisions: dict[str, set[str]] = {gpu: set() for gpu in cluster.gpus_in_use()}
        for load, precision in sorted(self.uses):
            try:
                for gpu in cluster.gpus_for(load, precision):
                    precisions[gpu].add(precision)
            except UserError as error:
                findings.append(Finding("fault", precision, str(error)))
        try:
            findings += checks.check_partitions(profile)
        except slurm.SlurmError as error:
            return self.show("Slurm", [*findings, Finding("fault", "Slurm", str(error))])
        self.show("Slurm", findings)
        device = "cpu" if self.plan.config.device == "cpu" else "cuda"
        requests: dict[str | None, Path] = {None: self.ask("cpu")}
        for number, (gpu, capability) in enumerate(cluster.gpus_in_use().items()):
            wanted: dict[str, object] = {
                "expected": {gpu: capability},
                "precisions": sorted(precisions[gpu]),
            }
            wanted |= {"trial": self.trial if gpu in cluster.heavy else None}
            requests[gpu] = self.ask(f"gpu{number}", train_on=device, **wanted)
        self.check_nodes(profile, requests, wait_minutes)

    def check_nodes(
        self, profile: Profile, requests: dict[str | None, Path], wait_minutes: float
    ) -> None:
        numbers, refusals, queued = {}, {}, dict[str, str]()
        try:
            for gpu, request in requests.items():
                try:
                    numbers[gpu] = submit(profile, gpu, _command(request), log_path(request))
                    queued[numbers[gpu]] = "PENDING"
                except UserError as error:
                    refusals[gpu] = str(error)
            with Progress("Waiting for Slurm jobs", len(numbers)) as progress:
                for queued in watch([*numbers.values()], 60 * wait_minutes):
                    progress.update(len(numbers) - len(queued))
        finally:
            slurm.cancel(*queued)
        # A file that a node wrote may take a while to show here.
        ended = [requests[gpu] for gpu, number in numbers.items() if number not in queued]
        deadline = time.monotonic() + float(profile.flags.get("latency-wait", 5))
        while time.monotonic() < deadline and not all(_report(each).is_whole for each in ended):
            time.sleep(0.5)
        account = profile.cluster.account
        accepted = f"Slurm took the job under {account or 'your default account'}."
        for gpu, request in requests.items():
            title = f"A node with {gpu}" if gpu else "A node for jobs without a GPU"
            if gpu in refusals:
                self.show(title, [Finding("fault", "submission", refusals[gpu])])
            elif state := queued.get(numbers[gpu]):
                self.show(title, [*_report(request).findings, _unfinished(state, wait_minutes)])
            else:
                self.show(title, [Finding("ok", "account", accepted), *self.answers(request, gpu)])

    def conclude(self) -> int:
        if self.speeds:
            store_speeds(self.profile, self.speeds)
            flag = " --profile" * bool(self.profile)
            stored = f"`oneshot-fl plan{flag}` now uses these speeds, from {speeds_file()}."
            self.console.print(stored, soft_wrap=True)
        faults, warnings = self.counts["fault"], self.counts["warning"]
        summary = f"Faults: {faults}. Warnings: {warnings}. Logs: {self.folder}"
        self.console.print(summary, soft_wrap=True)
        return faults


def _unfinished(state: str, wait_minutes: float) -> Finding:
    refusal = slurm.read_refusal(state)
    fix = "Give a longer --wait." if refusal.verdict in ("wait", "unknown") else refusal.fix
    return Finding(
        "fault",
        "queue",
        f"After {wait_minutes:g} minutes the job was still {state}, so it was cancelled and this "
        f"kind of node is unchecked. {fix}",
    )
