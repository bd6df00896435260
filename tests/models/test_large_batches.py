"""Distillation's C kernels, against torch's own in float64."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from reference import CPU, our_model

from oneshot_fl.models.kernels import library, winograd
from oneshot_fl.models.large_batches import use_large_batch_kernels
from oneshot_fl.training.server import Teachers

RUNNABLE = {"AVX2": ["AVX2"], "AVX512": ["AVX2", "AVX512"]}


@pytest.fixture(autouse=True, params=RUNNABLE.get(library.CAPABILITY, []))
def calls(request, monkeypatch):
    names, call = set(), library.call
    monkeypatch.setattr(library, "CAPABILITY", request.param)
    monkeypatch.setattr(library, "call", lambda n, *a, **k: (names.add(n), call(n, *a, **k)))
    return names


def assert_near(found, expected, tolerance):
    for one, other in zip(found, expected, strict=True):
        assert (one - other).abs().max() <= tolerance * other.abs().max()


@pytest.mark.parametrize("seed", range(30))
def test_winograd_is_torchs_convolution_at_any_shape_and_layout(seed, monkeypatch):
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    monkeypatch.setattr(winograd, "KERNELS_AT_ONCE", pick([1, 2**12, 2**16]))
    count, side = pick([1, 3, 9]), pick([4, 5, 7, 8, 14])
    inputs, outputs = pick([16, 32, 48, 80]), pick([16, 32, 48, 80])
    shapes = (count, inputs, side, side), (outputs, inputs, 3, 3), (count, outputs, side, side)
    layouts = [torch.channels_last, torch.contiguous_format]
    *leaves, slope = (torch.randn(s).contiguous(memory_format=pick(layouts)) for s in shapes)
    doubles = [leaf.requires_grad_().detach().double().requires_grad_() for leaf in leaves]
    room, guards = winograd._room, []

    def guarded(*sizes):
        group, scratch = room(*sizes)
        whole = torch.full((len(scratch) + 4096,), torch.nan)
        guards.append(whole[len(scratch) :])
        return group, whole

    monkeypatch.setattr(winograd, "_room", guarded)
    ours, exact = winograd.Convolve.apply(*leaves), F.conv2d(*doubles, padding=1)
    assert_near(
        [ours, *torch.autograd.grad(ours, leaves, slope)],
        [exact, *torch.autograd.grad(exact, doubles, slope.double())],
        3e-5,
    )
    assert [bool(guard.isnan().all()) for guard in guards] == [True] * 3


def test_winograds_gradient_has_a_gradient():
    def curvature(convolve, *leaves):
        slopes = torch.autograd.grad(convolve(*leaves).square().sum(), leaves, create_graph=True)
        return torch.autograd.grad(sum(slope.square().sum() for slope in slopes), leaves)

    torch.manual_seed(0)
    leaves = [torch.randn(n, 16, side, side, requires_grad=True) for n, side in ((2, 6), (16, 3))]
    exact = curvature(lambda *x: F.conv2d(*x, padding=1), *(leaf.double() for leaf in leaves))
    assert_near(curvature(winograd.Convolve.apply, *leaves), exact, 3e-5)


def test_teachers_give_the_same_statistics_loss_and_slope(calls):
    model = our_model(seed=0, model="resnet10", width=16, stem="cifar", norm="batch")
    torch.manual_seed(0)
    for name, value in model.state_dict().items():
        if value.ndim == 1:  # with biases so high that no ReLU flips by rounding
            value.uniform_(*((30, 40) if name.endswith("bias") else (0.5, 1.5)))
            value.mul_(1e5 if name.endswith("running_var") else 1)
    model.bn1.weight.detach()[0] = 0
    inputs = torch.randn(3, 3, 32, 32)

    def seen(model, inputs):
        teachers = Teachers([model], "fp32", CPU)
        teachers.weights = teachers.weights.to(inputs.dtype)
        logits, distance = teachers.with_statistics_loss(inputs.requires_grad_())
        of_logits = torch.autograd.grad(logits.square().sum(), inputs, retain_graph=True)
        return logits, distance, *of_logits, *torch.autograd.grad(distance, inputs)

    exact = seen(copy.deepcopy(model).double(), inputs.double())
    use_large_batch_kernels(model)
    assert_near(seen(model, inputs), exact, 1e-4)
    assert {"winograd", "frozen_norm", "frozen_norm_backward"} <= calls
