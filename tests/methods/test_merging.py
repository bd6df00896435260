"""The statistics against per-sample autograd, and the merges against plain linear algebra."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import make_federation, run_interrupted
from reference import CPU
from torch import nn

from oneshot_fl.data.images import Images
from oneshot_fl.methods import fedfisher, fisher_merge, regmean
from oneshot_fl.methods.fedfisher import UploadSettings
from oneshot_fl.methods.fedfisher.descent import blocks_of
from oneshot_fl.methods.merging import FisherSettings, statistics
from oneshot_fl.methods.merging.layers import is_matrix
from oneshot_fl.methods.merging.statistics import from_triangle, packed
from oneshot_fl.models.build import placed
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import Client
from oneshot_fl.training.server import Server, Teachers

STEP = SimpleNamespace(precision="fp32")
Descent = fedfisher.FedFisherSettings


def noise(count, side, seed):
    draw = np.random.default_rng(seed)
    pixels = draw.integers(0, 256, (count, side, side, 3), np.uint8)
    return Images(pixels, draw.integers(0, 3, count), "half", CPU)


def client_of(make, count, side=2, seed=0):
    torch.manual_seed(seed)
    model = make().eval()
    model.classes, model.image_size, model.input_shape = 3, side, (3, side, side)
    images = {"samples": noise(count, side, seed), "holdout": noise(20, side, 100 + seed)}
    return SimpleNamespace(model=model, device=CPU, seed_torch=_seeder(seed), **images)


def _seeder(seed):
    return lambda purpose: torch.manual_seed(seed + sum(purpose.encode()))


def server_of(make, clients, upload):
    sent = []
    for client in clients:
        client.seed_torch("upload")
        sent.append({key: torch.as_tensor(value) for key, value in upload(client).items()})
    side = clients[0].model.image_size
    teachers = Teachers([client.model for client in clients], "fp32", CPU)
    student = client_of(make, 1, side, seed=9).model
    return Server(teachers, student, noise(5, side, 8), None, STEP, 0, 0, CPU, uploads=sent)


def inputs_of(images):
    return torch.cat(list(images.in_order()))


def weighted_gradients(model, inputs):
    """By parameter, a row for each sample and class: √p times the gradient of log p."""
    parameters, rows = dict(model.requires_grad_().named_parameters()), []
    for sample in inputs:
        for log_chance in model(sample[None]).log_softmax(1)[0]:
            found = torch.autograd.grad(log_chance, [*parameters.values()], retain_graph=True)
            rows.append([(log_chance.detach() / 2).exp() * each for each in found])
    return {name: torch.stack([row[i] for row in rows]) for i, name in enumerate(parameters)}


def exact_diagonal(model, inputs):
    gradients = weighted_gradients(model, inputs)
    return {name: rows.square().sum(0) / len(inputs) for name, rows in gradients.items()}


def assert_near(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    assert (found - expected).norm() <= tolerance * expected.norm()


class Odd(nn.Module):
    """What a plug-in may hold: groups, unusual padding, in-place steps, and a layer used twice."""

    def __init__(self):
        super().__init__()
        self.maps = nn.Sequential(
            nn.Conv2d(3, 4, (3, 2), padding="same", padding_mode="reflect"),
            nn.ReLU(inplace=True),
            nn.Conv2d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2),
            nn.BatchNorm2d(6),
        )
        self.maps[3].running_mean.normal_()
        self.twice, self.norm, self.last = nn.Linear(6, 6), nn.LayerNorm(6), nn.Linear(6, 3)
        self.gain = nn.Parameter(torch.rand(()) + 1)

    def forward(self, x):
        tokens = self.maps(x).flatten(2).mT
        return self.gain * self.last(self.norm(self.twice(self.twice(tokens).relu_())).mean(1))


def affine():
    return nn.Sequential(nn.Flatten(), nn.Linear(12, 3))


def two_layers():
    return nn.Sequential(nn.Conv2d(3, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 3))


@pytest.mark.parametrize(
    "settings", [{"model": "lenet"}, {"model": "cnn"}, {"norm": "group"}, {"norm": "batch"}]
)
def test_the_diagonal_fisher_of_each_built_in_model_is_autograds(tmp_path, settings):
    federation = make_federation(tmp_path, sizes=(2,), width=4, **settings)
    client = Client(federation, 0, placed(federation.starting_model(0), CPU).eval())
    sent = fisher_merge.upload(client, FisherSettings(), Resume())
    expected = exact_diagonal(client.model, inputs_of(client.samples))
    assert sent.keys() == {"samples", *(f"fisher/{name}" for name in expected)}
    for name, values in expected.items():
        assert_near(sent[f"fisher/{name}"], values, 1e-3)


def test_so_is_that_of_odd_layers_and_the_rest_is_named(monkeypatch, capsys):
    monkeypatch.setattr(statistics, "_BATCH_VALUES", 100)
    client = client_of(Odd, 5, side=5)
    sent = fisher_merge.upload(client, FisherSettings(), Resume())
    expected = exact_diagonal(client.model, inputs_of(client.samples))
    assert "weighted mean: gain." in capsys.readouterr().out
    for name in expected.keys() - {"gain"}:
        assert_near(sent[f"fisher/{name}"], expected[name])


def test_one_backward_pass_estimates_the_fisher():
    client = client_of(two_layers, 20_000)
    exact, estimate = (statistics.measure(client, Resume(), is_matrix, n) for n in (3, 1))
    assert not torch.equal(estimate["outputs/0"], exact["outputs/0"])
    for name in ("outputs/0", "outputs/3"):
        assert_near(estimate[name], exact[name], 0.02)


def exact_block(client, layer):
    """The Fisher of a layer's weights, in the order of their rows, each followed by its bias."""
    rows = weighted_gradients(client.model, inputs_of(client.samples))
    rows = torch.cat([rows[f"{layer}.weight"].flatten(2), rows[f"{layer}.bias"][..., None]], 2)
    return rows.flatten(1).T @ rows.flatten(1) / len(client.samples)


def test_kfac_is_the_exact_fisher_for_one_sample_and_for_constant_predictions():
    one, unsure = client_of(two_layers, 1), client_of(affine, 30)
    nn.init.zeros_(unsure.model[1].weight)
    for client, layer in ((one, "0"), (one, "3"), (unsure, "1")):
        found = statistics.measure(client, Resume(), is_matrix, 3)
        kfac = torch.kron(found[f"outputs/{layer}"], found[f"inputs/{layer}"])
        assert_near(kfac, exact_block(client, layer))


def test_kfac_of_a_convolution_has_the_fishers_scale():
    """They coincide where every patch is the same, and only one position reaches the logits."""

    def first_position():
        return nn.Sequential(nn.Conv2d(3, 3, 2), nn.AvgPool2d(1, stride=9), nn.Flatten())

    client = client_of(first_position, 1, side=4)
    client.samples.pixels[:] = client.samples.pixels[:, :1, :1].clone()
    found = statistics.measure(client, Resume(), is_matrix, 3)
    assert_near(torch.kron(found["outputs/0"], found["inputs/0"]), exact_block(client, "0"))


def test_a_matrix_is_sent_as_a_triangle_or_as_its_best_low_rank():
    rows = torch.randn(20, 8, generator=torch.Generator().manual_seed(0))
    matrix = rows.T @ rows
    assert packed(matrix).shape == packed(matrix, 5).shape == (36,)
    assert_near(from_triangle(packed(matrix)), matrix)
    left, values, right = torch.linalg.svd(matrix)
    assert_near(packed(matrix, 3).T @ packed(matrix, 3), left[:, :3] * values[:3] @ right[:3])


def test_fisher_merge_weighs_by_size_and_fisher_and_else_takes_the_mean():
    clients = [client_of(Odd, count, 5, seed) for seed, count in enumerate((1, 3))]
    for client in clients:
        client.model.maps[0].bias.data[0] = -100 - len(client.samples)  # a dead channel
    server = server_of(Odd, clients, lambda c: fisher_merge.upload(c, FisherSettings(), Resume()))
    merged = fisher_merge.run(server).weights
    a, b = (client.model.state_dict() for client in clients)
    of_a, of_b = (exact_diagonal(c.model, inputs_of(c.samples))["last.weight"] for c in clients)
    expected = (of_a * a["last.weight"] + 3 * of_b * b["last.weight"]) / (of_a + 3 * of_b)
    assert_near(torch.tensor(merged["last.weight"]), expected)
    assert merged["maps.0.bias"][0] == pytest.approx(-102.5)
    for name in ("gain", "maps.3.running_mean"):
        assert_near(torch.tensor(merged[name]), (a[name] + 3 * b[name]) / 4)


def regmean_server(clients, make, **settings):
    own = regmean.UploadSettings(**settings)
    return server_of(make, clients, lambda client: regmean.upload(client, own, Resume()))


@pytest.mark.parametrize("off_diagonal", [1, 0.5])
def test_regmean_is_least_squares_on_the_pooled_inputs(off_diagonal):
    def make():
        return nn.Sequential(nn.Conv2d(3, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3))

    clients = [client_of(make, count, 3, seed) for seed, count in enumerate((15, 40))]
    server = regmean_server(clients, make)
    merged = regmean.run(server, regmean.RegMeanSettings(off_diagonal=off_diagonal)).weights
    for layer in (0, 3):
        rows, targets = [], []
        for client in clients:
            x, own = client.model[:layer](inputs_of(client.samples)), client.model[layer]
            if layer == 0:
                x = torch.cat([x[..., i : i + 2, j : j + 2] for i in (0, 1) for j in (0, 1)])
            x = F.pad(x.flatten(1), (0, 1), value=1)
            # Shrinking the off-diagonal entries is adding a sample along each axis.
            axes = x.norm(dim=0).diag()
            rows.append(torch.cat([off_diagonal**0.5 * x, (1 - off_diagonal) ** 0.5 * axes]))
            targets.append(rows[-1] @ torch.cat([own.weight.flatten(1).T, own.bias[None]]))
        solved = torch.linalg.lstsq(torch.cat(rows), torch.cat(targets)).solution.T
        assert_near(torch.tensor(merged[f"{layer}.weight"]).flatten(1), solved[:, :-1])
        assert_near(torch.tensor(merged[f"{layer}.bias"]), solved[:, -1])


def test_regmean_keeps_the_mean_for_unseen_inputs_and_unsolved_convolutions():
    clients = [client_of(two_layers, count, 2, seed) for seed, count in enumerate((10, 30))]
    for client in clients:
        client.model[0].weight.data[0] = client.model[0].bias.data[0] = 0
    server = regmean_server(clients, two_layers, convolutions=False)
    merged = regmean.run(server, regmean.RegMeanSettings()).weights
    a, b = (client.model.state_dict() for client in clients)
    mean = {name: (a[name] + 3 * b[name]) / 4 for name in a}
    assert_near(torch.tensor(merged["0.weight"]), mean["0.weight"])
    assert_near(torch.tensor(merged["3.weight"][:, 0]), mean["3.weight"][:, 0])
    assert not np.allclose(merged["3.weight"], mean["3.weight"], atol=0.01)


def fedfisher_server(clients, make=two_layers, **settings):
    own = UploadSettings(**settings)
    return server_of(make, clients, lambda client: fedfisher.upload(client, own, Resume()))


def flat(layer):
    return torch.cat([layer.weight.flatten(1), layer.bias[:, None]], 1).flatten().detach()


@pytest.mark.parametrize("settings", [{}, {"rank": 2}, {"curvature": "diagonal"}])
def test_fedfisher_takes_the_authors_steps_on_the_exact_objective(settings):
    """With one sample each, K-FAC is exact, and of rank 1 in the inputs and 2 in the outputs."""
    clients = [client_of(two_layers, 1, 2, seed) for seed in range(3)]
    server = fedfisher_server(clients, holdout_images=0, **settings)
    server.uploads[0]["samples"] += 1
    shares, is_diagonal = (0.5, 0.25, 0.25), "curvature" in settings
    fedfisher.run(server, Descent(steps=8), Resume())
    for layer in (0, 3):
        fishers = [exact_block(client, layer) for client in clients]
        fishers = [each.diag().diag() for each in fishers] if is_diagonal else fishers
        own = [flat(client.model[layer]) for client in clients]
        weights = start = sum(p * each for p, each in zip(shares, own, strict=True))
        m = v = 0
        for _ in range(8):
            g = sum(p * f @ (weights - w) for p, f, w in zip(shares, fishers, own, strict=True))
            m, v = g + 0.9 * m, g**2 + 0.99 * v
            weights = weights - 0.01 * m / (v.sqrt() + 0.01 if is_diagonal else (v + 0.01).sqrt())
        assert_near(flat(server.student[layer]) - start, weights - start, 1e-3)


def test_kfac_gives_norms_and_grouped_convolutions_their_diagonal():
    server = fedfisher_server([client_of(Odd, 2, 5)], Odd)
    measured = sum(block.weights.numel() for block in blocks_of(server))
    assert measured == sum(each.numel() for each in Odd().parameters()) - 1  # all but `gain`
    assert {"fisher/maps.2.weight", "fisher/norm.bias", "inputs/twice"} < server.uploads[0].keys()


def test_fedfisher_keeps_the_step_that_is_best_on_the_hold_out():
    clients = [client_of(two_layers, count, 2, seed) for seed, count in enumerate((10, 30))]
    outcome = fedfisher.run(
        fedfisher_server(clients, holdout_images=100), Descent(steps=25, score_every=4), Resume()
    )
    steps, scores = outcome.curves["merged_holdout_accuracy"]
    assert steps.tolist() == [0, 4, 8, 12, 16, 20, 24, 25]
    assert scores.max() > scores.min()
    server = fedfisher_server(clients, holdout_images=0)
    stopped = fedfisher.run(server, Descent(steps=int(steps[scores.argmax()])), Resume())
    np.testing.assert_equal(outcome.weights, stopped.weights)
    hits = [server.student(inputs_of(c.holdout)).argmax(1) == c.holdout.labels for c in clients]
    assert scores.max() == pytest.approx(25 * hits[0].float().mean() + 75 * hits[1].float().mean())


def test_a_stopped_upload_or_descent_ends_bit_identical(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_BATCH_VALUES", 100)
    clients = [client_of(Odd, 12, 5, seed) for seed in range(2)]

    def upload(resume):
        return {
            k: v.numpy() for k, v in statistics.measure(clients[0], resume, is_matrix, 1).items()
        }

    def descent(resume):
        server = fedfisher_server(clients, Odd)
        return vars(fedfisher.run(server, Descent(steps=6, score_every=2), resume))

    for run in (upload, descent):
        np.testing.assert_equal(run_interrupted(run, tmp_path / run.__name__, 3), run(Resume()))
