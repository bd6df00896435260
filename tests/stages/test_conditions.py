"""Every kind of method under feature skew, wrong labels and absent clients."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from checkout import tiny
from pipeline import REPORT_RULES, Plan, make_figures, parse_config, results, run_all

from oneshot_fl.api import UserError, load_model
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.data.partition import uploading
from oneshot_fl.data.skew import Domain
from oneshot_fl.store.results import Result

METHODS = ["average", "nn", "regmean", "fedavg", "gaussian_head"]
SMALL = {"dataset": "own", "partition": "natural", "train_size": None, "test_size": None}
SMALL |= {"image_size": 16, "width": 4, "epochs": 1, "holdout": 0.25, "fedavg.rounds": 1}
SMALL |= {"fusefl": {"stages": 1, "calibration_samples": 5}}
DRAW = np.random.default_rng(0)
DATA = {
    "train_images": DRAW.integers(0, 256, (48, 16, 16, 3), np.uint8),
    "train_labels": np.arange(48) % 4,
    "train_clients": DRAW.permutation(np.repeat([0, 1, 2], [12, 16, 20])),
    "test_images": DRAW.integers(0, 256, (21, 16, 16, 3), np.uint8),
    "test_labels": np.arange(21) % 4,
}


def run(folder, data, methods, **settings):
    folder.mkdir()
    np.savez(folder / "own.npz", **data)
    top = {"datasets": {"own": {"path": folder / "own.npz"}}}
    return run_all(folder, {"methods": methods}, top=top, **SMALL | settings)


def planned(methods, study=None, **settings):
    studies = {"mine": {"methods": methods} | (study or {})}
    return Plan(parse_config(tiny({"results_dir": "/nowhere", "studies": studies}, **settings)))


def stored(plan, rule):
    return [Result(job.result) for job in plan.jobs() if job.rule == rule]


def assert_same_results(one, other):
    for first, second in zip(results(one), results(other), strict=True):
        np.testing.assert_equal(first.under(""), second.under(""), str(first.path))
        for key in ("upload_bytes", "download_bytes"):
            assert first.info[key] == second.info[key]
        if (weights := first.path.with_name("final.safetensors")).exists():
            twin = Result(second.path.with_name(weights.name))
            np.testing.assert_equal(Result(weights).under(""), twin.under(""), str(weights))


def test_every_method_gives_what_it_would_on_a_file_of_the_skewed_samples(tmp_path):
    methods, skew = [*METHODS, "fusefl"], {"corruption": "brightness", "label_noise": 0.25}
    plan = run(tmp_path / "set", DATA, methods, **skew)
    (skewed,) = stored(plan, "skew_dataset")
    assert_same_results(plan, run(tmp_path / "file", {k: skewed[k] for k in DATA}, methods))

    names, owners = skewed.info["groups"], DATA["train_clients"]
    assert names == ["clean", "brightness 0.25", "brightness 0.5"]
    of_clients = np.array([names.index(name) for name in skewed.info["client_domains"]])
    assert sorted(of_clients) == [0, 1, 2]
    for part, groups in (("train", of_clients[owners]), ("test", skewed["test_groups"])):
        pairs = zip(DATA[f"{part}_images"], groups, strict=True)
        expected = [Domain("brightness", g / 4).corrupted(image, DRAW) for image, g in pairs]
        np.testing.assert_array_equal(skewed[f"{part}_images"], expected)
    assert np.bincount(owners, skewed["train_labels"] != DATA["train_labels"]).tolist() == [3, 4, 5]
    np.testing.assert_array_equal(skewed["test_labels"], DATA["test_labels"])

    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    table = pd.read_csv(tmp_path / "set/mine/groups.csv").query("method == 'average'")
    right = results(plan)[0]["predictions"][0] == DATA["test_labels"]
    expected = [100 * right[skewed["test_groups"] == group].mean() for group in range(3)]
    assert dict(table[["group", "accuracy"]].values) == pytest.approx(
        dict(zip(names, expected, strict=True)), abs=0.01
    )


def test_nothing_of_an_absent_client_reaches_any_result(tmp_path):
    present = uploading(RunSettings(clients=3, absent_clients=1, seed=91))
    assert present != [0, 1]  # or a client's place could be taken for its number
    absent = ~np.isin(DATA["train_clients"], present)
    other = DATA | {"train_labels": np.where(absent, 0, DATA["train_labels"])}
    other["train_images"] = np.where(absent[:, None, None, None], np.uint8(7), DATA["train_images"])
    plan = run(tmp_path / "one", DATA, METHODS, absent_clients=1, seed=91)
    assert_same_results(plan, run(tmp_path / "other", other, METHODS, absent_clients=1, seed=91))

    clients, (ensemble,) = stored(plan, "train_client"), stored(plan, "ensemble_checkpoints")
    average, _, merged, rounds, _ = results(plan)
    assert len(clients) == 2 and len(ensemble["holdout_labels"]) == (~absent).sum() // 4
    logits = sum(client["checkpoints/test"][-1] for client in clients)
    np.testing.assert_array_equal(average["predictions"][0], logits.argmax(-1))
    both = 2 * clients[0].info["model_bytes"]
    assert average.info["upload_bytes"] == rounds.info["upload_bytes"] == both
    sent = sum(v.nbytes for each in stored(plan, "compute_upload") for v in each.under("").values())
    assert merged.info["upload_bytes"] == both + sent
    assert all(result["class_counts"].sum() == (~absent).sum() for result in results(plan))
    scores = load_model(average.path.parent).scores(DATA["test_images"])
    np.testing.assert_array_equal(scores.argmax(1), logits.argmax(-1))


def test_vectors_keep_their_own_groups_under_wrong_labels_and_an_absent_client(tmp_path):
    data = DATA | {f"{p}_images": DATA[f"{p}_images"][:, 0, :, 0] / 9 for p in ("train", "test")}
    data["test_clients"] = np.arange(21) // 10
    own = {"model": "mlp", "image_size": None, "label_noise": 0.25, "absent_clients": 1}
    plan = run(tmp_path / "noisy", data, ["average", "ridge_head"], **own)
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    table = pd.read_csv(tmp_path / "noisy/mine/groups.csv")
    assert table[["group", "test_samples"]].values.tolist() == 2 * [[0, 10], [1, 10], [2, 1]]
    with pytest.raises(UserError, match="corruption"):
        run(tmp_path / "blurred", data, ["ridge_head"], **own, corruption="blur")


def test_runs_share_their_clients_and_idle_settings_add_no_job():
    vary = {"absent_clients": [0, 1, 2], "corruption_strength": [0.2, 1], "noisy_clients": [1, 2]}
    plan = planned(["nn", "regmean", "ridge_head"], {"vary": vary}, clients=4)
    rules = Counter(job.rule for job in plan.jobs())
    assert [rules[r] for r in ("train_client", "compute_upload", "summarize_client")] == [4, 4, 4]
    assert (len(plan.studies["mine"].rows), rules["skew_dataset"]) == (9, 0)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("central", {"corruption": "blur"}, "`central` cannot follow"),
        ("central", {"label_noise": [0, 0.1]}, "`central` cannot follow.*study of its own"),
        ("central", {"absent_clients": 1}, "`central` cannot follow"),
        ("fusefl", {"absent_clients": 1, "epochs": 4}, "`fusefl` cannot follow"),
        ("probe", {"absent_clients": 1}, "`probe` cannot follow"),
        ("average", {"absent_clients": 2}, "leaves none of the 2"),
        ("average", {"label_noise": 0.1, "noisy_clients": 3}, "there are only 2"),
        ("nn", {"absent_clients": 1, "checkpoint": "learned", "checkpoint_every": 1}, "whole fed"),
    ],
)
def test_what_cannot_be_followed_is_refused_when_planning(method, settings, message):
    with pytest.raises(UserError, match=message):
        planned([method], **settings)


def test_the_fix_that_a_refusal_names_works():
    case = {"where": {"method": "central"}, "set": {"label_noise": 0}}
    study = {"set": {"label_noise": 0.2}, "special_cases": [case]}
    rows = planned(["average", "central"], study).studies["mine"].rows
    assert [row.run.settings.get("label_noise") for row in rows] == [0.2, None]
