"""`oneshot-fl plan`."""

from collections import Counter

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table

from oneshot_fl.plan.forecast import Forecast, Reasons
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.stages.cost import estimate
from oneshot_fl.stages.job import Job

MAX_REASONS = 12


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.0f}" if seconds >= 36_000 else f"{seconds / 3600:.2f}"


def show_plan(plan: Plan) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    jobs, pending = plan.jobs(), plan.pending()
    gpu, cpu, reasons = Forecast(jobs, "cuda"), Forecast(jobs, "cpu"), Reasons()
    numbers = ("Run", "Reuse", "GPU-hours", "or CPU-hours", "Disk")
    table = Table("Rule", *(Column(name, justify="right") for name in numbers), box=None)

    def add_row(label: str, every: list[Job], to_run: list[Job]) -> None:
        table.add_row(
            label,
            f"{len(to_run):,}",
            f"{sum(job.finished for job in every):,}",
            _hours(sum(gpu.seconds(job) for job in to_run if job.gpu_load)),
            _hours(sum(cpu.seconds(job) * job.threads for job in to_run)),
            decimal(round(sum(estimate(job, "cpu").disk_bytes for job in to_run))),
        )

    for rule in dict.fromkeys(job.rule for job in jobs):
        add_row(rule, *([job for job in some if job.rule == rule] for some in (jobs, pending)))
    add_row("total", jobs, pending)
    console.print(table)

    shown = plan_report_jobs(plan, plan.root)
    waiting = {job.result for job in pending}
    remade = [job for job in shown if job.will_run(waiting)]
    lines = ["", f"Tables and figures: {len(remade)} of {len(shown)} jobs would run."]
    if pending:
        lines += ["", "Why:"]
        counts = Counter((job.rule, reasons.of(job)) for job in pending)
        common = counts.most_common(MAX_REASONS)
        lines += [f"  {count:,} {rule}: {reason}" for (rule, reason), count in common]
        if others := len(pending) - sum(count for _, count in common):
            lines.append(f"  {others:,} more, for other reasons")
        lines += ["", f"GPU-hours: {gpu.basis}", f"CPU-hours: {cpu.basis}"]
        lines.append("Disk: the sizes of the weights, logits and images that the jobs store.")
    left_out = Counter(row.missing for study in plan.studies.values() for row in study.rows)
    lines += [f"Left out, {count} runs: {why}." for why, count in left_out.items() if why]
    console.print("\n".join(lines), soft_wrap=True)
