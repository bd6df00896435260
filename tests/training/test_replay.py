"""The GPU's paths, on the stand-in device."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import make_ensemble, make_federation, run_interrupted
from fusions import NARROW, fusing_federation, make_server, train_stages
from reference import CPU
from stand_in import CUDA, Graph, stand_in

from oneshot_fl.cluster.checkup import check_paths
from oneshot_fl.methods import METHODS, adi, coboosting, dafl, dense, feddf, fens, nn
from oneshot_fl.models.build import LAYOUT_SWITCH, placed
from oneshot_fl.models.stacked import stacked
from oneshot_fl.store.resume import Resume
from oneshot_fl.training import replay
from oneshot_fl.training.client import train_alone
from oneshot_fl.training.loop import Trainer
from oneshot_fl.training.server import Teachers

pytestmark = pytest.mark.slow

QUICK = {"model": "cnn", "lr": 1e-3}


def train(folder, device, resume=None, **settings):
    federation = make_federation(folder, device=device, **QUICK | settings)
    return train_alone(federation, 1, resume or Resume(), lambda *_: None)


def test_the_stand_in_catches_a_tensor_left_on_the_cpu(tmp_path):
    offsets = torch.zeros(10)
    with stand_in():
        federation = make_federation(tmp_path, device=CUDA, **QUICK)
        model, step = federation.starting_model(0), federation.settings.training
        trainer = Trainer(model, step, CUDA, loss=lambda x, y: F.cross_entropy(x + offsets, y))
        with pytest.raises(RuntimeError, match=r"aten\.add was given a tensor that is left on"):
            trainer.train_epoch(federation.training_set(0), 0.1, federation.batch_order(0, 0))
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(federation.test_set().labels)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda x: x.sum().item(), "a read back"),
        (lambda x: x.cpu(), "a read back"),
        (lambda x: x.tolist(), "a read back"),
        (lambda x: x[x > 0], "a read back"),
        (lambda x: x if x.any() else None, "a read back"),
        (lambda x: torch.ones(2).to(x.device), "a copy from the host"),
        (lambda x: x.new_tensor([1, 2]), "a copy from the host"),
        (lambda x: x[[0, 1]], "a copy from the host"),
    ],
)
def test_a_step_that_waits_for_the_device_is_named_and_runs_eagerly(mistake, reason, capsys):
    with stand_in() as graphs:
        total = torch.zeros(2, device=CUDA)
        step = replay.replayed(lambda x: mistake(total.add_(x)), [[total]], CUDA, "Steps")
        for _ in range(2):
            step(torch.full((2,), 3.0, device=CUDA))
        assert (total.tolist(), graphs) == ([6, 6], [])  # found before any capture began
    assert capsys.readouterr().out.count(f"No CUDA graph: {reason}") == 1


def test_a_graph_that_built_in_a_number_is_named_and_not_used(capsys):
    with stand_in():
        total, calls = torch.zeros(2, device=CUDA), torch.tensor(0.0)
        step = replay.replayed(lambda x: total.add_(x * calls.add_(1)), [[total]], CUDA, "Steps")
        step(torch.ones(2, device=CUDA))
    assert "No CUDA graph: its result differs" in capsys.readouterr().out


def test_a_methods_own_loss_draws_anew_at_every_step(tmp_path):
    def draws_on(device):
        draws, own = [], np.random.default_rng(0)

        def loss(client, images, labels):
            draws.append(float(torch.rand(())) * own.random())
            return F.cross_entropy(client.model(images), labels, label_smoothing=draws[-1] / 100)

        federation = make_federation(tmp_path, device=device, **QUICK)
        train_alone(federation, 1, Resume(), lambda *_: None, lambda client: partial(loss, client))
        return draws

    expected = draws_on(CPU)
    with stand_in():
        assert draws_on(CUDA) == expected
    assert len(set(expected)) == 3 * 4


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "resnet10", "affinity": 5, "layer_lr_decay": 0.9, "weight_decay": 0.1},
        {"momentum": 0.9, "freeze": 0.4, "softmax": "balanced", "augment": "rotate_flip"},
        {"model": "lenet", "optimizer": "adamw", "weight_decay": 1, "affinity": 1},
    ],
    ids=str,
)
def test_replayed_steps_follow_the_batches_and_the_schedule(tmp_path, settings):
    eager = train(tmp_path, CPU, **settings)
    with stand_in() as graphs:
        replayed = train(tmp_path, CUDA, **settings)
    # After its check, one has each epoch's three full batches and the other the rest.
    assert [len(graph.replayed_on) for graph in graphs] == [1 + 3 * 3, 1 + 3]
    np.testing.assert_allclose(replayed["loss"], eager["loss"], rtol=1e-4)
    np.testing.assert_allclose(replayed["checkpoints/test"], eager["checkpoints/test"], atol=1e-3)


@pytest.mark.parametrize("step", [{"momentum": 0.9}, {"model": "lenet", "optimizer": "adam"}])
def test_the_check_leaves_no_trace_in_a_resumed_run(tmp_path, step):
    def run(resume):
        return train(tmp_path, CUDA, resume, **step)

    with stand_in():
        np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 5), run(Resume()))


def layouts_in(model, inputs):
    """Whether each convolution's input and weight are channels-last, where their shapes tell."""
    seen = set()

    def note(conv, given, output):
        tensors = (each for each in (given[0], conv.weight) if each.shape[-1] > 1)
        seen.update(not each.is_contiguous() for each in tensors)

    for conv in (module for module in model.modules() if isinstance(module, torch.nn.Conv2d)):
        conv.register_forward_hook(note)
    return seen, model(inputs).cpu()


@pytest.mark.parametrize(
    ("norm", "precision", "switch", "is_last"),
    [
        ("batch", "fp32", "", False),
        ("batch", "tf32", "", True),
        ("batch", "bf16", "", True),
        ("group", "bf16", "", False),
        ("group", "fp32", "1", True),
        ("batch", "bf16", "0", False),
    ],
)
def test_a_gpu_takes_one_layout_throughout(tmp_path, monkeypatch, norm, precision, switch, is_last):
    monkeypatch.setenv(LAYOUT_SWITCH, switch)
    federation = make_federation(tmp_path, **NARROW | {"norm": norm})
    inputs, model = next(federation.test_set().in_order()), federation.starting_model(0).eval()
    on_cpu, expected = layouts_in(placed(federation.starting_model(0).eval(), CPU), inputs)
    with stand_in():
        placed(model, CUDA)  # as a model may be placed twice, and the last time counts
        seen, found = layouts_in(placed(model, CUDA, precision), inputs.to(CUDA))
    assert (on_cpu, seen) == ({True}, {is_last})
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_stacked_teachers_stay_channels_first(tmp_path):
    federation = make_federation(tmp_path, **NARROW)
    with stand_in():
        models = [placed(federation.starting_model(client), CUDA, "bf16") for client in (0, 1)]
        inputs = federation.test_set().first().to(CUDA)
        assert layouts_in(stacked(models, CUDA, "bf16"), inputs)[0] == {False}


def test_fusefls_frozen_modules_are_replayed_too(tmp_path, capsys):
    def fused(device):
        own = {"augment": "crop_flip", "epochs": 4, "batch_size": 4, "lr": 1e-3}
        return train_stages(fusing_federation(tmp_path, 2, (10, 4), device=device, **own)).shared

    expected = fused(CPU)[-1]
    with stand_in() as graphs:
        found = fused(CUDA)[-1]
    log = capsys.readouterr().out
    assert "No CUDA graph" not in log and log.count("Frozen features of") == 3
    # Each of the second stage's three steps has one before it, which is replayed as often.
    replays = [len(graph.replayed_on) for graph in graphs[3:]]
    assert replays[::2] == replays[1::2] and min(replays) > 2
    for name, weights in expected.items():
        np.testing.assert_allclose(found[name], weights, atol=1e-4, err_msg=name)


GENERATOR = {"noise": 8, "generator_width": 4}
STUDENTS = {
    feddf: ({"steps": 3, "lr": 1e-4}, 2),
    dafl: (GENERATOR | {"steps": 3, "student_steps": 2}, 3),
    adi: ({"steps": 2, "image_steps": 3, "image_lr": 1e-3}, 3),
    dense: (GENERATOR | {"generator_steps": 3}, 3),
    coboosting: (GENERATOR | {"generator_steps": 3}, 3),
}


@pytest.mark.parametrize("method", STUDENTS, ids=lambda module: module.__name__)
def test_a_student_learns_from_graphs_as_on_the_cpu(tmp_path, method, capsys):
    own, count = STUDENTS[method]
    settings = METHODS[method.__name__.rpartition(".")[2]].server.settings(
        epochs=2, batch_size=4, **own
    )
    other_images = np.random.default_rng(1).integers(0, 256, (8, 32, 32, 3), np.uint8)

    def learned(device):
        federation = make_federation(tmp_path, device=device, **QUICK)
        models = [federation.starting_model(client) for client in (0, 1)]
        server = make_server(federation, models, other_images)
        start = server.student.fc.weight.detach().cpu().numpy().copy()
        if method is feddf:
            start = server.teachers.mean_weights()["fc.weight"].cpu().numpy()
        outcome = method.run(server, settings, Resume())
        return outcome.weights["fc.weight"] - start, outcome.curves

    expected, expected_curves = learned(CPU)
    with stand_in() as graphs:
        found, curves = learned(CUDA)
    assert "No CUDA graph" not in capsys.readouterr().out
    assert [len(graph.replayed_on) > 2 for graph in graphs] == [True] * count
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
    assert curves.keys() == expected_curves.keys()
    for name, (_, values) in curves.items():
        np.testing.assert_allclose(values, expected_curves[name][1], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("method", "settings", "steps"),
    [(nn, nn.NNSettings(epochs=3, lr=0.01), [10, 4]), (fens, fens.FensSettings(rounds=5), [6])],
)
def test_aggregators_learn_from_graphs_as_on_the_cpu(method, settings, steps):
    expected = method.run(make_ensemble(), settings, CPU, Resume())
    with stand_in() as graphs:
        found = method.run(make_ensemble(), settings, CUDA, Resume())
    assert [len(graph.replayed_on) for graph in graphs] == steps
    for name, weights in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], weights, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "networks"),
    [
        (NARROW | {"model": "mixed"}, 3),
        ({"model": "resnet8", "width": 4}, 1),
        ({"model": "lenet"}, 1),
    ],
    ids=str,
)
def test_teachers_as_one_batch_give_what_they_give_one_by_one(tmp_path, settings, networks):
    federation = make_federation(tmp_path, **settings)
    models = [federation.starting_model(client) for client in range(4)]
    draw = torch.Generator().manual_seed(0)
    for value in (v for model in models for v in model.state_dict().values() if v.ndim == 1):
        value.uniform_(0.5, 1.5, generator=draw)

    def seen():
        logits, total = teachers.with_activation(inputs)
        if settings.get("norm") == "batch":
            total = total + teachers.with_statistics_loss(inputs)[1]
        slope = torch.autograd.grad(total + logits.sum(), inputs)[0]
        return [each.cpu() for each in (teachers.each(inputs), total, slope)]

    with stand_in():
        teachers = Teachers(models, "fp32", CUDA)
        inputs = torch.rand(3, 3, 32, 32, generator=draw).to(CUDA).requires_grad_()
        expected = seen()
        with teachers.as_one_batch():
            found = seen()
            assert len(teachers._running) == networks
    for one, other in zip(found, expected, strict=True):
        assert (one - other).norm() < 1e-4 * other.norm()


SMALL = {"model": "cnn", "width": 4, "timed_steps": 1}


def test_the_checkup_passes_each_path_of_a_sound_device():
    with stand_in():
        checks = check_paths("cuda", "fp32", **SMALL)
    assert [(c.name, c.refusal) for c in checks if c.ok and c.images_per_second > 0] == [
        (name, None)
        for name in (
            *("eager", "graphed client", "clients together", "large batch"),
            *("student", "generator", "aggregator"),
        )
    ]


def test_the_checkup_finds_graphs_that_go_wrong_after_their_own_check(monkeypatch):
    real = Graph.replay
    monkeypatch.setattr(Graph, "replay", lambda graph: graph.replayed_on or real(graph))
    with stand_in():
        checks = check_paths("cuda", "fp32", **SMALL)
    assert [check.name for check in checks if check.ok] == ["eager"]


def test_the_checkup_passes_and_names_a_path_whose_graph_is_refused(monkeypatch):
    monkeypatch.setattr(replay, "_agrees", lambda *_: False)
    with stand_in():
        checks = check_paths("cuda", "fp32", **SMALL)
    assert all(check.ok for check in checks)
    assert [check.name for check in checks if not check.refusal] == ["eager"]


def test_on_the_cpu_the_checkup_measures_speeds():
    names = [c.name for c in check_paths("cpu", "fp32", **SMALL) if c.ok and c.images_per_second]
    assert names == ["eager", "student", "generator", "aggregator"]
