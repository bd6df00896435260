"""`oneshot-fl report`."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

from rich.console import Console
from rich.progress import track

from oneshot_fl.cli.project import config_file
from oneshot_fl.config.base import suggest
from oneshot_fl.config.load import read_entry
from oneshot_fl.config.root import Config
from oneshot_fl.config.typed_yaml import read_yaml
from oneshot_fl.errors import UserError
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.stages.runner import marking_damage


def write_partial_report(plan: Plan) -> Path:
    """Write into a folder of its own, so that a table with gaps is never taken for a final one."""
    folder = plan.root / "partial"
    jobs = plan_report_jobs(plan, folder, finished_only=True)
    shutil.rmtree(folder, ignore_errors=True)
    with marking_damage():
        _run([partial(resolve_name(job.function), **job.arguments) for job in jobs])
    return folder / "report.html"


def redraw_report(results: Path, files: Sequence[Path], entries: Sequence[str]) -> Path:
    """Of a config only `figures` is read, so its plug-ins and datasets need not be here."""
    from oneshot_fl.cli.redraw import redrawing

    layers = [
        *(read_yaml(Path(config_file(str(file)))) for file in files),
        *map(read_entry, entries),
    ]
    if unknown := [key for layer in layers for key in layer if key not in Config.model_fields]:
        raise UserError(
            f"`{unknown[0]}` is not a top-level key. {suggest(unknown[0], Config.model_fields)} "
            "The look is set under `figures`, as in `--config figures.width=3.25`."
        )
    results = results.expanduser()
    _run(redrawing(results, [{"figures": each["figures"]} for each in layers if "figures" in each]))
    return results / "report.html"


def _run(steps: Sequence[Callable[[], object]]) -> None:
    for step in track(steps, "Tables and figures", console=Console(stderr=True), transient=True):
        step()
