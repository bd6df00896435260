"""Every built-in method learns at its default rates. Only its budget is cut."""

import numpy as np
import pytest
from pipeline import results, run_plan
from sklearn.datasets import load_digits

from oneshot_fl.config.load import parse_config
from oneshot_fl.config.registry import BUILT_IN_MODULES
from oneshot_fl.methods import METHODS
from oneshot_fl.plan.plan import Plan

pytestmark = pytest.mark.slow
POOL = {"epochs": 5, "generator_steps": 16, "batch_size": 32, "generator_width": 8, "passes": 12}
BUDGET = {
    **{"dataset": "part", "image_size": 16, "model": "cnn", "clients": 2, "alpha": 1},
    **{"epochs": 12, "same_init": True, "fedavg.rounds": 3, "fedadam.rounds": 3},
    **{"fedfisher.steps": 100, "dense": POOL, "coboosting": POOL, "fusefl.stages": 2},
    "feddf": {"dataset": "digits", "epochs": 2, "steps": 15, "batch_size": 32},
    "dafl": {"epochs": 4, "steps": 50, "batch_size": 32, "generator_width": 8, "student_steps": 2},
    "adi": {"epochs": 4, "steps": 30, "batch_size": 32, "image_steps": 20},
}
RESNET = {"model": "resnet10", "width": 16}
HEAD = RESNET | {"weights": "random"}  # the default backbone is a download
OWN = {"fusefl": RESNET, "gaussian_head": HEAD, "ridge_head": HEAD, "fedov": {"epochs": 4}}
# Guessing gives 10%. On such a budget, synthetic images teach a student only a part.
FLOORS = {"dense": 20, "coboosting": 20, "dafl": 35, "adi": 35}
NAMES = [name for name in METHODS if f"method/{name}" in BUILT_IN_MODULES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With some of the digits, of which no client holds those that score."""
    folder, digits = tmp_path_factory.mktemp("rates"), load_digits()
    images, labels = np.uint8(digits.images * 255 / 16), digits.target
    parts = {"train": slice(400), "test": slice(400, 600)}
    arrays = {f"{part}_images": images[span] for part, span in parts.items()}
    arrays |= {f"{part}_labels": labels[span] for part, span in parts.items()}
    np.savez(folder / "part.npz", **arrays)
    return folder


@pytest.mark.parametrize("method", [name for name in NAMES if METHODS[name].competes])
def test_a_method_learns_at_its_default_rates(folder, method):
    study = {"set": BUDGET | OWN.get(method, {}), "methods": [method]}
    top = {"results_dir": folder / "results", "datasets": {"part": {"path": folder / "part.npz"}}}
    config = parse_config(top | {"device": "cpu", "run": "mine", "studies": {"mine": study}})
    (result,) = results(run_plan(Plan(config)))
    assert result.info["accuracy"] > FLOORS.get(method, 45)
