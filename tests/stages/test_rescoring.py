"""A new `test_size` trains no client again, and gives the numbers of a fresh run."""

import shutil

import pytest
from checkout import tiny
from pipeline import results, run_plan

from oneshot_fl.config.load import parse_config
from oneshot_fl.plan.invocation import Invocation
from oneshot_fl.plan.ownership import record_studies
from oneshot_fl.plan.plan import Plan
from oneshot_fl.sites.loading import load_model

TRAINING = {"train_client", "train_stage"}
CURVE = "curve/ensemble_accuracy/"
SMALL = {"width": 4, "image_size": 16, "checkpoint_every": 1, "fusefl.stages": 2}


def config(folder, study, test_size, **override):
    top = {"results_dir": folder, "studies": {"mine": study}}
    return parse_config(tiny(top, **SMALL | override, test_size=test_size))


def pending(plan):
    return {job.rule for job in plan.pending()}


def numbers(plan, without=()):
    return [
        {name: result[name].tobytes() for name in result.names if not name.startswith(without)}
        | {"test_size": result.info.get("result", result.info)["test_size"]}
        for result in results(plan)
    ]


@pytest.mark.slow
def test_a_larger_and_a_smaller_test_set_give_a_fresh_runs_numbers(tmp_path):
    study = {"methods": ["weighted_average", "nn", "fisher_merge", "fusefl"]}
    study |= {"vary": {"checkpoint": ["final", "best_local"]}, "tune": {"nn.lr": [1e-3, 1e-2]}}
    first = numbers(run_plan(Plan(config(tmp_path / "a", study, 40, same_init=True))))
    for size in (70, 20):
        plan = Plan(config(tmp_path / "a", study, size, same_init=True))
        assert "rescore" in pending(plan) and not TRAINING & pending(plan)
        fresh = run_plan(Plan(config(tmp_path / str(size), study, size, same_init=True)))
        assert "rescore" not in {job.rule for job in fresh.jobs()}
        assert numbers(run_plan(plan)) == numbers(fresh, without=CURVE) != numbers(fresh)
        assert {run["test_size"] for run in numbers(plan)} == {size}
        assert pending(Plan(plan.config)) == set()
    again = Plan(config(tmp_path / "a", study, 40, same_init=True))
    assert not again.pending() and numbers(again) == first
    assert len(load_model(plan.studies["mine"].rows[0].job.folder.path).classes) == 10
    shutil.rmtree(tmp_path / "a/store/clients")
    assert pending(Plan(plan.config)) == set()


@pytest.mark.parametrize("kept", [False, True])
def test_curves_and_learned_checkpoints_need_the_checkpoints_weights(tmp_path, kept):
    study = {"vary": {"checkpoint": ["final", "learned"]}, "methods": ["weighted_average"]}
    own = {"model": "mlp", "keep_checkpoints": kept, "selector_seeds": 2, "corruption": "mixed"}
    run_plan(Plan(config(tmp_path / "a", study, 40, **own)))
    plan = Plan(config(tmp_path / "a", study, 70, **own))
    trained = [job.settings.split.seed for job in plan.pending() if job.rule in TRAINING]
    assert trained == ([] if kept else [90, 90])  # and never those that the selector learns from
    fresh = run_plan(Plan(config(tmp_path / "b", study, 70, **own)))
    assert numbers(run_plan(plan)) == numbers(fresh)
    assert pending(Plan(plan.config)) == set()


def test_clients_train_again_when_forced_or_when_their_weights_or_settings_are_gone(tmp_path):
    study, own = {"methods": ["average"]}, {"model": "mlp"}
    run_plan(Plan(config(tmp_path, study, 40, **own)))
    assert "train_client" in pending(Plan(config(tmp_path, study, 70, **own, lr=0.02)))

    invocation = Invocation(config(tmp_path, study, 70, **own), None)
    assert not TRAINING & pending(invocation.plan)
    invocation.follow_flags(forced={"train_client"}, ungrouped=set())
    clients = [job for job in invocation.plan.jobs() if job.rule == "train_client"]
    assert [job.settings.data.test_size for job in clients] == [70, 70]
    record_studies(invocation.plan)  # as at its start, so that a stopped run carries on likewise
    assert "train_client" in pending(Plan(invocation.plan.config))

    for file in tmp_path.glob("store/clients/*/*/final.safetensors"):
        file.unlink()
    assert "rescore" not in pending(Plan(config(tmp_path, study, 20, **own)))
