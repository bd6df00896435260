"""Times `snakemake --dry-run` at two sizes, with its peak memory. Run it from the checkout."""

import re
import sys
import tempfile
from pathlib import Path

from measure import Measured, snakemake

JOBS_PER_SEED = 25  # a split, 20 clients, an ensemble and three aggregators


def dry_run(jobs: int, folder: Path) -> Measured:
    study = {
        "vary": {"seed": list(range(jobs // JOBS_PER_SEED))},
        "methods": ["average", "weighted_average", "nn"],
    }
    run = snakemake(study, folder, "--dry-run", "--profile", "profiles/slurm")
    total = int(re.findall(r"^total +(\d+)", run.output, re.MULTILINE)[0])
    print(f"{total:6,} jobs: {run.seconds:5.1f} s, {run.megabytes:5.0f} MB", flush=True)
    return run


def main() -> None:
    jobs = int(sys.argv[1]) if sys.argv[1:] else 5000
    with tempfile.TemporaryDirectory() as folder:
        small, large = (dry_run(size, Path(folder)).seconds for size in (jobs, 10 * jobs))
    print(f"ten times the jobs take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
