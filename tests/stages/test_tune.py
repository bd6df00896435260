"""A study's `tune`: what it plans, what a candidate is scored on, and what reaches the tables."""

import numpy as np
import pytest
from checkout import tiny
from pipeline import REPORT_RULES, make_figures, maker, run_all
from sklearn.datasets import load_digits

from oneshot_fl.api import UserError, load_study
from oneshot_fl.config.load import parse_config
from oneshot_fl.data.partition import uploading
from oneshot_fl.plan.cleaning import needs_of
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.report_jobs import plan_report_jobs
from oneshot_fl.report.notes import tuning_warnings
from oneshot_fl.report.study import CollectedStudy
from oneshot_fl.store.results import Result

pytestmark = pytest.mark.slow

SMALL = {"model": "lenet", "width": None, "nn.epochs": 3, "holdout": 0.3}


def planned(folder, study, **override):
    top = {"results_dir": folder, "studies": {"mine": study}}
    return Plan(parse_config(tiny(top, **SMALL | override)))


def count(plan, rule):
    return sum(job.rule == rule for job in plan.jobs())


def test_candidates_share_clients_and_keep_the_names_of_untuned_runs(tmp_path):
    axis, methods = {"nn.lr": [0.1, 0.01], "nn.hidden": [4, 8]}, ["average", "nn"]
    tuned = planned(tmp_path, {"tune": axis, "methods": methods})
    varied = planned(tmp_path, {"vary": axis, "methods": methods})
    added = [job for job in tuned.jobs() if job.result not in {j.result for j in varied.jobs()}]
    assert sorted(job.rule for job in added) == ["choose_candidate", *["train_aggregator"] * 4]
    assert len(tuned.jobs()) == len(varied.jobs()) + 5
    assert [row.run.columns["nn.lr"] for row in tuned.studies["mine"].rows] == [None, "tuned"]
    assert needs_of(tuned.config).studies["mine"] >= {job.folder.path for job in added}


def test_clients_that_choose_on_their_holdout_are_trained_again_for_validation(tmp_path):
    plan = planned(tmp_path, {"tune": {"checkpoint": ["final", "best_local"]}})
    assert count(plan, "train_client") == 4
    final, best = maker(plan.studies["mine"].rows[0].job, "other_validations")
    assert ["validation" in maker(job, "ensemble").settings for job in (final, best)] == [0, 1]


def test_idle_and_pinned_candidates_merge_and_an_override_narrows(tmp_path):
    study = {
        "vary": {"fedfisher.rank": [2, 4]},
        "tune": {"fedfisher.curvature": ["diagonal", "kfac"], "lr": [0.1, 0.01]},
        "special_cases": [{"where": {"method": "average"}, "set": {"lr": 0.5}}],
        "methods": ["average", "fedfisher"],
    }
    runs = [row.run for row in planned(tmp_path, study).studies["mine"].rows]
    found = [(len(run.candidates), run.columns["fedfisher.rank"]) for run in runs]
    assert found == [(0, None), (4, 2), (4, 4)] and runs[0].columns["lr"] == 0.5
    narrowed = planned(tmp_path, study, lr=0.2, **{"fedfisher.curvature": "kfac"})
    assert not count(narrowed, "choose_candidate")


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"tune": {"alpha": [1, 2]}}, "`alpha` in both `vary` and `tune`"),
        ({"set": {"lr": 1}, "tune": {"lr": [1, 2]}}, "`lr` in both `set` and `tune`"),
        ({"tune": {"lr": [1, 2], "kind": {"a": {"lr": 3}}}}, "sets `lr` in both"),
        ({"tune": {"holdout": [0.1, 0.2]}}, "differ in `holdout`"),
        ({"set": {"holdout": 0}, "tune": {"lr": [1, 2]}, "methods": ["average"]}, "`tune` needs"),
        ({"tune": {"nn.lr": []}}, r"tune.nn.lr is an empty list"),
        ({"tune": {"nn.lrr": [1]}}, "nn.lr"),
    ],
)
def test_what_cannot_be_tuned_is_refused(tmp_path, study, message):
    with pytest.raises(UserError, match=message):
        planned(tmp_path, study, holdout=None)


MEMORIZERS = '''
"""Each is right on just the samples that it was given to fit."""
import numpy as np
from oneshot_fl.api import Outcome, register_method

def recall(known, labels, asked, truth):
    seen = {x.tobytes(): y for x, y in zip(np.asarray(known), np.asarray(labels))}
    wrong = (np.asarray(truth) + 1) % 10
    found = [seen.get(x.tobytes(), y) for x, y in zip(np.asarray(asked), wrong)]
    return Outcome.of(np.array(found), truth, len(seen))

@register_method("by_logits")
def by_logits(e):
    assert len(e.holdout_labels) >= len(e.test_labels) or len(e.test_labels) == 60
    return recall(e.holdout_logits[0], e.holdout_labels, e.test_logits[0], e.test_labels)

def send(client):
    return {"x": client.holdout.pixels, "y": client.holdout.labels}

@register_method("by_upload", gets="models", upload=send)
def by_upload(s):
    x, y = (np.concatenate([sent[key] for sent in s.uploads]) for key in "xy")
    return recall(x, y, s.test_set.pixels, s.test_set.labels)

@register_method("by_samples", gets="samples")
def by_samples(f):
    own = [f.holdout(), f.training_set(0), f.training_set(1), f.pooled_sample(None)]
    x, y = (np.concatenate([getattr(each, key) for each in own]) for key in ("pixels", "labels"))
    return recall(x, y, f.dataset["test_images"], f.dataset["test_labels"])
'''


def digits_file(path, shuffle=False):
    digits = load_digits()
    x, y = (digits.images * 15).astype(np.uint8), digits.target
    labels = np.random.default_rng(0).permutation(y[300:360]) if shuffle else y[300:360]
    np.savez(path, x_train=x[:300], y_train=y[:300], x_test=x[300:360], y_test=labels)
    return {"datasets": {"own": {"path": str(path)}}}


OWN = SMALL | {"dataset": "own", "train_size": None, "test_size": None, "image_size": 16}


def collected(plan):
    make_figures(plan, *REPORT_RULES.keys() - {"collect_metrics"})
    return load_study(plan.root / "mine")


@pytest.mark.parametrize("more", [{}, {"absent_clients": 1, "checkpoint": "best_local"}])
def test_a_plugin_is_never_scored_on_what_it_was_given(tmp_path, more):
    (tmp_path / "memorizers.py").write_text(MEMORIZERS)
    top = digits_file(tmp_path / "d.npz") | {"plugins": [str(tmp_path / "memorizers.py")]}
    study = {"tune": {"lr": [0.01, 0.02]}, "methods": ["by_logits", "by_upload", "by_samples"]}
    study["methods"] = study["methods"][: 2 if more else 3]  # none with samples can be absent
    plan = run_all(tmp_path / "results", study, top=top, **OWN | {"epochs": 1} | more)
    scores = collected(plan).tuning
    split = Result(next(job for job in plan.jobs() if job.rule == "partition_dataset").result)
    held = np.bincount(split["owners"][split["held"] == 1])
    halves = (held[uploading(plan.studies["mine"].rows[0].run.settings)] // 2).sum()
    assert set(scores["holdout_accuracy"]) == {0} and set(scores["holdout_samples"]) == {halves}
    assert list(scores["chosen"]) == [True, False] * len(study["methods"])


def test_a_candidate_that_ends_in_nan_is_not_chosen_and_holds_up_no_cell(tmp_path):
    study = {"vary": {"seed": [90, 91]}, "tune": {"lr": [1e30, 0.01]}, "methods": ["nn", "central"]}
    study["special_cases"] = [{"where": {"seed": 91}, "set": {"weight_decay": 1e30}}]
    plan = run_all(tmp_path, study, **SMALL | {"seed": None, "epochs": 2})
    found = collected(plan)
    assert not plan.pending()
    assert found.metrics[["seed", "lr"]].to_numpy().tolist() == [[90, 0.01]] * 2
    assert list(found.tuning["chosen"]) == [False, True] * 2 + [False] * 4
    assert list(found.tuning["holdout_accuracy"].notna()) == list(found.tuning["chosen"])
    runs = CollectedStudy.load(tmp_path / "mine").runs
    assert list(runs["run_flag"] == "diverged") == list(runs["seed"] == "91")
    # Outside `tune`, the same clients still stop the run with their error.
    with pytest.raises(UserError, match="Training diverged"):
        run_all(tmp_path, {"methods": ["average"]}, **SMALL | {"lr": 1e30, "epochs": 2})


def test_permuting_the_test_labels_changes_no_choice(tmp_path):
    study = {
        "set": {"model": "resnet10", "width": 4, "same_init": True, "fedfisher.steps": 3},
        "tune": {
            "nn.lr": [1e-6, 0.02],
            "fedfisher.lr": [0.5, 0.001],
            "fedfisher.curvature": ["diagonal"],
            "ridge_head.shrinkage": [0.999, 0.01],
            "fusefl.calibrate": [False, True],
            "clients_kept": {"best": {"checkpoint": "best_local"}, "last": {}},
            "batch_size": [100, 20],
        },
        "special_cases": [
            {"where": {"method": ["nn", "fedfisher", "fusefl"]}, "set": {"batch_size": 20}},
            {"where": {"method": "fedfisher"}, "set": {"checkpoint": "final"}},
            {"where": {"method": "fusefl"}, "set": {"fusefl.stages": 1}},
        ],
        "methods": ["nn", "fedfisher", "ridge_head", "central", "fusefl"],
    }
    found = []
    for name, shuffle in (("true", False), ("permuted", True)):
        top = digits_file(tmp_path / f"{name}.npz", shuffle)
        plan = run_all(tmp_path / name, study, top=top, **OWN | {"model": None, "lr": 0.05})
        found.append(collected(plan))
    true, permuted = found
    assert true.tuning.equals(permuted.tuning)
    assert true.metrics["accuracy"].max() > 2 * permuted.metrics["accuracy"].max()

    best = true.tuning.loc[true.tuning.groupby("run_id")["holdout_accuracy"].idxmax()]
    assert best["chosen"].all() and true.tuning["chosen"].sum() == len(true.metrics) == 5
    assert list(best.index) != list(true.tuning.drop_duplicates("run_id").index)
    keys = ["nn.lr", "fedfisher.lr", "ridge_head.shrinkage", "batch_size", "clients_kept"]
    assert best[keys].reset_index(drop=True).equals(true.metrics[keys])
    for run in true.metrics.to_dict("records"):
        own = Result(tmp_path / "true" / run["result_folder"] / "result.safetensors").info
        assert own["accuracy"] == pytest.approx(run["accuracy"])
        assert own["provenance"]["settings"].get("nn.lr") in (None, run["nn.lr"])
    assert set(true.predictions["run_id"]) == set(range(5))

    (warning,) = tuning_warnings([CollectedStudy.load(plan.root / "mine")])
    assert (
        "unequally" in warning and "4 for NN ensemble; 2 for FedFisher, Ridge head, Cen" in warning
    )
    plan.finished.remove(plan.studies["mine"].rows[0].job)
    partial = plan_report_jobs(plan, plan.root / "partial", finished_only=True)[0]
    assert partial.drawing.arguments["rows"][0]["missing"]
