"""Each method's loss against a plain calculation, and its resuming."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import make_federation, run_interrupted
from fusions import NARROW, make_server
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from oneshot_fl.config.methods import METHODS
from oneshot_fl.errors import UserError
from oneshot_fl.methods import adi, coboosting, dafl, dense, fedavg_oneshot, feddf
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.distillation import divergence

_GENERATOR = {"noise": 8, "generator_width": 4}
TINY = {
    feddf: {"steps": 4},
    dafl: _GENERATOR | {"steps": 4, "student_steps": 3},
    adi: {"steps": 3, "image_steps": 3},
    dense: _GENERATOR | {"generator_steps": 3, "passes": 2},
    coboosting: _GENERATOR | {"generator_steps": 3},
}
OTHER_IMAGES = np.random.default_rng(1).integers(0, 256, (11, 32, 32, 3), np.uint8)
INPUTS = torch.rand(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(6)


def tiny(method, **settings):
    name = method.__name__.rpartition(".")[2]
    return METHODS[name].settings(**{"epochs": 3, "batch_size": 4} | TINY[method] | settings)


@pytest.fixture
def server(tmp_path):
    return make_server(make_federation(tmp_path, **NARROW, normalize="none"))


def ensemble(server, inputs):
    return sum(model(inputs) for model in server.teachers.models) / len(server.teachers.models)


def kl(teacher, student, temperature):
    p, q = (
        (logits.detach() / temperature).double().softmax(1).double()
        for logits in (teacher, student)
    )
    return temperature**2 * entropy(p, q, axis=1)


def statistics_loss(server, inputs):
    distances = []

    def measure(norm, arguments):
        variance, mean = torch.var_mean(arguments[0], (0, 2, 3), correction=0)
        distances.append(mean.dist(norm.running_mean) + variance.dist(norm.running_var))

    for model in copy.deepcopy(server.teachers.models):
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.register_forward_pre_hook(measure)
        model(inputs)
    assert len(distances) == 2 * 12
    return float(sum(distances)) / 2


def test_the_distillation_loss_is_scipys_times_t_squared():
    teacher, student = 5 * torch.randn(2, 7, 10, dtype=torch.float64)
    np.testing.assert_allclose(divergence(student, teacher, 20), kl(teacher, student, 20))


def test_one_shot_averaging_is_the_plain_mean_with_statistics(server):
    first, second = (model.state_dict() for model in server.teachers.models)
    weights = fedavg_oneshot.run(server).weights
    for name in ("conv1.weight", "layer4.0.bn2.running_var", "fc.bias"):
        assert not first[name].equal(second[name])
        np.testing.assert_allclose(weights[name], (first[name] + second[name]) / 2)


@torch.no_grad()
def test_the_loss_of_dense(server):
    logits, guesses = ensemble(server, INPUTS), server.student.eval()(INPUTS)
    disagree = (logits.argmax(1) != guesses.argmax(1)).numpy()
    assert disagree.any()
    fit = statistics_loss(server, INPUTS) + float(F.cross_entropy(logits, LABELS))
    images = dense.DenseImages(server, tiny(dense), "dense")
    expected = fit - np.mean(kl(logits, guesses, 1) * disagree)
    assert float(images.loss(INPUTS, LABELS)) == pytest.approx(expected, abs=1e-4)
    server.student.fc.bias[logits.argmax(1).mode().values] += 100  # now they agree on some
    guesses = server.student(INPUTS)
    expected = fit - np.mean(
        kl(logits, guesses, 1) * (logits.argmax(1) != guesses.argmax(1)).numpy()
    )
    assert float(images.loss(INPUTS, LABELS)) == pytest.approx(expected, abs=1e-3)


@torch.no_grad()
def test_the_loss_of_adi(server):
    logits, guesses = ensemble(server, INPUTS), server.student.eval()(INPUTS)
    soft = [(values / 3).softmax(1).double() for values in (logits, guesses)]
    novelty = np.mean(jensenshannon(*soft, axis=1) ** 2)
    assert float(adi.jensen_shannon(logits, guesses)) == pytest.approx(novelty, abs=1e-6)
    assert float(adi.total_variation(torch.tensor([[[[0.0, 1], [3, 4]]]]))) == 3 + 1
    expected = 10 * statistics_loss(server, INPUTS) + float(F.cross_entropy(logits, LABELS))
    expected += 0.001 * float(adi.total_variation(INPUTS)) - novelty
    loss = adi.InvertedImages(server, tiny(adi)).loss(INPUTS, LABELS)
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_adi_shows_its_images_rolled_by_up_to_an_eighth(server):
    images = adi.InvertedImages(server, tiny(adi))
    images.images.detach()[:, :, 16, 16] = 1
    places = torch.cat([images.jittered(0, step)[0, 0].nonzero() for step in range(100)])
    assert (len(places), places.min(), places.max()) == (100, 16 - 4, 16 + 4)


def test_the_loss_of_dafl(server):
    logits = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log()  # predictions (¾, ¼) and (½, ½)
    expected = -math.log(3 / 4 * 1 / 2) / 2 - 0.001 * 7 - 20 * entropy([5 / 8, 3 / 8])
    assert float(dafl.generator_loss(logits, torch.tensor(7.0))) == pytest.approx(expected)
    headless = copy.deepcopy(server.teachers.models)
    for model in headless:
        model.fc = torch.nn.Identity()
    sizes = sum(model(INPUTS).abs().mean() for model in headless) / 2
    torch.testing.assert_close(server.teachers.with_activation(INPUTS)[1], sizes)


def test_the_loss_the_shift_and_the_weights_of_coboosting(server):
    images = coboosting.BoostedImages(server, tiny(coboosting), "coboosting")
    with torch.no_grad():
        logits, guesses = ensemble(server, INPUTS), server.student.eval()(INPUTS)
        right = logits.softmax(1)[torch.arange(6), LABELS].numpy()
        expected = np.mean((1 - right) * -np.log(right) - kl(logits, guesses, 3))
        assert float(images.loss(INPUTS, LABELS)) == pytest.approx(expected, abs=1e-4)
    assert (images.shifted(INPUTS, 0, 0) - INPUTS).abs().numpy() == pytest.approx(8 / 255, rel=1e-4)

    images.pool.logits[:, 0] = torch.tensor([1.0, -1.0])  # client 0 is right about label 0
    images.reweight(epoch=2)
    step = 2 * 0.01 * 0.99**2
    assert server.teachers.weights.tolist() == pytest.approx([0.5 + step, 0.5 - step])
    server.teachers.weights.copy_(torch.tensor([0.999, 0.001]))
    images.reweight(epoch=2)
    assert server.teachers.weights.tolist() == [1, 0]


def test_the_batch_of_lowest_loss_joins_the_pool(server):
    images, batches, losses = dense.DenseImages(server, tiny(dense), "dense"), [], [5, 2, 3]

    def planted(inputs, labels):
        batches.append(inputs.detach())
        return inputs.mean() + losses[len(batches) - 1]

    images.loss = planted
    for step in range(3):
        images.prepare(1, step)
    ((inputs, targets),) = list(images.pool.lessons(8, 8, range(1)))
    stored = images.pool.images.pixels[4:8].permute(0, 3, 1, 2) / 255
    assert (stored - batches[1]).abs().max() <= 0.51 / 255 < (stored - batches[2]).abs().max()
    torch.testing.assert_close(targets, ensemble(server, inputs))


@pytest.mark.parametrize("augment", ["none", "crop_flip"])
@pytest.mark.parametrize("method", TINY, ids=lambda module: module.__name__)
def test_a_student_resumes_bit_for_bit_and_leaves_its_teachers_alone(tmp_path, method, augment):
    federation = make_federation(tmp_path, **NARROW, augment=augment)
    models = make_server(federation).teachers.models
    before = copy.deepcopy([model.state_dict() for model in models])

    def run(resume):
        return vars(method.run(make_server(federation, models, OTHER_IMAGES), tiny(method), resume))

    np.testing.assert_equal(run_interrupted(run, tmp_path / "state", 5), run(Resume()))
    torch.testing.assert_close([model.state_dict() for model in models], before, atol=0, rtol=0)


def test_a_student_that_diverges_names_its_rate(server):
    with pytest.raises(UserError, match=r"diverged.*`dense\.lr`"):
        dense.run(server, tiny(dense, lr=1e30), Resume())
