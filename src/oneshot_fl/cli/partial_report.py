"""`oneshot-fl report`."""

import shutil
from pathlib import Path
from pkgutil import resolve_name

from rich.console import Console
from rich.progress import track

from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs


def write_partial_report(plan: Plan) -> Path:
    """Write into a folder of its own, so that a table with gaps is never taken for a final one."""
    folder = plan.root / "partial"
    shutil.rmtree(folder, ignore_errors=True)
    jobs = plan_report_jobs(plan, folder, finished_only=True)
    for job in track(jobs, "Tables and figures", console=Console(stderr=True), transient=True):
        resolve_name(job.function)(**job.arguments)
    return folder / "report.html"
