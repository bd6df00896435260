"""`oneshot-fl report`."""

import shutil
from pathlib import Path
from pkgutil import resolve_name

from rich.console import Console
from rich.progress import track

from oneshot_fl.dag.plan import Plan
from oneshot_fl.dag.views import plan_views


def write_partial_report(plan: Plan) -> Path:
    """Write into a folder of its own, so that a table with gaps is never taken for a final one."""
    folder = plan.root / "partial"
    shutil.rmtree(folder, ignore_errors=True)
    views = plan_views(plan, folder, finished_only=True)
    for view in track(views, "Tables and figures", console=Console(stderr=True), transient=True):
        resolve_name(view.function)(**view.arguments)
    return folder / "report.html"
