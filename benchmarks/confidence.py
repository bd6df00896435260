"""How near confidence comes to accuracy, for three small sites. docs/results.md has the table.

Usage: python benchmarks/confidence.py results/privacy
It reads the features of CIFAR-10 that `config/privacy.yaml` has stored there.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import softmax

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods.gaussian_head import run
from oneshot_fl.methods.heads.calibration import CANDIDATES, calibrate
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.store.results import Result

DRAWS, SIZES = 20, [(3, 60), (5, 150), (10, 150), (10, 400), (10, 1500)]


def trial(features: Result, dataset: Result, classes: int, images: int, seed: int) -> list[float]:
    """The three sites' statistics add up to those of all their images, so it skips the dealing."""
    draw, shares = np.random.default_rng(seed), np.geomspace(1, 6, classes)
    chosen = draw.permutation(10)[:classes]

    def sample(part: str, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels, sizes = dataset[f"{part}_labels"], counts.round().astype(int)
        each = (np.flatnonzero(labels == label) for label in chosen)
        rows = [draw.permutation(own)[:size] for own, size in zip(each, sizes, strict=True)]
        return features[f"{part}/whole0"][np.concatenate(rows)], np.repeat(range(classes), sizes)

    total = Statistics.of([sample("train", images * shares / shares.sum())], classes)
    new, true = sample("test", 1000 * shares / shares.max())
    figures = []
    for shrinkage, temperature in (
        (0.05, 1),
        calibrate(run, total, 0, HeadSettings(), CANDIDATES, True),
    ):
        scores = run(total, HeadSettings(shrinkage=shrinkage))(new)
        confidence = softmax(scores / temperature, axis=1).max(axis=1)
        figures += [100 * np.mean(scores.argmax(axis=1) == true), 100 * confidence.mean()]
    return figures


def main(store: Path) -> None:
    dataset = Result(next(store.glob("datasets/cifar10-*/*/result.safetensors")))
    print("| Backbone | Classes | Images | Fixed | Chosen | Within 5 points | No less accurate |")
    print("|---" * 7 + "|")
    for file in sorted(store.glob("features/cifar10-*/*/result.safetensors")):
        features = Result(file)
        for classes, images in SIZES:
            each = np.array([trial(features, dataset, classes, images, n) for n in range(DRAWS)])
            cells = [features.info["backbone"]["source"], classes, images]
            cells += ["{:.1f} at {:.1f}".format(*pair) for pair in each.mean(axis=0).reshape(2, 2)]
            cells += [np.sum(abs(each[:, 3] - each[:, 2]) <= 5), np.sum(each[:, 2] >= each[:, 0])]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1], "store"))
