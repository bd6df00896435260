"""`oneshot-fl status`."""

from collections import Counter

from rich.console import Console
from rich.table import Column, Table

from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.progress import failures, state_of


def show_status(plan: Plan) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    pending = {job: state_of(job) for job in plan.pending()}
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
    for failure in failures(pending):
        console.print(f"\n{failure}", soft_wrap=True)
