"""The merges, FedOV and FAFI, from a config to a stored model."""

import numpy as np
import pytest
from checkout import ROOT, tiny
from pipeline import Plan, load_config, maker, parse_config, results, run_all

from oneshot_fl.api import UserError, load_model, load_plugins
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow

MERGES = ["fisher_merge", "regmean", "fedfisher"]
METHODS = [*MERGES, "fedov", "fafi"]
EXAMPLE = str(ROOT / "examples/fedfisher_cnn.py")
SMALL = {"image_size": 16, "width": 4, "epochs": 1, "train_size": 40, "same_init": True}
SMALL |= {"fedfisher": {"steps": 2, "holdout_images": 1}, "fedov.attack_steps": 1}


def planned(methods, vary=None, **settings):
    top = {"results_dir": "/nowhere", "studies": {"mine": {"methods": methods, "vary": vary or {}}}}
    return Plan(parse_config(tiny(top, **settings)))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "cnn"},
        {"norm": "group", "precision": "bf16", "freeze": 0.3},
        {"norm": "batch", "checkpoint": "best_local", "softmax": "balanced"},
        {"model": "fedfisher_cnn", "fedfisher.rank": 4},
    ],
    ids=["cnn", "group", "batch", "plug-in"],
)
def test_each_stored_model_labels_the_test_set_as_it_was_scored(tmp_path, settings):
    plan = run_all(tmp_path, {"methods": METHODS}, top={"plugins": [EXAMPLE]}, **SMALL | settings)
    data = Result(next(job for job in plan.jobs() if job.rule == "prepare_dataset").result)
    for row, result in zip(plan.studies["mine"].rows, results(plan), strict=True):
        scores = load_model(row.job.folder.path).scores(data["test_images"])
        assert scores.shape == (40, 10) and np.isfinite(scores).all()
        if "precision" not in settings:  # a loaded model runs in fp32
            hits = scores.argmax(1) == data["test_labels"]
            assert result.info["accuracy"] == pytest.approx(100 * hits.mean()), row.run.method


def test_the_bytes_of_lenet_by_hand(tmp_path):
    plan = run_all(tmp_path, {"methods": METHODS}, **SMALL, model="lenet")
    inputs, outputs = np.array([75, 150, 16, 120, 84]) + 1, np.array([6, 16, 120, 84, 10])
    model = 4 * inputs @ outputs
    of_inputs, of_outputs = (4 * side @ (side + 1) // 2 for side in (inputs, outputs))
    image = 16 * 16 * 3 + 8
    extra = [model + 8, of_inputs + 8, of_inputs + of_outputs + image + 8, 4 * 85, 8]
    sent = {row.run.method: Result(row.job.result).info for row in plan.studies["mine"].rows}
    assert [sent[name]["upload_bytes"] for name in METHODS] == [2 * (model + e) for e in extra]


def test_the_merges_share_clients_and_a_server_setting_shares_uploads():
    plan = planned(["average", *MERGES], {"fedfisher.lr": [0.1, 0.2]})
    assert sum(job.rule == "train_client" for job in plan.jobs()) == 2
    jobs = [row.job for row in plan.studies["mine"].rows if row.run.method == "fedfisher"]
    assert maker(jobs[0], "uploads") == maker(jobs[1], "uploads")


def test_what_cannot_work_is_refused_when_planning():
    for name in MERGES:
        with pytest.raises(UserError, match="needs one architecture"):
            planned([name], model="mixed")
    with pytest.raises(UserError, match=r"holdout is 0, but `fedfisher\.holdout_images: 100`"):
        planned(["fedfisher"], holdout=0, fedfisher={"holdout_images": 100})
    assert planned(METHODS, holdout=0).jobs()


def test_the_examples_partition_deals_each_class_by_the_clients_likings():
    load_plugins([EXAMPLE])
    labels = np.arange(3000) % 3
    parts = PLUGINS["partition/preferences"].function(labels, clients=4, alpha=0.5, seed=1)
    likings = np.random.RandomState(3).dirichlet([0.5] * 3, 4)
    counts = [np.bincount(labels[part], minlength=3) for part in parts]
    np.testing.assert_allclose(counts, 1000 * likings / likings.sum(0), atol=1)
    assert sorted(np.concatenate(parts)) == list(range(3000))


def test_the_examples_overlay_has_six_rows_for_each_seed(monkeypatch):
    monkeypatch.chdir(ROOT)
    plan = Plan(load_config([ROOT / "config/config.yaml", ROOT / "examples/merging_cifar10.yaml"]))
    assert len(plan.studies["merging_cifar10"].rows) == 18
