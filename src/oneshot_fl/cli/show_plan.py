"""`oneshot-fl plan` and `status`."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from oneshot_fl.config.base import suggest
from oneshot_fl.errors import UserError
from oneshot_fl.plan.cluster import Profile
from oneshot_fl.plan.forecast import Forecast, Reasons
from oneshot_fl.plan.goals import figure_goals, pending_for
from oneshot_fl.plan.memory import Memory
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.progress import failures, state_of
from oneshot_fl.plan.report_jobs import outdated_reports
from oneshot_fl.plan.speeds import Speeds
from oneshot_fl.plan.submissions import resolve_device
from oneshot_fl.plan.targets import scope_of
from oneshot_fl.stages.cost import estimate
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.rescoring import NO_CURVE, lacks_curve
from oneshot_fl.training.machine import visible_gpus

MAX_REASONS = 12
_COSTS = ("GPU-hours", "or CPU-hours", "Disk")


def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.0f}" if seconds >= 360_000 else f"{seconds / 3600:.2f}"


def plain_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def table_of(label: str, *numbers: str) -> Table:
    columns = (Column(name, justify="right", no_wrap=True) for name in numbers)
    return Table(Column(label, overflow="fold"), *columns, box=None)


class _Costs:
    def __init__(self, plan: Plan, profile: Profile | None) -> None:
        jobs, speeds = plan.reused(), Speeds(profile, plan.config.clients_per_job)
        self.gpu, self.cpu = Forecast(jobs, "cuda", speeds), Forecast(jobs, "cpu")
        self._disk = cache(lambda job: estimate(job, "cpu").disk_bytes)

    def gpu_hours(self, jobs: Collection[Job]) -> str:
        return hours(sum(map(self.gpu.gpu_seconds, jobs)))

    def cells(self, jobs: Collection[Job]) -> list[str]:
        cpu_seconds = sum(self.cpu.seconds(job) * job.threads for job in jobs)
        return [
            self.gpu_hours(jobs),
            hours(cpu_seconds),
            decimal(round(sum(map(self._disk, jobs)))),
        ]


def _by_rule(plan: Plan, pending: list[Job], costs: _Costs) -> Table:
    jobs = plan.jobs()
    table = table_of("Rule", "Run", "Reuse", *_COSTS)

    def add_row(label: str, every: list[Job], to_run: list[Job]) -> None:
        reused = sum(job in plan.finished for job in every)
        table.add_row(label, f"{len(to_run):,}", f"{reused:,}", *costs.cells(to_run))

    for rule in dict.fromkeys(job.rule for job in jobs):
        add_row(rule, *([job for job in some if job.rule == rule] for some in (jobs, pending)))
    add_row("total", jobs, pending)
    return table


def _by_study(plan: Plan, costs: _Costs) -> Table:
    table = table_of("Study", "Jobs", *_COSTS, "Unshared GPU-hours")
    pending = {name: pending_for(study.rows, plan.finished) for name, study in plan.studies.items()}
    users = Counter(job for jobs in pending.values() for job in jobs)
    for name, jobs in pending.items():
        unshared = costs.gpu_hours([job for job in jobs if users[job] == 1])
        table.add_row(name, f"{len(jobs):,}", *costs.cells(jobs), unshared)
    return table


def _by_figure(plan: Plan, costs: _Costs) -> Table:
    table = table_of("Figure or table", "Jobs", *_COSTS)
    for goal in figure_goals(plan):
        jobs = pending_for(goal.rows, plan.finished)
        name = goal.name + " (with gaps)" * bool(goal.obstacle)
        table.add_row(name, f"{len(jobs):,}", *costs.cells(jobs))
    return table


def show_plan(whole: Plan, profile: Profile | None = None, targets: Sequence[str] = ()) -> None:
    scope = scope_of(whole, targets)
    if targets and not scope.files:
        known = [goal.name for goal in figure_goals(whole) if "/" not in goal.name]
        word = next(word for word in targets if word not in known)
        raise UserError(f"{word} is no figure or table, and no config file. {suggest(word, known)}")
    console, plan, costs = plain_console(), scope.plan, _Costs(whole, profile)
    pending, reasons = plan.pending(), Reasons(plan.freshness.outdated)
    console.print(_by_rule(plan, pending, costs))
    if pending and not targets:
        console.print("", _by_study(plan, costs), "", _by_figure(plan, costs))
        console.print("Each is priced as if run alone. Jobs that they share run once.")

    shown = scope.report_jobs
    remade = outdated_reports(shown, plan.freshness)
    lines = ["", f"Tables and figures: {len(remade)} of {len(shown)} jobs would run."]
    if pending:
        lines += ["", "Why:"]
        counts = Counter((job.rule, reasons.of(job)) for job in pending)
        common = counts.most_common(MAX_REASONS)
        lines += [f"  {count:,} {rule}: {reason}" for (rule, reason), count in common]
        if others := len(pending) - sum(count for _, count in common):
            lines.append(f"  {others:,} more, for other reasons")
        lines += ["", f"GPU-hours: {costs.gpu.basis}", f"CPU-hours: {costs.cpu.basis}"]
        lines.append("Disk: the sizes of the weights, uploads, logits and images that are stored.")
    lines += [NO_CURVE] * any(map(lacks_curve, pending))
    left_out = Counter(row.missing for study in plan.studies.values() for row in study.rows)
    lines += [f"Left out, {count} runs: {why}." for why, count in left_out.items() if why]
    if unchosen := [name for name in plan.config.run if name not in plan.studies]:
        lines.append(f"Not in `choice`, so not built: {', '.join(unchosen)}.")
    lines += ["", "Files:", *(f"  {Path(f).absolute()}" for f in scope.files)] * bool(targets)
    console.print("\n".join(lines), soft_wrap=True)
    check_fits(plan, pending, profile)


def check_fits(plan: Plan, jobs: Collection[Job], profile: Profile | None) -> None:
    """A plan for GPUs on a machine without any is for another machine, which is unknown."""
    cluster = profile.cluster if profile else None
    device = resolve_device(plan.config.device, cluster)
    if cluster or device == "cpu" or visible_gpus():
        Memory(device, cluster).check(jobs, plan.config.clients_per_job)


def show_status(plan: Plan) -> None:
    console = plain_console()
    pending = {job: state_of(job, plan.freshness) for job in plan.pending()}
    numbers = ("Runs done", "Jobs done", "Running", "Waiting", "Failed")
    table = Table("Study", *(Column(name, justify="right") for name in numbers), box=None)
    for name, study in plan.studies.items():
        jobs = plan.jobs(name)
        states = Counter(pending.get(job, "done") for job in jobs)
        runs_done = sum(row.job is not None and row.job not in pending for row in study.rows)
        table.add_row(
            name,
            f"{runs_done}/{len(study.rows)}",
            f"{states['done']}/{len(jobs)}",
            *(str(states[state]) for state in ("running", "waiting", "failed")),
        )
    console.print(f"Results in {plan.root}. Studies share jobs.", soft_wrap=True)
    console.print(table)
    for failure in failures(pending, plan.freshness):
        console.print(f"\n{failure}", soft_wrap=True)
