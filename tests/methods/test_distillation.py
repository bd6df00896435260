"""Each method's loss against a plain calculation, and its resuming."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import StopAfter, make_federation, run_interrupted
from fusions import NARROW, make_server
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from oneshot_fl.data.augment import augment, draw_augmentation
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS, adi, coboosting, dafl, dense, fedavg_oneshot, feddf
from oneshot_fl.methods.adi.images import InvertedImages, jensen_shannon, total_variation
from oneshot_fl.methods.coboosting.images import BoostedImages
from oneshot_fl.methods.dafl.images import LastingGenerator, generator_loss
from oneshot_fl.methods.dense.images import DenseImages
from oneshot_fl.store.results import Result, fingerprint, save_result
from oneshot_fl.store.resume import Resume, Stopped
from oneshot_fl.training.distillation import (
    SYNTHESIS_CURVES,
    TransferSet,
    distil,
    divergence,
    student_sgd,
)

pytestmark = pytest.mark.slow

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
    return METHODS[name].server.settings(**{"epochs": 3, "batch_size": 4} | TINY[method] | settings)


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
    fit = 2 * statistics_loss(server, INPUTS) + float(F.cross_entropy(logits, LABELS))
    images = DenseImages(server, tiny(dense), "dense")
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
    assert float(jensen_shannon(logits, guesses)) == pytest.approx(novelty, abs=1e-6)
    assert float(total_variation(torch.tensor([[[[0.0, 1], [3, 4]]]]))) == 3 + 1
    expected = 10 * statistics_loss(server, INPUTS) + float(F.cross_entropy(logits, LABELS))
    expected += 0.001 * float(total_variation(INPUTS)) - novelty
    loss = InvertedImages(server, tiny(adi)).loss(INPUTS, LABELS)
    assert float(loss) == pytest.approx(expected, rel=1e-5)


def test_adi_shows_its_images_rolled_by_up_to_an_eighth(server):
    images = InvertedImages(server, tiny(adi))
    images.images.detach()[:, :, 16, 16] = 1
    shown = []

    def planted(pixels, labels):
        shown.append(pixels[0, 0].detach())
        return -(pixels * pixels.detach()).sum()

    images.loss, images.synthesis_steps = planted, 200
    for step in range(1, 101):
        images.synthesize(0, step)
    places = torch.cat([pixels.nonzero() for pixels in shown])  # more, if a slope went astray
    assert (len(places), places.min(), places.max()) == (100, 16 - 4, 16 + 4)


def test_the_loss_of_dafl(server):
    logits = torch.tensor([[3.0, 1.0], [1.0, 1.0]]).log()  # predictions (¾, ¼) and (½, ½)
    expected = -math.log(3 / 4 * 1 / 2) / 2 - 0.001 * 7 - 20 * entropy([5 / 8, 3 / 8])
    assert float(generator_loss(logits, torch.tensor(7.0))) == pytest.approx(expected)
    headless = copy.deepcopy(server.teachers.models)
    for model in headless:
        model.fc = torch.nn.Identity()
    sizes = sum(model(INPUTS).abs().mean() for model in headless) / 2
    torch.testing.assert_close(server.teachers.with_activation(INPUTS)[1], sizes)


def test_the_loss_the_shift_and_the_weights_of_coboosting(server):
    images = BoostedImages(server, tiny(coboosting), "coboosting")
    with torch.no_grad():
        logits, guesses = ensemble(server, INPUTS), server.student.eval()(INPUTS)
        right = logits.softmax(1)[torch.arange(6), LABELS].numpy()
        expected = np.mean((1 - right) * -np.log(right) - kl(logits, guesses, 3))
        assert float(images.loss(INPUTS, LABELS)) == pytest.approx(expected, abs=1e-4)
    shift = images.shifted(INPUTS, images.direction(6, 0, 0)) - INPUTS
    assert shift.abs().numpy() == pytest.approx(8 / 255, rel=1e-4)

    images.pool.logits[:, 0] = torch.tensor([1.0, -1.0])  # client 0 is right about label 0
    images.reweight(epoch=2)
    step = 2 * 0.01 * 0.99**2
    assert server.teachers.weights.tolist() == pytest.approx([0.5 + step, 0.5 - step])
    images.weights.copy_(torch.tensor([0.999, 0.001]))
    images.reweight(epoch=2)
    assert server.teachers.weights.tolist() == [1, 0]


def test_coboosting_divides_by_the_sum_of_its_weights(server):
    images = BoostedImages(server, tiny(coboosting), "coboosting")
    # Both clients are right, so without the division both weights would grow.
    images.pool.logits[:, 0] = torch.tensor([2.0, 1.0])
    images.weights.copy_(torch.tensor([0.6, 0.9]))
    images.reweight(epoch=1)
    first, second = 0.6 + 0.0099, 0.9 - 0.0099
    one, other = (model(INPUTS) for model in server.teachers.models)
    torch.testing.assert_close(server.teachers(INPUTS), (first * one + second * other) / 1.5)


def test_coboosting_shifts_in_normalised_units_and_clips_its_generator(tmp_path):
    server = make_server(make_federation(tmp_path, **NARROW, normalize="half"))
    images = BoostedImages(server, tiny(coboosting), "coboosting")
    shift = images.shifted(INPUTS, images.direction(6, 0, 0)) - INPUTS
    assert shift.abs().numpy() == pytest.approx(8 / 255, rel=1e-4)
    applied, parameters = [], list(images.generator.parameters())
    images.adam.apply = lambda gradients, lr: applied.extend(gradients)
    loss = 1e4 * images.generator(images.noise + torch.randn(4, 8)).square().sum()
    loss.backward(retain_graph=True)
    assert torch.nn.utils.clip_grad_norm_(parameters, 10) > 10
    images.update(loss)
    torch.testing.assert_close(applied, [p.grad for p in (images.noise, *parameters)])


@pytest.mark.parametrize("kind", ["none", "crop_flip", "rotate_flip"])
def test_dense_augments_its_images_as_the_clients_did(tmp_path, kind):
    server = make_server(make_federation(tmp_path, **NARROW, augment=kind))
    images, pixels = DenseImages(server, tiny(dense), "dense"), torch.from_numpy(OTHER_IMAGES[:4])
    floats = pixels.permute(0, 3, 1, 2).float().requires_grad_()
    shown = images.augmented(floats, *images.draws(1, 2))
    draws = draw_augmentation(kind, 4, server.random("synthesis augmentation", 1, 2))
    assert shown.permute(0, 2, 3, 1).equal(augment(pixels, **draws).float())
    shown.sum().backward()
    assert (floats.grad * floats).sum() == shown.sum()


def test_a_generator_starts_as_a_dcgan_and_its_noise_learns(server):
    images = DenseImages(server, tiny(dense, generator_width=64), "dense")
    images.generator.redraw(server.random("generator weights", 0))
    for name, value in images.generator.state_dict().items():
        if name.endswith("weight"):
            centred = value - int(value.ndim == 1)
            assert float(centred.square().mean().sqrt()) == pytest.approx(0.02, rel=0.3), name
        assert not (name.endswith("bias") and value.any())
    images.synthesize(0, 0)
    moved = images.noise.detach() - server.noise((4, 8), "generator noise", 0)
    assert moved.abs().numpy() == pytest.approx(1e-3, rel=0.01)  # Adam's first step


def test_grey_clients_get_grey_images(tmp_path):
    federation = make_federation(tmp_path, **NARROW)
    assert federation.channels == 3
    federation.dataset["train_images"][:] = federation.dataset["train_images"][..., :1].copy()
    server = replace(make_server(federation), channels=federation.channels)
    for images in (
        DenseImages(server, tiny(dense), "dense"),
        BoostedImages(server, tiny(coboosting), "coboosting"),
    ):
        for step in range(3):
            images.synthesize(0, step)
        inputs, _ = next(images.student_batches(0, 0))
        assert inputs.std() > 0
        assert (inputs == inputs[:, :1]).all()


def test_dafl_samples_with_its_generators_running_statistics(server):
    images = LastingGenerator(server, tiny(dafl))
    inputs, _ = next(images.student_batches(0, 0))
    alone = images.generator(server.noise((4, 8), "student noise", 0)[:1])
    torch.testing.assert_close(inputs[:1], alone)
    assert images.generator.layers[0].num_batches_tracked == 1


def test_the_curves_hold_the_last_losses_and_the_agreement_of_each_epoch(server):
    class Planted(TransferSet):
        synthesis_steps = 2

        def synthesize(self, epoch, step):
            self.record_losses(torch.tensor(10.0 * epoch + step), label=torch.tensor(-1.0 * step))

        def student_batches(self, epoch, skip):
            guesses = copy.deepcopy(server.student).train()(INPUTS).detach()
            yield INPUTS, torch.cat([guesses[: 3 * epoch], -guesses[3 * epoch :]])

    curves = distil(server, Planted(), student_sgd(server), tiny(dense), Resume(), name="dense")
    del curves["test_accuracy"]
    assert {name: values.tolist() for name, (_, values) in curves.items()} == {
        "synthesis_loss": [1, 11, 21], "label_loss": [-1] * 3, "student_agreement": [0, 50, 100],
    }  # fmt: skip


def test_the_batch_of_lowest_loss_joins_the_pool(server):
    images, batches, losses = DenseImages(server, tiny(dense), "dense"), [], [5, 2, 3]

    def planted(inputs, labels):
        batches.append(inputs.detach())
        return inputs.mean() + losses[len(batches) - 1]

    images.loss, images.augmented = planted, lambda made, *_: made
    for step in range(3):
        images.synthesize(1, step)
    ((inputs, targets),) = list(images.pool.student_batches(8, 8, range(1)))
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


def test_a_state_that_lacks_the_curves_still_resumes(server, tmp_path):
    def run(resume):
        return adi.run(replace(server, student=copy.deepcopy(server.student)), tiny(adi), resume)

    with pytest.raises(Stopped):
        run(StopAfter(tmp_path / "state", 6))
    state = Result(tmp_path / "state")
    later = ("agreed", "shown", *SYNTHESIS_CURVES)
    kept = {name: np.array(state[name]) for name in state.names if name not in later}
    save_result(state.path, kept, state.info | {"checksum": fingerprint(kept)})
    resumed = run(Resume(state.path))
    np.testing.assert_equal(resumed.weights, run(Resume()).weights)
    assert resumed.curves["student_agreement"][0].tolist() == [2, 3]


def test_a_student_that_diverges_names_its_rate(server):
    with pytest.raises(UserError, match=r"diverged.*`dense\.lr`"):
        dense.run(server, tiny(dense, lr=1e30), Resume())
