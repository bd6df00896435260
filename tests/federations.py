"""Small federations and ensembles, made in this process."""

import numpy as np
from reference import CPU

from oneshot_fl.methods import DEFAULTS
from oneshot_fl.store.results import Result, save_result
from oneshot_fl.store.resume import Resume, Stopped
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.federation import Federation

SMALL = {"model": "resnet10", "width": 16, "augment": "crop_flip", "batch_size": 4, "epochs": 3}


def make_federation(folder, sizes=(9, 14), held=2, device=CPU, **settings):
    """Noise images, of which each client trains on `sizes[client]` and holds out `held`."""
    generator = np.random.default_rng(0)
    owners = np.repeat(np.arange(len(sizes)), np.add(sizes, held)).astype(np.int32)
    flags = np.concatenate([[1] * held + [0] * size for size in sizes]).astype(np.uint8)
    arrays = {}
    for part, count in (("train", len(owners)), ("test", 10)):
        arrays[f"{part}_images"] = generator.integers(0, 256, (count, 32, 32, 3), np.uint8)
        arrays[f"{part}_labels"] = generator.integers(0, 10, count)
    save_result(folder / "dataset", arrays, {"classes": list("0123456789")})
    counts = np.zeros((len(sizes), 10), np.int64)
    save_result(folder / "split", {"owners": owners, "held": flags, "class_counts": counts}, {})
    values = DEFAULTS | SMALL | settings
    return Federation(Result(folder / "dataset"), Result(folder / "split"), None, values, device)


def make_ensemble(holdouts=(7, 30, 13), classes=4):
    generator = np.random.default_rng(0)

    def noisy(count):
        labels = generator.integers(0, classes, count)
        noise = generator.normal(size=(len(holdouts), count, classes))
        return (np.eye(classes)[labels] + noise).astype(np.float32), labels

    owners = generator.permutation(np.repeat(np.arange(len(holdouts)), holdouts))
    counts = generator.integers(0, 50, (len(holdouts), classes))
    return Ensemble(*noisy(len(owners)), owners, *noisy(200), counts, model_bytes=1000, seed=3)


class StopAfter(Resume):
    """Saves and stops at its n-th safe point, as a job does that is sent SIGTERM there."""

    def __init__(self, path, points):
        super().__init__(path)
        self.points = points

    def save_if_due(self):
        self.points -= 1
        if self.points == 0:
            self.every_seconds = 0
            super().save_if_due()
            raise Stopped


def run_interrupted(run, path, points):
    """Stop `run(resume)` every few safe points until it gets through."""
    for attempt in range(100):
        try:
            result = run(StopAfter(path, points))
        except Stopped:
            continue
        assert attempt > 1, "the run was too short to interrupt twice"
        return result
    raise AssertionError("the run makes no progress")
