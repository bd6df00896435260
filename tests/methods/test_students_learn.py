"""A run that merely finishes proves nothing, so each student must learn the digits."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from pipeline import run_all
from sklearn.datasets import load_sample_images

from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow
# Clients start apart, so that the mean of their weights, where FedDF starts, knows nothing.
TASK = {"train_size": 600, "test_size": 300, "image_size": 16, "holdout": 0, "normalize": "none"}
TASK |= {"stem": "cifar", "norm": "batch", "width": 8, "epochs": 6, "lr": 0.01, "momentum": 0.9}
# For the data-free methods: eight channels have too few statistics to pin an image down.
WIDER = {"stem": "imagenet", "width": 16, "epochs": 8}
SMALL = {"batch_size": 32}
GENERATOR = SMALL | {"generator_width": 16, "noise": 32, "generator_lr": 0.01}
BUDGETS = {
    "feddf": SMALL | {"dataset": "photos", "epochs": 6, "steps": 60, "lr": 0.01},
    "dafl": GENERATOR
    | {"epochs": 6, "steps": 80, "student_steps": 1, "lr": 0.05, "generator_lr": 0.003},
    "adi": {"batch_size": 64, "epochs": 5, "image_steps": 50, "steps": 30, "lr": 0.03},
    "dense": GENERATOR | {"epochs": 10, "generator_steps": 15, "passes": 3, "lr": 0.02},
    "coboosting": GENERATOR | {"epochs": 14, "generator_steps": 15, "passes": 3, "lr": 0.03},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With scikit-learn's two photographs, cut into small grey patches, as FedDF's other images."""
    folder, draw = tmp_path_factory.mktemp("students"), np.random.default_rng(0)
    for name, photo in enumerate(load_sample_images().images):
        for part, count in (("train", 500), ("test", 1)):
            (target := folder / "photos" / part / str(name)).mkdir(parents=True)
            for index, (y, x) in enumerate(draw.integers(0, 400, (count, 2))):
                patch = Image.fromarray(photo[y : y + 8, x : x + 8]).convert("L")
                ImageOps.autocontrast(patch).save(target / f"{index}.png")
    return folder


@pytest.mark.parametrize("method", BUDGETS)
def test_a_student_closes_half_the_gap_to_the_ensemble(folder, method):
    top = {"datasets": {"photos": {"path": str(folder / "photos")}}}
    # Rounding alone moves DAFL by several points, and one of its seeds ends near the line.
    seeds = [90, 91, 92] if method == "dafl" else [90]
    study = {"methods": ["average", method], "vary": {"seed": seeds}}
    task = TASK | ({} if method == "feddf" else WIDER)
    plan = run_all(folder / "results", study, top=top, **task, **{method: BUDGETS[method]})
    rows = plan.studies["mine"].rows
    ensembles, students = (
        [Result(row.job.result) for row in rows if row.run.method == name]
        for name in study["methods"]
    )
    start = np.mean([student["curve/test_accuracy/value"][0] for student in students])
    target, end = (np.mean([r.info["accuracy"] for r in each]) for each in (ensembles, students))
    assert target - start > 50
    assert end - start >= (target - start) / 2
