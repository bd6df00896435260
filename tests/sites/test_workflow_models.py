"""`predict` gives each of the workflow's models the accuracy that the workflow reported."""

import shutil

import numpy as np
import pytest
from backbones import write_resnet
from digit_files import write_digits
from pipeline import results, run_all

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result
from oneshot_fl.training.exchange import count_confusion

METHODS = ["average", "size_weighted", "weighted_average", "nn", "fens", "fedavg", "central"]
METHODS += ["fedavg_oneshot", "fusefl", "gaussian_head", "ridge_head"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_digits(folder / "train", range(5), 16)
    write_digits(folder / "test", range(5), 8, start=50)
    return folder


def run(folder, data, methods, **override):
    top = {"datasets": {"own": {"path": data}}}
    short = {
        "fens.rounds": 5,
        "fedavg.rounds": 1,
        "fusefl": {"stages": 2, "calibration_samples": 50},
    }
    return run_all(
        folder, {"methods": methods}, top=top, dataset="own", image_size=16, **short | override
    )


def assert_repeats(result, data):
    labels = api.predict(result.path.parent, data / "test")
    confusion = count_confusion(
        *(labels[k].astype(int).to_numpy() for k in ("label", "true_label"))
    )
    np.testing.assert_array_equal(confusion, result["confusion"], err_msg=str(result.path))


def test_every_kind_of_result(tmp_path, data):
    plan = run(tmp_path, data, METHODS, checkpoint="best_local", lr=0.02)
    for result in results(plan):
        assert_repeats(result, data)
    for result in results(plan):
        scored = api.evaluate(result.path, [data / "train", data / "test"]).iloc[0]
        assert (scored["site"], scored["samples"]) == ("test", 40), result.path
    client = Result(next(job for job in plan.jobs() if job.rule == "train_client").result)
    labels = api.predict(client.path.with_name("best_local.safetensors"), data / "test")
    assert list(labels["label"].astype(int)) == list(client["best_local/test"].argmax(-1))
    client.path.with_name("best_local.safetensors").unlink()
    with pytest.raises(UserError, match="which was deleted or never kept"):
        api.load_model(results(plan)[0].path)


def test_mixed_depths_and_learned_checkpoints(tmp_path, data):
    learned = {"checkpoint": "learned", "checkpoint_every": 1, "selector_seeds": 2}
    plan = run(
        tmp_path,
        data,
        ["average", "isolated"],
        model="mixed",
        width=4,
        keep_checkpoints=True,
        **learned,
    )
    assert_repeats(results(plan)[0], data)
    with pytest.raises(UserError, match="holds no model that can label images"):
        api.load_model(results(plan)[1].path)


def test_a_head_finds_its_backbone_in_a_store_that_has_moved(tmp_path, data):
    write_resnet(weights := tmp_path / "w.safetensors")
    plan = run(
        tmp_path / "a", data, ["gaussian_head"], model="resnet18", width=64, weights=str(weights)
    )
    path = results(plan)[0].path.relative_to(tmp_path / "a")
    weights.unlink()
    assert_repeats(Result(shutil.move(tmp_path / "a", tmp_path / "b") / path), data)
