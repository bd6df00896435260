"""Runs a command, and measures it with all that it starts."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of its largest process."""
    output: str


def measure(*command: str | Path, folder: Path) -> Measured:
    output, start = folder / "output.txt", time.perf_counter()
    with output.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(output.read_text()[-2000:])
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Measured(seconds, cpu_seconds, usage.ru_maxrss * 1.024e-3, output.read_text())


def snakemake(study: dict[str, Any], folder: Path, *flags: str, **top: Any) -> Measured:
    """Run a config with one study, named `timed`, from the checkout."""
    config = {"results_dir": str(folder), "run": ["timed"], "studies": {"timed": study}} | top
    (file := folder / "config.json").write_text(json.dumps(config))
    return measure(sys.executable, "-m", "snakemake", *flags, "--configfile", file, folder=folder)
