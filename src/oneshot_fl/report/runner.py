"""Runs a job that makes tables or figures, and stamps what they were made from."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from oneshot_fl.config.plugins import load_plugins
from oneshot_fl.stages.runner import logged
from oneshot_fl.storage.files import write_text


def run_report_job(job: dict[str, Any], log: str) -> None:
    stamp = Path(job["stamp"])
    with logged(log):
        stamp.unlink(missing_ok=True)
        if job["plugins"]:
            load_plugins(job["plugins"])
        resolve_name(job["function"])(**job["arguments"])
        write_text(stamp, job["digest"])
