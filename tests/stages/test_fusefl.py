"""FuseFL, its baselines and its probes, as the workflow's jobs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pipeline import maker, run_all
from reference import our_model

from oneshot_fl.errors import UserError
from oneshot_fl.methods.fusefl.networks import load_fused
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.results import Result, save_result

pytestmark = pytest.mark.slow

SMALL = {"stem": "cifar", "norm": "batch", "width": 4, "image_size": 16, "holdout": 0}
SMALL |= {"normalize": "none", "fusefl.stages": 2, "fusefl.calibration_samples": 50}
SMALL |= {"probe": {"epochs": 1, "linear_epochs": 1}, "clients": 3}
BUDGET = {"epochs": 2, "batch_size": 4}
GENERATOR = BUDGET | {"generator_width": 4}
SMALL |= {"feddf": BUDGET | {"steps": 2}, "adi": BUDGET | {"steps": 2, "image_steps": 2}}
SMALL |= {"dafl": GENERATOR | {"steps": 2}}
SMALL |= dict.fromkeys(["dense", "coboosting"], GENERATOR | {"generator_steps": 2})


def by_method(plan):
    return {row.run.method: row.job for row in plan.studies["mine"].rows}


def model_of(job):
    return Result(job.folder.path / "final.safetensors").under("")


def with_noise_for(frozen, hidden):
    """The job, on a dataset in which the training samples that `hidden` picks are noise."""
    dataset, split = (Result(frozen["inputs"][name]) for name in ("dataset", "split"))
    arrays, chosen = dataset.under(""), hidden(split["owners"])
    draw = np.random.default_rng(0)
    # The noise is grey, as the digits are: like their size, that is a format which all sides know.
    grey = draw.integers(0, 256, (*arrays["train_images"][chosen].shape[:3], 1))
    arrays["train_images"][chosen] = grey
    arrays["train_labels"][chosen] = draw.integers(0, 10, chosen.sum())
    save_result(path := dataset.path.with_name("noise.safetensors"), arrays, dataset.info)
    return frozen | {"inputs": frozen["inputs"] | {"dataset": str(path)}}


def test_no_job_reads_a_sample_that_is_not_its_own(tmp_path):
    """Clients get noise for the others' samples, and the server for all. Nothing may change."""
    for part, count in (("train", 6), ("test", 1)):
        (folder := tmp_path / "other" / part / "any").mkdir(parents=True)
        for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (count, 9, 9, 3))):
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
        shutil.copytree(folder, folder.with_name("second"))
    methods = ["fusefl", "fedavg_oneshot", "feddf", "dafl", "adi", "dense", "coboosting"]
    top = {"datasets": {"other": {"path": str(tmp_path / "other")}}}

    def run(name, hidden):
        def edit(frozen):
            client = frozen["settings"].get("client", -1)
            has_data = {"dataset", "split"} <= frozen["inputs"].keys()
            return with_noise_for(frozen, lambda o: hidden(o, client)) if has_data else frozen

        study = {"methods": methods, "set": {"feddf.dataset": "other"}}
        jobs = by_method(run_all(tmp_path / name, study, edit, top, **SMALL))
        return {method: model_of(job) for method, job in jobs.items()}

    plain = run("plain", lambda owners, client: owners < 0)
    np.testing.assert_equal(run("blind", lambda owners, client: owners != client), plain)
    methods = ["fusefl"]
    control = run("control", lambda owners, client: owners == client)
    assert not np.array_equal(control["fusefl"]["fc.weight"], plain["fusefl"]["fc.weight"])


def test_the_stored_model_gives_the_accuracy_and_the_bytes_add_up(tmp_path):
    study = {"methods": ["fusefl"], "vary": {"fusefl.calibrate": [False, True]}}
    plan = run_all(tmp_path, study, **SMALL | {"model": "mixed", "spurious_clients": 1})
    dataset, rules = Result(plan.jobs()[0].result), [job.rule for job in plan.jobs()]
    assert [rules.count(r) for r in ("train_stage", "fuse_stage", "summarize_features")] == [
        6,
        2,
        3,
    ]
    plain, calibrated = (row.job for row in plan.studies["mine"].rows)
    inputs = torch.from_numpy(dataset["test_images"]).permute(0, 3, 1, 2) / 255
    for job in (plain, calibrated):
        predicted = load_fused(job.folder.path / "final.safetensors")(inputs).argmax(1).numpy()
        accuracy = 100 * np.mean(predicted == dataset["test_labels"])
        assert Result(job.result).info["accuracy"] == pytest.approx(accuracy)
    before, after = model_of(plain), model_of(calibrated)
    assert {k for k in before if not np.array_equal(before[k], after[k])} == {
        "fc.weight",
        "fc.bias",
    }
    heads = [Result(j.result)["upload/fc.bias"] for j in maker(maker(plain, "fused"), "clients")]
    np.testing.assert_allclose(before["fc.bias"], np.mean(heads, axis=0))

    first, second, head = (
        sum(4 * v.size for k, v in before.items() if k.startswith(p) and "num_batches" not in k)
        for p in ("stages.0", "stages.1", "fc")
    )
    costs = ("upload_bytes", "download_bytes", "rounds")
    upload = first + second + 3 * head
    assert [Result(plain.result).info[name] for name in costs] == [upload, 2 * first, 2]
    held, size = (Result(plain.result)["class_counts"] > 0).sum(), before["fc.weight"].shape[1]
    upload += 8 * held * (2 + size + size * (size + 1) // 2)
    assert [Result(calibrated.result).info[n] for n in costs] == [upload, 2 * (first + second), 3]
    with pytest.raises(UserError, match="not a fused model"):
        load_fused(plain.result)


def test_mixed_clients_are_ensembled_distilled_and_counted_at_their_own_sizes(tmp_path):
    methods = ["isolated", "average", "dense"]
    jobs = by_method(run_all(tmp_path, {"methods": methods}, **SMALL | {"model": "mixed"}))
    clients = maker(jobs["dense"], "clients")
    models = [model_of(client) for client in clients]
    assert [sum(".conv1.weight" in name for name in model) for model in models] == [4, 8, 12]
    assert model_of(jobs["dense"]).keys() == models[1].keys()
    total = sum(v.nbytes for model in models for v in model.values() if v.dtype == np.float32)
    assert [Result(jobs[m].result).info["upload_bytes"] for m in methods] == [0, total, total]
    labels = Result(maker(clients[0], "dataset").result)["test_labels"]
    own = [np.mean(Result(c.result)["checkpoints/test"][-1].argmax(1) == labels) for c in clients]
    assert Result(jobs["isolated"].result).info["accuracy"] == pytest.approx(100 * np.mean(own))

    (clients[1].folder.path / "final.safetensors").unlink()
    with pytest.raises(
        UserError, match=r"needs the clients' weights.*to train these clients again"
    ):
        run_all(tmp_path, {"methods": ["dafl"]}, **SMALL | {"model": "mixed"})


def test_probes_read_the_models_that_the_methods_made(tmp_path):
    vary = {"probe.of": ["isolated", "fused"], "fusefl.calibration_lr": [0.1, 0.2]}
    plan = run_all(tmp_path, {"methods": ["fusefl", "probe"], "vary": vary}, **SMALL)
    fusefl, isolated, fused, _ = (row.job for row in plan.studies["mine"].rows)
    assert [job.rule for job in plan.jobs()].count("train_client") == 1
    assert maker(fused, "fused") is maker(fusefl, "fused")
    for result in (Result(isolated.result), Result(fused.result)):
        assert result["curve/separability/step"].tolist() == [0, 1, 2, 3, 5, 7, 8]
        assert result.info["accuracy"] == result["curve/separability/value"][-1]


def test_no_stage_keeps_modules_from_another_run_of_the_stage_before(tmp_path):
    """As when deleted stages are trained again on a GPU, which does not repeat its bits."""
    plan = run_all(tmp_path, {"methods": ["fusefl"]}, **SMALL)
    first = next(job for job in plan.jobs() if job.rule == "train_stage")
    stored = Result(first.result)
    save_result(Path(first.result), stored.under(""), stored.info | {"fingerprint": "another"})
    later = {job.name for job in plan.jobs() if first in job.after}
    assert later and later <= {job.name for job in Plan(plan.config).pending()}


def test_results_name_the_weights_that_their_clients_started_from(tmp_path):
    start = our_model(16, model="resnet10", stem="cifar", norm="batch", width=4)
    torch.save(start.state_dict(), tmp_path / "start.pt")
    own = {"weights": str(tmp_path / "start.pt"), "fusefl.width": 4}
    plan = run_all(tmp_path, {"methods": ["average", "fusefl", "probe"]}, **SMALL | own)
    (digest,) = {Result(job.result).info["weights_digest"] for job in by_method(plan).values()}
    assert digest
