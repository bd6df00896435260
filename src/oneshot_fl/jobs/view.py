"""Runs a job that makes tables or figures, and stamps what they were made from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from oneshot_fl.jobs.runner import logged
from oneshot_fl.storage.files import write_text


def run_view(make: Callable[..., object], params: dict[str, Any], log: str) -> None:
    stamp = Path(params["stamp"])
    with logged(log):
        stamp.unlink(missing_ok=True)
        make(**params["arguments"])
        write_text(stamp, params["digest"])
