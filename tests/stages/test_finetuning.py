"""Studies whose clients fine-tune a pre-trained model, and store only what they trained."""

import numpy as np
import onnxruntime
import pytest
import torch
from backbones import write_resnet, write_transformer
from digit_files import write_digits
from federations import run_interrupted
from pipeline import maker, results, run_plan

from oneshot_fl import api
from oneshot_fl.config.load import parse_config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.plan import Plan
from oneshot_fl.stages.federation import open_federation
from oneshot_fl.store.results import Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import train_alone
from oneshot_fl.training.optimizers import scheduled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finetuning")
    write_digits(folder / "data/train", range(3), 14)
    write_digits(folder / "data/test", range(3), 6, start=50)
    write_transformer(folder / "vit")
    write_resnet(folder / "resnet.safetensors")
    return folder


def planned(files, methods, tune=None, **settings):
    usual = {"dataset": "own", "clients": 2, "partition": "iid", "epochs": 2, "batch_size": 8}
    usual |= {"model": "from_weights", "weights": str(files / "vit"), "holdout": 0.2}
    study = {"set": usual | settings, "methods": methods, "tune": tune or {}}
    top = {"results_dir": files / "results", "datasets": {"own": {"path": files / "data"}}}
    return Plan(parse_config(top | {"device": "cpu", "run": ["mine"], "studies": {"mine": study}}))


def final(result):
    return Result(Result(result).path.with_name("final.safetensors")).under("")


def assert_predicts_as_scored(result, files):
    labels = api.predict(result.path.parent, files / "data/test")["label"].astype(int)
    assert list(labels) == list(result["predictions"][0]), result.path


@pytest.mark.parametrize(
    ("model", "finetune"),
    [
        ("from_weights", "full"),
        ("from_weights", "lora"),
        ("from_weights", "classifier"),
        ("resnet18", "lora"),
    ],
)
def test_clients_send_what_they_store_and_models_label_as_they_were_scored(files, model, finetune):
    resnet = {"weights": str(files / "resnet.safetensors"), "image_size": 16}
    settings = {"model": model, "finetune": finetune} | (resnet if model == "resnet18" else {})
    plan = run_plan(planned(files, ["average", "task_arithmetic"], **settings))
    clients = maker(plan.studies["mine"].rows[1].job, "clients")
    stored = [final(client.result) for client in clients]
    for result in results(plan):
        assert result.info["upload_bytes"] == sum(v.nbytes for s in stored for v in s.values())
        assert_predicts_as_scored(result, files)
    start = open_federation(clients[0]).starting_model(0).state_dict()
    assert not any(np.array_equal(v, start[k]) for k, v in stored[0].items() if "weight" in k)
    assert (len(stored[0]) == 2) == (finetune == "classifier")


def test_lora_updates_merge_as_products(files):
    methods = ["fedavg_oneshot", "task_arithmetic"]
    plan = run_plan(planned(files, methods, finetune="lora", lr=0.05, clients=3))
    job = plan.studies["mine"].rows[0].job
    clients = [final(client.result) for client in maker(job, "clients")]
    layer = next(name for name in clients[0] if ".lora_A" in name).partition(".lora_A")[0]
    a, b = (np.stack([c[f"{layer}.lora_{x}.default.weight"] for c in clients]) for x in "AB")
    start = job.input("weights")[f"{layer.removeprefix('encoder.model.')}.weight"]
    assert np.abs((b @ a).mean(0) - b.mean(0) @ a.mean(0)).max() > 1e-4
    for result in results(plan):
        merged = final(result.path)
        np.testing.assert_allclose(merged[f"{layer}.weight"], start + (b @ a).mean(0), atol=1e-6)
        assert {name for name in merged if "attention" not in name} == {"fc.weight", "fc.bias"}


def test_the_other_families_take_such_clients(files):
    methods = ["central", "gaussian_head", "fedsra", "regmean", "fisher_merge", "ties", "dare"]
    methods += ["fedfisher", "fedov", "fafi", "coboosting"]
    student = {"epochs": 1, "batch_size": 4, "generator_width": 4, "generator_steps": 1}
    short = {"fedfisher.steps": 2, "coboosting": student}
    plan = run_plan(planned(files, methods, finetune="lora", **short))
    rounds = run_plan(planned(files, ["fedavg"], **{"fedavg.rounds": 1}))
    for result in (*results(plan), *results(rounds)):
        assert_predicts_as_scored(result, files)
    assert sum(job.rule == "fetch_backbone" for job in plan.jobs()) == 1


def test_a_model_exports_with_its_preprocessing(files, tmp_path):
    (result,) = results(run_plan(planned(files, ["task_arithmetic"], finetune="lora")))
    model = api.export(result.path, out := tmp_path / "model.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (3, *[model.image_size] * 2, 3), np.uint8)
    _, exported = onnxruntime.InferenceSession(out).run(None, {"images": pixels})
    np.testing.assert_allclose(exported, model.probabilities(pixels), atol=2e-3)


def test_tune_chooses_a_scale_and_trains_no_client_again(files):
    plan = run_plan(planned(files, ["ties"], {"ties.scale": [1, 2]}, finetune="lora"))
    assert len(results(plan)[0].info["scores"]) == 2
    assert sum(job.rule == "train_client" for job in plan.jobs()) == 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_client_that_is_stopped_again_and_again_ends_bit_identical(files, tmp_path, precision):
    plan = planned(files, ["average"], finetune="lora", precision=precision)
    run_plan(plan, skipped_rules=["train_client"])
    federation = open_federation(next(job for job in plan.jobs() if job.rule == "train_client"))

    def train(resume):
        return train_alone(federation, 0, resume, lambda *_: None)

    np.testing.assert_equal(run_interrupted(train, tmp_path / "state", 3), train(Resume()))


def test_the_linear_schedule_is_that_of_transformers():
    from transformers import get_linear_schedule_with_warmup

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    (theirs,) = get_linear_schedule_with_warmup(optimizer, 4, 40).lr_lambdas
    ours = [scheduled(1, "linear", step // 10, 4, step % 10 / 10) for step in range(40)]
    assert ours == pytest.approx([theirs(step) for step in range(40)])


@pytest.mark.parametrize(
    ("settings", "rates"),
    [({}, (1e-4, 100)), ({"finetune": "lora"}, (1e-3, 10)), ({"lr": 0.002}, (0.002, 5))],
)
def test_the_new_classifier_has_its_own_rate(files, settings, rates):
    training = planned(files, ["average"], **settings).studies["mine"].rows[0].job.settings.training
    assert (training.optimizer, training.lr, training.classifier_lr_factor) == ("adamw", *rates)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("fedavg", {"finetune": "lora"}, "average LoRA's factors"),
        ("average", {"finetune": "lora", "soup_members": 2, "optimizer": "sgd"}, "LoRA's factors"),
        ("average", {"soup_members": 2}, "Use `optimizer: sgd`"),
        ("dense", {}, "needs BatchNorm layers that learn"),
        ("fusefl", {}, "looks inside a ResNet"),
        ("ties", {"same_init": False}, "changes to one start"),
        ("average", {"weights": "random"}, "Set `weights` to the Hub id"),
        ("average", {"normalize": "half"}, "has its own"),
        ("average", {"freeze": 0.5}, "`freeze` is set"),
        ("average", {"model": "resnet18"}, "Use `model: from_weights`"),
        ("average", {"model": "cnn", "weights": "random", "finetune": "lora"}, "needs pre-trained"),
    ],
)
def test_what_cannot_work_is_refused_when_planning(files, method, settings, message):
    with pytest.raises(UserError, match=message):
        planned(files, [method], **settings).jobs()
