"""A head's jobs, run in this process."""

from collections import Counter

import numpy as np
import pytest
from checkout import tiny
from federations import run_interrupted
from pipeline import results, run_all
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from oneshot_fl import api
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.extract import extract_features
from oneshot_fl.methods.heads.privacy import noise_deviation
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.job import Job
from oneshot_fl.store.results import Result

RICH = {"depths": 2, "quadrants": True, "flips": True, "random_features": 20, "standardize": True}


def stored(plan, rule):
    return [Result(job.result) for job in plan.jobs() if job.rule == rule]


def head_of(result):
    return Result(result.path.with_name("final.safetensors"))


def test_the_default_head_is_scikit_learns_on_the_cached_features(tmp_path):
    plan = run_all(tmp_path, {"methods": ["gaussian_head"]}, image_size=32, train_size=300)
    (dataset,), (features,) = stored(plan, "prepare_dataset"), stored(plan, "extract_features")
    lda = LinearDiscriminantAnalysis("lsqr", 0.05)
    lda.fit(features["train/whole0"].astype(float), dataset["train_labels"])
    (result,) = results(plan)
    np.testing.assert_allclose(head_of(result)["weight"], lda.coef_, atol=1e-7)
    accuracy = 100 * lda.score(features["test/whole0"], dataset["test_labels"])
    assert result.info["accuracy"] == pytest.approx(accuracy)
    held = np.count_nonzero(result["class_counts"])  # a label, a count and a sum each
    assert result.info["upload_bytes"] == 8 * (held * (2 + 128) + 2 * 128 * 129 // 2)


def test_a_tuned_head_is_the_same_for_every_split_and_fitted_on_every_sample(tmp_path):
    splits = {
        "skewed": {"alpha": 0.05, "clients": 4},
        "even": {"partition": "iid", "clients": 7},
        "alone": {"clients": 1},
    }
    sizes = {"image_size": 32, "train_size": 400, "clients": None}
    study = {"methods": ["ridge_head"], "vary": {"split": splits, "alpha": None}}
    first, *others = results(
        run_all(tmp_path, study, **sizes, ridge_head=RICH | {"tune_shrinkage": True})
    )
    fixed = RICH | {"shrinkage": first.info["shrinkage"]}
    untuned = results(run_all(tmp_path, {"methods": ["ridge_head"]}, **sizes, ridge_head=fixed))
    assert len(others) == 2
    for result in (*others, *untuned):
        np.testing.assert_allclose(head_of(result)["weight"], head_of(first)["weight"], atol=1e-8)
    assert others[0].info["holdout_score"] == pytest.approx(first.info["holdout_score"])


def test_features_are_shared_by_seeds_splits_and_settings_and_statistics_by_both_heads():
    vary = {"seed": [90, 91], "alpha": [0.5, 1], "gaussian_head.depths": [1, 3], "epochs": [1, 2]}
    study = {"methods": ["gaussian_head", "ridge_head", "average"], "vary": vary}
    config = tiny({"results_dir": "/nowhere", "studies": {"mine": study}}, epochs=None)
    jobs = Plan(parse_config(config)).jobs()
    rules = Counter(job.rule for job in jobs)
    assert (rules["prepare_dataset"], rules["partition_dataset"]) == (1, 4)
    assert (rules["extract_features"], rules["summarize_client"], rules["solve_head"]) == (
        1,
        16,
        12,
    )
    assert {job.settings["image_size"] for job in jobs if job.rule == "solve_head"} == {128}


def test_extraction_stopped_again_and_again_ends_bit_identical(tmp_path):
    plan = run_all(tmp_path, {"methods": ["ridge_head"]}, train_size=30, test_size=20, width=4)
    (step,) = plan_submissions(plan, None, "cpu", tmp_path)["extract_features"].values()
    job = Job.from_plain(step.job)
    resumed = run_interrupted(
        lambda resume: extract_features.run(job, resume), tmp_path / "state", 3
    )
    np.testing.assert_equal(resumed.arrays, stored(plan, "extract_features")[0].under(""))


def test_private_uploads_have_seeded_noise_of_their_own_and_every_class(tmp_path):
    study = {"methods": ["gaussian_head"], "vary": {"gaussian_head.epsilon": [1, 1000]}}
    plans = [run_all(tmp_path / n, study, width=8, image_size=32, train_size=300) for n in "ab"]
    first, again = ([r["trained/sums"] for r in stored(p, "summarize_client")] for p in plans)
    np.testing.assert_equal(first, again)
    noises = [(first[client] - first[2 + client]).ravel() for client in (0, 1)]
    expected = noise_deviation(1, 1e-5) - noise_deviation(1000, 1e-5)  # of the same draws
    assert [len(noise) for noise in noises] == [10 * 64] * 2
    assert np.std(noises) == pytest.approx(expected, rel=0.06)
    assert abs(np.corrcoef(noises)[0, 1]) < 0.15
    drowned, clear = results(plans[0])
    assert drowned.info["accuracy"] + 20 < clear.info["accuracy"]
    (dataset,) = stored(plans[0], "prepare_dataset")
    predicted = api.load_model(clear.path).scores(dataset["test_images"]).argmax(1)
    assert 100 * np.mean(predicted == dataset["test_labels"]) == pytest.approx(
        clear.info["accuracy"]
    )
    with pytest.raises(UserError, match="needs exact statistics"):
        run_all(tmp_path, study, **{"gaussian_head.standardize": True})
