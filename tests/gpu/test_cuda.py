"""`make test-gpu`. These need a CUDA device, and fail without one. They need no Snakemake."""

from functools import partial

import numpy as np
import pytest
import torch
from federations import StopAfter, make_ensemble, make_federation, run_interrupted
from fusions import NARROW, fusing_federation, make_server, train_stages
from reference import CPU

from oneshot_fl.cluster.checks import Trial, trial_of
from oneshot_fl.cluster.checkup import check_paths
from oneshot_fl.cluster.choices import time_choices
from oneshot_fl.config.load import parse_config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import StepSettings
from oneshot_fl.errors import UserError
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
from oneshot_fl.models.backbones import Backbone, describe_backbone
from oneshot_fl.models.build import LAYOUT_SWITCH
from oneshot_fl.plan.plan import Plan
from oneshot_fl.store.resume import Resume, Stopped
from oneshot_fl.training.client import train_alone
from oneshot_fl.training.devices import open_device, room_for, start_torch
from oneshot_fl.training.loop import Trainer
from oneshot_fl.training.replay import replayed
from oneshot_fl.training.streams import run_on_streams

pytestmark = pytest.mark.gpu
CLIENT = {"model": "resnet18", "width": 64, "lr": 1e-4, "momentum": 0.5, "weight_decay": 0.01}


@pytest.fixture
def cuda():
    return start_torch("cuda", "fp32", 1, {})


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
@pytest.mark.parametrize("channels_last", ["0", "1"])
def test_a_client_trains_as_on_the_cpu(tmp_path, cuda, settings, channels_last, monkeypatch):
    monkeypatch.setenv(LAYOUT_SWITCH, channels_last)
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
    assert "run as a CUDA graph" in capsys.readouterr().out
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


@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_each_path_agrees_with_the_cpu_or_its_precision_is_refused(cuda, precision):
    if precision != "fp32" and torch.cuda.get_device_capability() < (8, 0):
        with pytest.raises(UserError, match=f"no {precision}"):
            open_device("cuda", precision, {})
    else:
        assert [check for check in check_paths("cuda", precision) if not check.ok] == []


def test_fp32_keeps_the_digits_that_tf32_drops(cuda):
    draw = torch.Generator().manual_seed(0)
    maps, weight = (torch.randn(256, 256, side, side, generator=draw) for side in (8, 3))
    products = torch.nn.functional.conv2d, lambda a, b: a.flatten(1) @ a.flatten(1).roll(1, 1).T

    def errors(precision):
        start_torch("cuda", precision, 1, {})
        for product in products:
            exact = product(maps.double(), weight.double())
            yield (product(maps.to(cuda), weight.to(cuda)).cpu() - exact).norm() / exact.norm()

    assert max(errors("fp32")) < 3e-5
    if torch.cuda.get_device_capability() >= (8, 0):
        assert min(errors("tf32")) > 1e-4


# torch has 32 streams, so of 34 some share one. With 3 at once, later clients take over a stream.
@pytest.mark.parametrize(("count", "at_once"), [(4, None), (34, None), (8, 3)])
def test_clients_train_together_as_alone_and_one_that_fails_loses_no_other(
    tmp_path, cuda, count, at_once
):
    federation = make_federation(tmp_path, range(9, 9 + count), device=cuda, **CLIENT | NARROW)
    together = {}

    def run(client, resume):
        return train_alone(federation, client, resume, lambda *_: None)

    tasks = [lambda c=c: together.update({c: run(c, Resume())}) for c in range(count)]
    tasks.append(lambda: run(0, StopAfter(tmp_path / "state", 3)))
    errors = run_on_streams(tasks, cuda, at_once=at_once)
    assert [type(error) for error in errors] == [type(None)] * count + [Stopped]
    for client in (0, 1, count - 2, count - 1):
        np.testing.assert_allclose(
            together[client]["loss"], run(client, Resume())["loss"], rtol=0.02
        )


def test_clients_together_draw_the_random_numbers_that_they_would_alone(cuda):
    def draws(seed, into):
        torch.manual_seed(seed)
        noisy = replayed(lambda x: x + torch.rand_like(x), [], cuda, "Draws")
        for _ in range(5):
            Resume().save_if_due()
            into += noisy(torch.zeros(3, device=cuda)).tolist()

    expected, found = ([[], []] for _ in range(2))
    for seed in (0, 1):
        draws(seed, expected[seed])
    errors = run_on_streams([lambda s=s: draws(s, found[s]) for s in (0, 1)], cuda)
    assert (errors, found) == ([None, None], expected)
    assert len(set(found[0] + found[1])) == 30


def test_the_reports_clients_together_take_no_more_memory_than_planned(tmp_path, cuda):
    report = {"clients": 20, "model": "resnet18", "batch_size": 16, "epochs": 2}
    study = {"set": report | {"dataset": "cifar10", "weights": "random"}, "methods": ["average"]}
    config = {"results_dir": tmp_path / "results", "run": ["one"], "studies": {"one": study}}
    planned = trial_of(Plan(parse_config(config)), None).gpu_bytes
    count = min(20, room_for(planned))
    federation = make_federation(
        tmp_path, [300] * count, device=cuda, **CLIENT | {"batch_size": 16}
    )
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    tasks = [partial(train_alone, federation, c, Resume(), lambda *_: None) for c in range(count)]
    assert run_on_streams(tasks, cuda) == [None] * count
    assert torch.cuda.max_memory_reserved() <= count * planned


def test_the_doctor_times_every_choice(cuda):
    settings = {"model": "resnet18", "width": 64, "batch_size": 16, "precision": "fp32"}
    trial = Trial(settings=settings, clients=4, at_once=4, gpu_bytes=1e9, is_limited=True, steps=20)
    _, *timed = time_choices(trial, ["fp32"])
    assert [each.text.count("images/s") for each in timed] == [2, 2, 2, 2], timed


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
def test_fusefls_stages_train_as_on_the_cpu(tmp_path, cuda, augment, capsys):
    on_gpu, on_cpu = (
        train_stages(fusing_federation(tmp_path, 4, device=device, augment=augment, lr=1e-4))
        for device in (cuda, CPU)
    )
    for name, weights in on_cpu.shared[-1].items():
        np.testing.assert_allclose(on_gpu.shared[-1][name], weights, atol=1e-2, err_msg=name)
    log = capsys.readouterr().out
    assert "No CUDA graph" not in log and ("Frozen features of" in log) == (augment != "none")


GENERATOR = {"noise": 8, "generator_width": 4}
STUDENTS = {
    feddf: {"steps": 3, "lr": 1e-5},
    dafl: GENERATOR | {"steps": 3},
    adi: {"steps": 3, "image_steps": 2, "image_lr": 1e-3},
    dense: GENERATOR | {"generator_steps": 2},
    coboosting: GENERATOR | {"generator_steps": 2},
}


@pytest.mark.parametrize("method", STUDENTS, ids=lambda module: module.__name__)
@pytest.mark.parametrize("stacks", ["1", "0"])
def test_a_student_learns_as_on_the_cpu(tmp_path, cuda, method, stacks, monkeypatch, capsys):
    monkeypatch.setenv("ONESHOT_FL_STACK_TEACHERS", stacks)
    own = {"epochs": 2, "batch_size": 8, "lr": 1e-3} | STUDENTS[method]
    settings = METHODS[method.__name__.rpartition(".")[2]].server.settings(**own)
    other_images = np.random.default_rng(1).integers(0, 256, (16, 32, 32, 3), np.uint8)

    def student(device):
        federation = make_federation(tmp_path, device=device, **NARROW)
        return method.run(make_server(federation, None, other_images), settings, Resume()).weights

    np.testing.assert_allclose(student(cuda)["fc.weight"], student(CPU)["fc.weight"], atol=1e-3)
    log = capsys.readouterr().out
    assert "The student's steps of 8 run as a CUDA graph" in log
    assert "No CUDA graph" not in log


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
    on_gpu, on_cpu = (
        Backbone(describe_backbone(RunSettings(shape), {}), {}, d)(pixels) for d in (cuda, CPU)
    )
    torch.testing.assert_close(on_gpu, on_cpu, rtol=1e-3, atol=1e-3)
