"""`make test-gpu`. These need a CUDA device, and fail without one. They need no Snakemake."""

import numpy as np
import pytest
import torch
from federations import make_ensemble, make_federation, run_interrupted
from fusions import NARROW, fusing_federation, make_server, train_stages
from reference import CPU

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.errors import UserError
from oneshot_fl.heads.backbones import Backbone, describe_backbone
from oneshot_fl.methods import (
    METHODS,
    adi,
    coboosting,
    dafl,
    dense,
    fedadam,
    feddf,
    fens,
    nn,
    probe,
)
from oneshot_fl.methods.fedadam import FedAdamSettings
from oneshot_fl.methods.fens import FensSettings
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.methods.probe import ProbeSettings
from oneshot_fl.runtime.devices import open_device
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.local import train_alone
from oneshot_fl.training.loop import Trainer
from oneshot_fl.training.numerics import configure_numerics

pytestmark = pytest.mark.gpu
CLIENT = {"model": "resnet18", "width": 64, "lr": 1e-4, "momentum": 0.5, "weight_decay": 0.01}


@pytest.fixture(scope="module")
def cuda():
    configure_numerics(1)
    return open_device("cuda", "fp32", {})


@pytest.fixture(autouse=True)
def no_graph_is_given_up(capsys):
    yield
    assert "No CUDA graph" not in capsys.readouterr().out


def train(folder, device, resume=None, **settings):
    federation = make_federation(folder, device=device, **CLIENT | settings)
    return train_alone(federation, 1, resume or Resume(), lambda *_: None)


@pytest.mark.parametrize(
    "settings",
    [{}, NARROW | {"augment": "rotate_flip"}, {"affinity": 1, "freeze": 0.25}],
    ids=str,
)
def test_a_client_trains_as_on_the_cpu(tmp_path, cuda, settings):
    on_gpu, on_cpu = (train(tmp_path, device, **settings) for device in (cuda, CPU))
    np.testing.assert_allclose(on_gpu["loss"], on_cpu["loss"], rtol=0.02)
    np.testing.assert_allclose(on_gpu["checkpoints/test"], on_cpu["checkpoints/test"], atol=0.1)


@pytest.mark.parametrize(
    "settings",
    [{}, NARROW, {"affinity": 1, "layer_lr_decay": 0.9, "momentum": 0}],
    ids=str,
)
def test_the_graph_is_used_and_trains_as_eager_steps_do(
    tmp_path, cuda, settings, monkeypatch, capsys
):
    replayed = train(tmp_path, cuda, **settings)
    assert "Steps run as a CUDA graph" in capsys.readouterr().out
    monkeypatch.setenv("ONESHOT_FL_CUDA_GRAPHS", "0")
    np.testing.assert_allclose(
        replayed["loss"], train(tmp_path, cuda, **settings)["loss"], rtol=0.02
    )
    assert "CUDA graph" not in capsys.readouterr().out


def test_training_goes_on_after_a_capture_fails(tmp_path, cuda, capsys):
    def reading_back(logits, labels):
        loss = torch.nn.functional.cross_entropy(logits, labels)
        assert loss.item() > 0
        return loss

    federation = make_federation(tmp_path, device=cuda)
    step, samples = StepSettings.pick(federation.settings), federation.training_set(1)
    losses = [
        Trainer(federation.starting_model(0), step, cuda, loss=reading_back, graph=graph)
        .train_epoch(samples, 1e-4, federation.batch_order(1, 0))
        .item()
        for graph in (True, False)
    ]
    assert "No CUDA graph" in capsys.readouterr().out
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_a_client_resumes(tmp_path, cuda):
    resumed = run_interrupted(lambda resume: train(tmp_path, cuda, resume), tmp_path / "state", 4)
    np.testing.assert_allclose(resumed["loss"], train(tmp_path, cuda)["loss"], rtol=0.02)


def test_bf16_trains_or_is_refused(tmp_path, cuda):
    if torch.cuda.get_device_capability() < (8, 0):
        with pytest.raises(UserError, match="no bf16"):
            open_device("cuda", "bf16", {})
    else:
        loss = train(tmp_path, cuda, precision="bf16")["loss"]
        np.testing.assert_allclose(loss, train(tmp_path, cuda)["loss"], rtol=0.1)


def test_fedadam_runs_as_on_the_cpu(tmp_path, cuda):
    settings = FedAdamSettings(rounds=2, lr=1e-4)
    on_gpu, on_cpu = (
        fedadam.run(make_federation(tmp_path, device=device), settings, Resume()).weights
        for device in (cuda, CPU)
    )
    np.testing.assert_allclose(on_gpu["fc.weight"], on_cpu["fc.weight"], atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings"), [(nn, NNSettings(epochs=20)), (fens, FensSettings(rounds=20))]
)
def test_aggregators_train_as_on_the_cpu(cuda, method, settings):
    on_gpu, on_cpu = (
        method.run(make_ensemble(), settings, d, Resume()).weights for d in (cuda, CPU)
    )
    np.testing.assert_allclose(on_gpu["2.weight"], on_cpu["2.weight"], atol=1e-4)


@pytest.mark.parametrize("augment", ["none", "crop_flip"])
def test_fusefls_stages_train_as_on_the_cpu(tmp_path, cuda, augment):
    on_gpu, on_cpu = (
        train_stages(fusing_federation(tmp_path, 4, device=device, augment=augment, lr=1e-4))
        for device in (cuda, CPU)
    )
    for name, weights in on_cpu.shared[-1].items():
        np.testing.assert_allclose(on_gpu.shared[-1][name], weights, atol=1e-2, err_msg=name)


GENERATOR = {"noise": 8, "generator_width": 4}
STUDENTS = {
    feddf: {"steps": 3, "lr": 1e-5},
    dafl: GENERATOR | {"steps": 3},
    adi: {"steps": 3, "image_steps": 2, "image_lr": 1e-3},
    dense: GENERATOR | {"generator_steps": 2},
    coboosting: GENERATOR | {"generator_steps": 2},
}


@pytest.mark.parametrize("method", STUDENTS, ids=lambda module: module.__name__)
def test_a_student_learns_as_on_the_cpu(tmp_path, cuda, method):
    own = {"epochs": 2, "batch_size": 8, "lr": 1e-3} | STUDENTS[method]
    settings = METHODS[method.__name__.rpartition(".")[2]].settings(**own)
    other_images = np.random.default_rng(1).integers(0, 256, (16, 32, 32, 3), np.uint8)

    def student(device):
        federation = make_federation(tmp_path, device=device, **NARROW)
        return method.run(make_server(federation, None, other_images), settings, Resume()).weights

    np.testing.assert_allclose(student(cuda)["fc.weight"], student(CPU)["fc.weight"], atol=1e-3)


def test_the_probes_estimate_as_on_the_cpu(tmp_path, cuda):
    def pooled(position, x):
        return torch.nn.functional.avg_pool2d(x, 4)

    def estimates(device):
        federation = make_federation(tmp_path, device=device, **NARROW)
        settings = ProbeSettings(epochs=1, linear_epochs=1, batch_size=8, lr=1e-4)
        return probe.run(pooled, federation, settings, Resume()).curves["label_information"][1]

    np.testing.assert_allclose(estimates(cuda), estimates(CPU), atol=0.05)


@pytest.mark.parametrize("settings", [{"soup_members": 2}, {"softmax": "balanced"}], ids=str)
def test_one_shot_training_is_as_on_the_cpu(tmp_path, cuda, settings):
    on_gpu, on_cpu = (train(tmp_path, device, **settings) for device in (cuda, CPU))
    np.testing.assert_allclose(on_gpu["loss"], on_cpu["loss"], rtol=0.02)


def test_a_backbone_gives_the_cpus_features(cuda):
    shape = {"model": "resnet18", "stem": "imagenet", "width": 64, "image_size": 64}
    pixels = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
    on_gpu, on_cpu = (Backbone(describe_backbone(shape, {}), {}, d)(pixels) for d in (cuda, CPU))
    torch.testing.assert_close(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)
