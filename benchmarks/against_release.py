"""The CPU time of short jobs and of a large dry run, beside another commit's.

From the checkout: `python benchmarks/against_release.py COMMIT [demo] [tiny] [dry_run]`
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

from dry_run import dry_run
from measure import Measured, measure, snakemake


def demo(folder: Path) -> Measured:
    flags = "--cores", "1", "--configfile", "config/demo.yaml", "--config", f"results_dir={folder}"
    return measure(sys.executable, "-m", "snakemake", *flags, folder=folder)


def tiny(folder: Path) -> Measured:
    """A hundred jobs: a dataset, a table, and 14 for each seed, of which 10 are clients."""
    data = {"dataset": "digits", "train_size": 400, "test_size": 50, "image_size": 16}
    study = {
        "set": data | {"model": "cnn", "weights": "random", "clients": 10, "alpha": 1, "epochs": 1},
        "vary": {"seed": list(range(7))},
        "methods": ["average", "weighted_average"],
    }
    return snakemake(study, folder, str(folder / "timed/metrics.csv"), "--cores", "1", device="cpu")


CASES: dict[str, Callable[[Path], Measured]] = {
    "demo": demo,
    "tiny": tiny,
    "dry_run": lambda folder: dry_run(50_000, folder),
}


def cpu_seconds(case: str, checkout: Path) -> float:
    os.environ["PYTHONPATH"] = str(checkout / "src")
    with tempfile.TemporaryDirectory() as folder, chdir(checkout):
        return CASES[case](Path(folder)).cpu_seconds


def main() -> None:
    commit, *cases = sys.argv[1:]
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "archive", commit])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        for case in cases or CASES:
            ours, theirs = cpu_seconds(case, Path.cwd()), cpu_seconds(case, Path(other))
            print(f"{case}: {ours:.0f} CPU-seconds against {theirs:.0f}, or {ours / theirs:.2f}×")


if __name__ == "__main__":
    main()
