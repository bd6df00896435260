"""Predictions per test sample, accuracy by group, and the DataFrames of a study."""

import shutil

import numpy as np
import pytest
from pipeline import REPORT_RULES, make_figures, maker, run_all

from oneshot_fl.api import UserError, load_study
from oneshot_fl.store.results import Result, save_result

STUDY = {"vary": {"alpha": [1], "seed": [90]}, "methods": ["average", "isolated", "central"]}


def collected(plan):
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    return load_study(plan.root / "mine")


def rewrite(path, dropped=(), **info):
    stored = Result(path)
    arrays = {name: stored[name].copy() for name in stored.names if name not in dropped}
    save_result(stored.path, arrays, stored.info | info)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return run_all(tmp_path_factory.mktemp("frames"), STUDY, width=4, epochs=3).root


@pytest.fixture
def plan(first, tmp_path):
    shutil.copytree(first, tmp_path / "copy")
    return run_all(tmp_path / "copy", STUDY, width=4, epochs=3)


def test_predictions_are_the_clients_own_and_give_the_accuracy(plan):
    study, ensemble = collected(plan), maker(plan.studies["mine"].rows[0].job, "ensemble")
    stored, found = Result(ensemble.result), study.predictions
    classes = np.array(stored.info["classes"])
    average, isolated = (found[found["run_id"] == run_id] for run_id in (0, 1))
    assert list(average["true"]) == list(classes[stored["test_labels"]])
    assert list(average["predicted"]) == list(classes[stored["final/test"].sum(0).argmax(-1)])
    second = isolated[isolated["member"] == 1]
    assert list(second["predicted"]) == list(classes[stored["final/test"][1].argmax(-1)])
    right = (found["true"] == found["predicted"]).groupby(found["run_id"]).mean()
    assert list(100 * right) == pytest.approx(list(study.metrics["accuracy"]))
    assert study.metrics["alpha"].tolist()[:2] == [1, 1]
    assert study.groups.empty and study.metrics["worst_group_accuracy"].isna().all()


def test_each_group_has_the_accuracy_of_its_samples(plan):
    groups = np.arange(40) % 3
    dataset = maker(plan.studies["mine"].rows[2].job, "dataset").result
    rewrite(dataset, groups=["007", "=a", "c"], test_groups=groups.tolist())
    study = collected(plan)
    found = study.predictions
    right = (found["true"] == found["predicted"]).groupby([found["run_id"], found["sample"] % 3])
    assert list(study.groups["group"]) == ["007", "=a", "c"] * 3
    assert list(study.groups["accuracy"]) == pytest.approx(list(100 * right.mean()))
    worst = 100 * right.mean().groupby("run_id").min()
    assert list(study.metrics["worst_group_accuracy"]) == pytest.approx(list(worst))


def test_results_without_predictions_stay_and_say_how_to_get_them(plan):
    jobs = [row.job for row in plan.studies["mine"].rows]
    rewrite(jobs[0].result, ["predictions", "labels"])
    with pytest.warns(match="1 of 3 runs .*average.*--forcerun train_aggregator`"):
        assert set(collected(plan).predictions["run_id"]) == {1, 2}
    for job in jobs[1:]:
        rewrite(job.result, ["predictions", "labels"])
    plan.force(())
    assert not plan.pending() and len(collected(plan).metrics) == 3
    with pytest.raises(UserError, match="--forcerun train_aggregator train_global_model`"):
        _ = collected(plan).predictions
    shutil.rmtree(plan.store)
    with pytest.raises(UserError, match="kept in the store"):
        _ = load_study(plan.root / "mine").predictions
