"""Our own pre-training, and the learned choice of checkpoints."""

import numpy as np
import pytest
import torch
from checkout import tiny
from digit_files import write_digits
from pipeline import maker, results, run_all

from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.plan import Plan
from oneshot_fl.plan.submissions import plan_submissions
from oneshot_fl.stages.federation import open_federation
from oneshot_fl.stages.job import Job
from oneshot_fl.store.results import Result
from oneshot_fl.training.selector import train_selector

OWN = {"dataset": "other", "model": "resnet10", "width": 16, "epochs": 3, "lr": 0.02}


def test_clients_start_from_the_pre_trained_convolutions_and_group_norms(tmp_path):
    other = {"datasets": {"other": {"path": write_digits(tmp_path / "other", range(3), 30)}}}
    top, study = other | {"pretrained": {"own": OWN}}, {"methods": ["average", "gaussian_head"]}
    plan = run_all(tmp_path, study, top=top, weights="own")
    (weights,) = (Result(job.result) for job in plan.jobs() if job.rule == "pretrain_model")
    assert weights.info["accuracy"] > 60
    client = next(iter(plan_submissions(plan, None, "cpu", tmp_path)["train_client"].values()))
    start = open_federation(Job.from_plain(client.job)).starting_model(0).state_dict()
    assert (weights["layer3.0.bn1.weight"] != 1).any()
    for name in ("conv1.weight", "layer3.0.bn1.weight"):
        assert torch.equal(start[name], torch.from_numpy(weights[name]))
    assert results(plan)[1].info["weights_digest"] == weights.info["fingerprint"]

    def pending(entry, name):
        config = tiny(other, {"results_dir": tmp_path, "pretrained": {name: entry}}, weights=name)
        config["studies"]["mine"] |= study
        return {job.rule for job in Plan(parse_config(config)).pending()}

    assert pending(OWN, "renamed") == set()
    assert {"pretrain_model", "train_client", "solve_head"} <= pending(OWN | {"epochs": 4}, "own")


@pytest.mark.parametrize(
    ("entry", "override", "message"),
    [
        ({"dataset": "digits"}, {}, "the clients' own images"),
        ({"width": 8}, {}, "width is 16, but pretrained.own.width is 8"),
        ({}, {"norm": "batch"}, "norm is batch, but pretrained.own.norm is group"),
        ({"normalize": "none"}, {}, "normalize is half, but pretrained.own.normalize is none"),
        ({}, {"soup_members": 2, "momentum": 0.9}, "`momentum` is set"),
        ({"alpha": 1}, {}, "pretrained.own.alpha has no meaning"),
        ({"epoch": 1}, {}, "Did you mean `epochs`"),
        ({}, {"soup_members": 3}, "each member needs one"),
        ({}, {"checkpoint": "learned"}, "Lower `checkpoint_every`"),
        ({}, {"checkpoint": "learned", "selector_seeds": 1}, "Raise `selector_seeds`"),
    ],
)
def test_what_cannot_work_is_refused_before_any_job(entry, override, message):
    top = {"pretrained": {"own": OWN | {"dataset": "mnist"} | entry}, "results_dir": "/nowhere"}
    with pytest.raises(UserError, match=message):
        Plan(parse_config(tiny(top, weights="own", **override)))


def test_the_selector_learns_a_rule_that_depends_on_the_client():
    """Clients with a high first feature are best early, and the others late."""
    draw, epochs = np.random.default_rng(0), np.linspace(0, 1, 5)

    def clients(count):
        skew = np.repeat(draw.choice([0.0, 1.0], (count, 1)), 5, axis=1)
        features = np.stack([skew, np.tile(epochs, (count, 1)), draw.random((count, 5))], axis=-1)
        return features, (1 - 2 * skew) * epochs

    features, gains = clients(60)
    noisy = gains + draw.normal(0, 0.2, gains.shape) + draw.normal(0, 5, (60, 1))
    unseen, truth = clients(100)
    chosen = train_selector(features, noisy, seed=0)(unseen).argmax(axis=1)
    assert np.mean(chosen == truth.argmax(axis=1)) > 0.9


def test_checkpoints_are_learned_from_other_seeds_hold_outs_alone(tmp_path):
    sizes = {"epochs": 4, "checkpoint_every": 1, "train_size": 200, "holdout": 0.3, "width": 8}
    plan = run_all(tmp_path, {"methods": ["average"]}, checkpoint="learned", lr=0.02, **sizes)
    (job,) = (job for job in plan.jobs() if job.rule == "select_checkpoints")
    assert [other.settings["seed"] for other in maker(job, "other_scores")] == [91, 92]

    other = maker(job, "other_scores")[0]
    split, dataset = (Result(maker(other, name).result) for name in ("split", "dataset"))
    first, second = (Result(c.result)["checkpoints/holdout"] for c in maker(other, "clients"))
    shares = split["train_counts"] / split["train_counts"].sum(axis=0)
    logits = shares[0] * first + shares[1] * second[-1]
    accuracy = 100 * (logits.argmax(-1) == dataset["train_labels"][split["held"] == 1]).mean(1)
    np.testing.assert_allclose(Result(other.result)["gains"][0], accuracy - accuracy[-1])
    assert len(set(accuracy)) > 1

    picks = zip(maker(job, "clients"), Result(job.result)["epochs"], strict=True)
    logits = sum(Result(client.result)["checkpoints/test"][epoch - 1] for client, epoch in picks)
    expected = 100 * np.mean(logits.argmax(-1) == dataset["test_labels"])
    assert results(plan)[0].info["accuracy"] == pytest.approx(expected)
