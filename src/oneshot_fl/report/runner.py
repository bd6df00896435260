"""Runs a job that makes tables or figures, and stamps what they were made from."""

from pkgutil import resolve_name
from typing import Any

from oneshot_fl.config.plugins import load_plugins
from oneshot_fl.report.stamp import Stamp
from oneshot_fl.stages.runner import logged


def run_report_job(job: dict[str, Any], log: str) -> None:
    with logged(log), Stamp(**job["stamp"]).recording():
        if job["plugins"]:
            load_plugins(job["plugins"])
        resolve_name(job["function"])(**job["arguments"])
