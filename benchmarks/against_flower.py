"""One small federation from start to score, in this workflow and in Flower's simulator.

Flower is no dependency, so give a Python that has it, torch, torchvision and safetensors:
`python benchmarks/against_flower.py FLOWER_PYTHON CIFAR10_FOLDERS`, from the checkout.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import Measured, measure, snakemake

TURNS, EPOCHS = 3, 3
STUDY = {
    "set": {"clients": 5, "train_size": 2000, "test_size": 1000, "holdout": 0, "alpha": 1}
    | {"epochs": EPOCHS, "same_init": True},
    "methods": ["fedavg_oneshot"],
}


def turn(flower_python: str, cifar: str, folder: Path) -> tuple[Measured, Measured]:
    """Both start from the same prepared arrays and the same split."""
    top = {"datasets": {"cifar10": {"path": cifar}}, "device": "cpu", "clients_per_job": 3}
    snakemake(STUDY, folder, "--cores", "2", "--until", "partition_dataset", **top)
    flags = "--cores", "2", "--until", "combine_models"
    inputs = [
        next(folder.glob(f"store/{s}/*/*/result.safetensors")) for s in ("datasets", "splits")
    ]
    script = Path(__file__).with_name("flower_federation.py")
    flower = measure(flower_python, script, *inputs, str(EPOCHS), folder=folder)
    return flower, snakemake(STUDY, folder, *flags, **top)


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
    turns = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as folder:
            turns.append(turn(*sys.argv[1:], Path(folder)))
        print(turns[-1][0].output.rpartition("Result: ")[2].splitlines()[0], flush=True)
    for name, runs in zip(("Flower", "oneshot-fl"), zip(*turns, strict=True), strict=True):
        times = [run.seconds for run in runs]
        print(f"{name}: {statistics.median(times):.0f} s ({min(times):.0f} to {max(times):.0f})")


if __name__ == "__main__":
    main()
