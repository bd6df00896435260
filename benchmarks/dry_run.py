"""Times `snakemake --dry-run` at two sizes, with its peak memory. Run it from the checkout."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

JOBS_PER_SEED = 25  # a split, 20 clients, an ensemble and three aggregators


def dry_run(jobs: int, folder: Path) -> float:
    study = {
        "vary": {"seed": list(range(jobs // JOBS_PER_SEED))},
        "methods": ["average", "weighted_average", "nn"],
    }
    config, output = folder / "config.json", folder / "output.txt"
    config.write_text(
        json.dumps({"results_dir": str(folder), "run": ["big"], "studies": {"big": study}})
    )
    command = [sys.executable, "-m", "snakemake", "--dry-run", "--profile", "profiles/slurm"]
    start = time.perf_counter()
    with output.open("w") as file:
        process = subprocess.Popen([*command, "--configfile", config], stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(output.read_text()[-2000:])
    total = int(re.findall(r"^total +(\d+)", output.read_text(), re.MULTILINE)[0])
    print(f"{total:6,} jobs: {seconds:5.1f} s, {usage.ru_maxrss / 1024:5.0f} MiB", flush=True)
    return seconds


def main() -> None:
    jobs = int(sys.argv[1]) if sys.argv[1:] else 5000
    with tempfile.TemporaryDirectory() as folder:
        small, large = (dry_run(size, Path(folder)) for size in (jobs, 10 * jobs))
    print(f"ten times the jobs take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
