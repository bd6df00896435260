"""With random labels, only a leak between the sides of a split can beat chance."""

import numpy as np
from pipeline import results, run_all

from oneshot_fl.store.results import Result


def test_nothing_is_scored_on_a_patient_that_was_fitted(tmp_path):
    draw, patients = np.random.default_rng(0), np.arange(1200) // 4
    features = draw.normal(size=(300, 300))[patients] + draw.normal(0, 0.01, (1200, 300))
    labels = draw.integers(0, 2, 300)[patients]
    np.savez(tmp_path / "d.npz", features=features, labels=labels, groups=patients)
    own = {"dataset": "own", "train_size": None, "test_size": None, "model": "mlp", "lr": 0.1}
    own |= {"partition": "iid", "clients": 2, "holdout": 0.4, "epochs": 10}
    study = {
        "set": {"gaussian_head.tune_shrinkage": True, "nn.epochs": 2},
        "tune": {"nn.lr": [0.01, 0.02], "ridge_head.shrinkage": [0.01, 0.02]},
        "methods": ["nn", "ridge_head", "gaussian_head"],
    }
    top = {"datasets": {"own": {"path": tmp_path / "d.npz"}}}
    plan = run_all(tmp_path / "results", study, top=top, **own)
    stored = {job.rule: Result(job.result) for job in plan.jobs()}

    units, held = stored["prepare_dataset"]["train_units"], stored["partition_dataset"]["held"] == 1
    assert not set(units[held]) & set(units[~held])
    assert (stored["ensemble_checkpoints"]["holdout_units"] == units[held]).all()
    nn, ridge, gaussian = (result.info for result in results(plan))
    assert nn["samples"] == ridge["samples"] and nn["samples"] % 4 == 0
    tested = [nn["result"]["accuracy"], ridge["result"]["accuracy"], gaussian["accuracy"]]
    assert max(*nn["scores"], *ridge["scores"], *tested) < 80
    assert gaussian["holdout_score"] < 10  # per cent of the variance
