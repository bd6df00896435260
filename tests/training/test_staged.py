"""Fusion is tested by its structure, because accuracy can hide its absence."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federations import run_interrupted
from fusions import fusing_federation, train_stages, with_settings
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_fl.methods.fusefl import networks
from oneshot_fl.methods.fusefl.calibration import (
    Gaussian,
    calibrate,
    pooled_gaussians,
    summarize_classes,
)
from oneshot_fl.methods.fusefl.networks import folded, train_branch, units_of
from oneshot_fl.methods.fusefl.settings import FuseFLSettings
from oneshot_fl.store.resume import Resume
from oneshot_fl.training import frozen

pytestmark = pytest.mark.slow

VARIANTS = {
    "K=2": {"stages": 2, "model": "resnet18"},
    "K=4 average": {"stages": 4, "fusefl.adapter": "average"},
    "K=8 mixed": {"stages": 8, "model": "mixed"},
    "K=8 mixed average": {"stages": 8, "model": "mixed", "fusefl.adapter": "average"},
}
INPUTS = torch.randn(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module", params=VARIANTS)
def trained(request, tmp_path_factory):
    federation = fusing_federation(tmp_path_factory.mktemp("f"), **VARIANTS[request.param])
    return federation, train_stages(federation)


def test_each_later_module_responds_to_every_clients_earlier_ones(trained):
    _, staged = trained
    model, outputs = staged.blueprint.fused(staged.shared[-1]), {}
    for parts in model.parts:
        for part in parts:  # a copy, since a module with no units passes its input on
            part.register_forward_hook(lambda m, _, y: outputs.setdefault(m, y.clone()))
    model(INPUTS.clone().requires_grad_())
    for stage, parts in enumerate(model.parts[1:], 1):
        earlier = [outputs[part] for parts in model.parts[:stage] for part in parts]
        for part in parts:
            slopes = torch.autograd.grad(outputs[part].square().sum(), earlier, retain_graph=True)
            assert all(slope.abs().sum() > 0 for slope in slopes)


def test_each_clients_training_depends_on_every_others_frozen_module(trained):
    federation, staged = trained
    for client, other in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]:
        name = f"stages.0.{other}.units.0.bn1.bias"
        shared = staged.shared[1] | {name: staged.shared[1][name] + 1}
        kept = staged.results[0][client].kept
        changed = train_branch(federation, client, 1, shared, kept, Resume())
        assert changed.losses[0] != staged.results[1][client].losses[0]


def test_the_deployed_model_equals_the_staged_computation(trained):
    """Each client's own ResNet is refilled with its uploads, and the stages are run by hand."""
    federation, staged = trained
    x, blueprint = INPUTS, staged.blueprint
    clients = [units_of(federation.starting_model(c).eval()) for c in range(3)]
    for stage, results in enumerate(staged.results):
        outputs = []
        for client, (units, result) in enumerate(zip(clients, results, strict=True)):
            own = f"stages.{stage}.{client}."
            upload = {k.removeprefix(own): torch.tensor(v) for k, v in result.upload.items()}
            span = networks.module_spans(federation.model_settings(client).model, blueprint.stages)
            module = torch.nn.Sequential(*units[span[stage]])
            module.load_state_dict({k[6:]: v for k, v in upload.items() if k[:6] == "units."})
            y = x
            if stage and blueprint.concatenate:
                y = F.conv2d(torch.cat(x, 1), upload["adapter.weight"], upload["adapter.bias"])
            elif stage:
                y = torch.stack(x).mean(0)
            outputs.append(module(y))
        x = outputs
    heads = [[torch.tensor(r.upload[f"fc.{p}"]) for p in ("weight", "bias")] for r in results]
    by_hand = sum(F.linear(sum(x), *head) for head in heads) / 3
    torch.testing.assert_close(blueprint.fused(staged.shared[-1])(INPUTS), by_hand)


def test_frozen_modules_and_their_statistics_never_change(trained, monkeypatch):
    federation, staged = trained
    run, prefixes = networks.SideBySide.forward, []
    monkeypatch.setattr(
        networks.SideBySide, "forward", lambda m, x: prefixes.append(m) or run(m, x)
    )
    last, decayed = staged.blueprint.stages - 1, with_settings(federation, weight_decay=0.1)
    before = {name: value.copy() for name, value in staged.shared[last].items()}
    kept = staged.results[last - 1][1].kept
    result = train_branch(decayed, 1, last, staged.shared[last], kept, Resume())
    np.testing.assert_equal(staged.shared[last], before)
    uploaded = staged.blueprint.prefix(last, before)
    used, fresh = prefixes[-1].state_dict(), folded(uploaded).state_dict()
    torch.testing.assert_close(used, fresh, rtol=0, atol=0)
    inputs = INPUTS.double()
    torch.testing.assert_close(folded(uploaded.double())(inputs), uploaded(inputs))
    assert any("running_var" in name for name in before)
    assert not before.keys() & result.upload.keys()
    assert not np.array_equal(result.upload["fc.weight"], kept["fc.weight"])


def test_later_modules_carry_on_from_the_stage_before(trained):
    federation, staged = trained
    kept = staged.results[0][0].kept
    still = train_branch(
        with_settings(federation, lr=1e-30), 0, 1, staged.shared[1], kept, Resume()
    )
    np.testing.assert_array_equal((still.kept or still.upload)["fc.weight"], kept["fc.weight"])


@pytest.mark.parametrize("augment", ["none", "crop_flip"])
def test_the_prefix_runs_once_if_it_can_and_the_result_is_the_same(tmp_path, monkeypatch, augment):
    federation = fusing_federation(tmp_path, 2, epochs=6, augment=augment)
    staged, seen, run = train_stages(federation), [], networks.SideBySide.forward
    monkeypatch.setattr(
        networks.SideBySide, "forward", lambda m, x: seen.append(len(x)) or run(m, x)
    )

    def second_stage():
        seen.clear()
        return train_branch(federation, 1, 1, staged.shared[1], staged.results[0][1].kept, Resume())

    cached = second_stage()
    assert sum(seen) == (1 + 14 if augment == "none" else 3 * 14)  # one image gives the shape
    monkeypatch.setattr(frozen, "FEATURE_CACHE_BYTES", 100)
    np.testing.assert_allclose(second_stage().losses, cached.losses, rtol=1e-4)
    assert sum(seen) >= 3 * 14


@pytest.mark.parametrize("augment", ["none", "crop_flip"])
def test_a_stage_resumes_bit_for_bit(tmp_path, augment):
    federation = fusing_federation(tmp_path, 2, epochs=4, augment=augment, affinity=0.1, freeze=0.2)
    staged = train_stages(federation)
    inputs = staged.shared[1], staged.results[0][1].kept
    resumed = run_interrupted(
        lambda resume: train_branch(federation, 1, 1, *inputs, resume), tmp_path / "state", 3
    )
    np.testing.assert_equal(vars(resumed), vars(staged.results[1][1]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 9), st.integers(1, 6))
def test_the_pooled_covariance_is_that_of_the_pooled_features(seed, samples, size, clients):
    draw = np.random.default_rng(seed)
    features = draw.normal(5, 2, (samples, size)).astype(np.float32)
    labels, owners = draw.integers(0, 5, samples), draw.integers(0, clients, samples)
    parts = [summarize_classes(features[owners == c], labels[owners == c]) for c in set(owners)]
    gaussians = list(pooled_gaussians(parts))
    assert [gaussian.label for gaussian in gaussians] == sorted(set(labels))
    for gaussian in gaussians:
        own = features[labels == gaussian.label].astype(np.float64)
        np.testing.assert_allclose(gaussian.mean, own.mean(0))
        expected = np.cov(own.T) if len(own) > 1 else 0
        np.testing.assert_allclose(gaussian.covariance, expected, atol=1e-9)
        assert np.isfinite(gaussian.draw(3, draw)).all()


def test_drawn_features_have_the_mean_and_a_singular_covariance():
    factor = np.random.default_rng(0).normal(size=(5, 2))
    drawn = Gaussian(0, np.arange(5), factor @ factor.T).draw(100_000, np.random.default_rng(1))
    np.testing.assert_allclose(drawn.mean(0), np.arange(5), atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.T), factor @ factor.T, atol=0.03)


def test_calibration_is_one_pass_of_torchs_sgd():
    """With one sample of one class, every drawn feature is that sample, so order cannot matter."""
    feature = np.array([[1.0, -2.0, 0.5]], np.float32)
    ours, theirs = torch.nn.Linear(3, 4), torch.nn.Linear(3, 4)
    theirs.load_state_dict(ours.state_dict())
    calibrate(ours, [summarize_classes(feature, np.array([2]))], FuseFLSettings(), seed=0)
    optimizer = torch.optim.SGD(theirs.parameters(), lr=0.001, momentum=0.9)
    for _ in range(40):  # 5,000 features in batches of 128
        optimizer.zero_grad()
        F.cross_entropy(theirs(torch.from_numpy(feature)), torch.tensor([2])).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
