"""How time and memory grow with ten times the images, and ten times the clients.

Run it from the checkout: `python benchmarks/scaling.py CIFAR10_FOLDERS [CASE...]`.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import Measured, snakemake

NARROW = {"dataset": "cifar10", "width": 16, "epochs": 1, "test_size": 500, "partition": "iid"}


def workflow(cifar: str, folder: Path, *flags: str, **settings: int) -> Measured:
    study = {"set": NARROW | settings, "methods": ["average"]}
    top = {"datasets": {"cifar10": {"path": cifar}}, "device": "cpu", "clients_per_job": 5}
    return snakemake(study, folder, "--cores", "1", *flags, **top)


def prepare(cifar: str, folder: Path, factor: int) -> Measured:
    """A folder of class folders, from planning with its digest to the stored arrays."""
    for source in Path(cifar, "train").iterdir():
        (target := folder / "images" / source.name).mkdir(parents=True)
        for file in sorted(source.iterdir())[: 500 * factor]:
            (target / file.name).write_bytes(file.read_bytes())
    study = {"set": {"dataset": "own"}, "methods": ["average"]}
    flags = "--cores", "1", "--until", "prepare_dataset"
    return snakemake(study, folder, *flags, datasets={"own": {"path": str(folder / "images")}})


def _training(cifar: str, folder: Path, **settings: int) -> Measured:
    workflow(cifar, folder, "--until", "partition_dataset", **settings)
    return workflow(cifar, folder, "--until", "train_aggregator", **settings)


def images(cifar: str, folder: Path, factor: int) -> Measured:
    return _training(cifar, folder, clients=5, train_size=5000 * factor)


def clients(cifar: str, folder: Path, factor: int) -> Measured:
    return _training(cifar, folder, clients=10 * factor, train_size=2000 * factor)


CASES: dict[str, tuple[Callable[[str, Path, int], Measured], str]] = {
    "prepare": (prepare, "Preparing 5,000 and 50,000 image files"),
    "images": (images, "Training 5 clients on 5,000 and 50,000 images"),
    "clients": (clients, "Training 10 and 100 clients of 200 images"),
}


def main() -> None:
    if not sys.argv[1:]:
        sys.exit(__doc__)
    for case, title in (CASES[name] for name in sys.argv[2:] or CASES):
        runs = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(case(sys.argv[1], Path(folder), factor))
        sizes = " and ".join(f"{run.cpu_seconds:.1f} s, {run.megabytes:,.0f} MB" for run in runs)
        print(f"{title}: {sizes}; {runs[1].cpu_seconds / runs[0].cpu_seconds:.1f}×", flush=True)


if __name__ == "__main__":
    main()
