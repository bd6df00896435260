"""What a job without torch adds to Snakemake's own start, and how long `--help` takes.

Run it from the checkout.
"""

import csv
import statistics
import sys
import tempfile
from pathlib import Path

from measure import measure, snakemake

JOBS = 7
EMPTY = f"""
rule all:
    input: expand("{{n}}.done", n=range({JOBS}))

rule empty:
    output: touch("{{n}}.done")
    benchmark: "empty/{{n}}.tsv"
    script: "empty.py"
"""


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})"


def job_seconds(folder: Path) -> list[float]:
    """As Snakemake's own benchmark files have them."""
    tables = (file.read_text().splitlines() for file in folder.rglob("*.tsv"))
    return [float(next(csv.DictReader(lines, delimiter="\t"))["s"]) for lines in tables]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "Snakefile").write_text(EMPTY)
        (folder / "empty.py").touch()
        flags = "--cores", "1", "--snakefile", folder / "Snakefile", "--directory", folder
        measure(sys.executable, "-m", "snakemake", *flags, folder=folder)
        print(f"an empty script: {spread(job_seconds(folder / 'empty'))}")

        tiny = {"dataset": "digits", "train_size": 100, "test_size": 50, "clients": 1, "epochs": 1}
        study = {
            "set": tiny | {"width": 4, "image_size": 32, "weights": "random"},
            "vary": {"seed": list(range(JOBS))},
            "methods": ["average", "ridge_head"],
        }
        snakemake(study, folder, str(folder / "timed/metrics.csv"), "--cores", "1", device="cpu")
        for rule in sorted((folder / "benchmarks").iterdir()):
            print(f"{rule.name}: {spread(job_seconds(rule))}")
        command = Path(sys.executable).with_name("oneshot-fl"), "--help"
        print(f"--help: {spread([measure(*command, folder=folder).seconds for _ in range(JOBS)])}")


if __name__ == "__main__":
    main()
