"""The C kernels, against torch's own in float64."""

import random
from functools import cache

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from oneshot_fl.models.kernels import convolution, library
from oneshot_fl.models.kernels.linked_products import Links, linked_products
from oneshot_fl.models.layers import Conv2d, GroupNorm

LAYOUTS = [torch.channels_last, torch.contiguous_format]
RUNNABLE = {"AVX2": ["AVX2"], "AVX512": ["AVX2", "AVX512"]}


@pytest.fixture(autouse=True, params=RUNNABLE.get(library.CAPABILITY, []))
def each_build(request, monkeypatch):
    monkeypatch.setattr(library, "CAPABILITY", request.param)


def assert_same(layer, plain, maps):
    """The output and every gradient. `plain` takes the maps and the layer's parameters."""
    leaves = [maps.requires_grad_(), *layer.parameters()]
    doubles = [leaf.detach().double().requires_grad_() for leaf in leaves]
    ours, exact = layer(maps), plain(*doubles)
    slope = torch.randn_like(exact, dtype=torch.float32)
    found = ours, *torch.autograd.grad(ours, leaves, slope)
    expected = exact, *torch.autograd.grad(exact, doubles, slope.double())
    assert_near(found, expected)


def assert_near(found, expected):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(
            one.double(), other, rtol=0, atol=1e-5 * other.abs().max().item()
        )


@pytest.fixture
def calls(monkeypatch):
    names, call = [], library.call

    def noted(name, *arguments, bf16=False):
        names.append(f"{name} in bf16" if bf16 else name)
        call(name, *arguments, bf16=bf16)

    monkeypatch.setattr(library, "call", noted)
    return names


def any_convolution(seed):
    """A layer, the same as a plain function of the maps and its parameters, and maps."""
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    count, side = pick([1, 2, 7, 8, 14, 16, 33]), pick(range(2, 9))
    kernel, stride, channels = pick([3, 3, 7]), pick([1, 2]), pick([64, 67, 80])
    conv = Conv2d(channels, pick([1, 8, 21, 64, 77]), kernel, stride, kernel // 2, bias=seed % 2)
    maps = torch.randn(count, channels, side, side).contiguous(memory_format=pick(LAYOUTS))
    return (
        conv.to(memory_format=pick(LAYOUTS)),
        lambda *given: F.conv2d(*given, stride=stride, padding=kernel // 2),
        maps,
    )


@pytest.mark.parametrize("seed", range(60))
def test_convolutions_of_any_shape_and_layout_are_torchs(seed, calls):
    assert_same(*any_convolution(seed))
    assert calls == ["linked_products"] * 3


@pytest.mark.parametrize("seed", range(60))
def test_under_autocast_only_the_factors_are_rounded(seed, calls):
    conv, plain, maps = any_convolution(seed)
    conv.bias, leaves = None, (maps.requires_grad_(), conv.weight)
    with torch.autocast("cpu", torch.bfloat16):
        ours = conv(maps)
    if not (library.SUITS_BF16 and library.CAPABILITY == "AVX512"):
        assert (ours.dtype, calls) == (torch.bfloat16, [])
        return
    rounded = [leaf.detach().bfloat16().double().requires_grad_() for leaf in leaves]
    exact, slope = plain(*rounded), torch.randn_like(ours)
    assert_near(
        (ours, *torch.autograd.grad(ours, leaves, slope)),
        (exact, *torch.autograd.grad(exact, rounded, slope.bfloat16().double())),
    )
    assert calls == ["linked_products in bf16"] * 3


@pytest.mark.parametrize("bf16", [False, True])
def test_a_nan_reaches_its_own_sample_and_no_other(bf16):
    maps = torch.zeros(3, 65, 2, 2)
    maps.view(torch.int32)[1, 0] = 0x7FFFFFFF  # CUDA's NaN, which rounding by a carry would lose
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        output = Conv2d(65, 8, 3, 1, 1)(maps)
    assert output[1].isnan().all()
    assert output[::2].isfinite().all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("count", "channels", "groups", "side"),
    [(1, 12, 6, 8), (3, 7, 1, 9), (16, 64, 32, 16), (5, 512, 32, 1), (2, 9, 9, 2)],
)
def test_group_norm_is_torchs(count, channels, groups, side, layout, calls):
    torch.manual_seed(0)
    norm = GroupNorm(groups, channels)
    for parameter in norm.parameters():
        parameter.data.normal_()
    maps = (3 + torch.randn(count, channels, side, side)).contiguous(memory_format=layout)
    assert_same(norm, lambda maps, *affine: F.group_norm(maps, groups, *affine), maps)
    assert calls == ["group_norm", "group_norm_backward"]


@pytest.mark.parametrize("make", [lambda: Conv2d(64, 16, 3, 1, 1), lambda: GroupNorm(4, 64)])
def test_slices_and_expanded_gradients_give_what_the_switch_gives(make, calls, monkeypatch):
    torch.manual_seed(0)
    layer, maps = make(), torch.randn(6, 70, 4, 5, requires_grad=True)

    def run():
        output = layer(maps[::2, 3:67, :, 1:])
        return output, *torch.autograd.grad(output.sum(), [maps, *layer.parameters()])

    fast, made = run(), len(calls)
    monkeypatch.setenv("ONESHOT_FL_CPU_KERNELS", "0")
    torch.testing.assert_close(run(), fast, atol=1e-4, rtol=1e-4)
    assert len(calls) == made > 0


def test_a_convolutions_gradient_has_a_gradient(calls):
    torch.manual_seed(0)
    conv, maps = Conv2d(64, 8, 3, 2, 1, bias=False), torch.randn(3, 64, 4, 4, requires_grad=True)

    def second(output):
        leaves = maps, conv.weight
        first = torch.autograd.grad(output.square().mean(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    torch.testing.assert_close(second(conv(maps)), second(F.conv2d(maps, conv.weight, None, 2, 1)))
    assert calls


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_group_norms_gradient_has_a_gradient(layout, frozen, calls):
    torch.manual_seed(0)
    norm, plain = GroupNorm(2, 8), torch.nn.GroupNorm(2, 8).double()
    for parameter in norm.parameters():
        parameter.data.normal_()
    plain.load_state_dict(norm.state_dict())
    maps = torch.randn(3, 8, 4, 4)

    def second(layer, maps):
        leaves = [maps.requires_grad_(), *([] if frozen else layer.parameters())]
        layer.requires_grad_(not frozen)
        loss = layer(layer(maps).tanh()).sin().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        return *first, *torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    assert_near(second(norm, maps.clone(memory_format=layout)), second(plain, maps.double()))
    assert calls


def test_group_norm_keeps_its_digits_on_a_large_flat_map():
    torch.manual_seed(0)
    maps = torch.full((1, 4, 256, 256), 0.7)
    maps[:, :, :32, :32] = torch.randn(4, 32, 32)
    assert_near([GroupNorm(2, 4)(maps)], [F.group_norm(maps.double(), 2)])


@pytest.mark.parametrize("make", [lambda: Conv2d(64, 16, 3, 1, 1), lambda: GroupNorm(4, 64)])
@pytest.mark.parametrize(
    "context",
    [
        lambda: torch.device("meta"),
        lambda: torch.autograd.graph.saved_tensors_hooks(
            lambda saved: saved.detach().contiguous(), lambda saved: saved
        ),
    ],
    ids=["another default device", "saved tensors in another layout"],
)
def test_a_callers_context_changes_nothing(make, context, calls):
    torch.manual_seed(0)
    layer, maps = make(), torch.randn(2, 64, 4, 4, requires_grad=True)

    def run():
        return torch.autograd.grad(layer(maps).sin().sum(), [maps, *layer.parameters()])

    expected, made = run(), len(calls)
    convolution._links.cache_clear()
    with context():
        found = run()
    torch.testing.assert_close(found, expected)
    assert len(calls) == 2 * made > 0


def test_a_flop_counter_misses_nothing():
    with FlopCounterMode(display=False) as counter:
        Conv2d(64, 8, 3, 1, 1)(torch.zeros(1, 64, 4, 4))
    assert counter.get_total_flops() == 2 * 64 * 8 * 9 * 16


def test_shapes_that_do_not_fit_never_reach_c(calls):
    with pytest.raises(RuntimeError):
        Conv2d(64, 8, 3, 1, 1)(torch.zeros(2, 65, 4, 4))
    with pytest.raises(RuntimeError):
        GroupNorm(2, 8)(torch.zeros(2, 6, 4, 4))
    one = torch.zeros(1, 2, 2)
    with pytest.raises(ValueError, match="do not fit"):
        linked_products(one, one, Links([(0, 1, 0)], 1), one.clone())
    assert calls == []


@pytest.mark.parametrize("compiler", ["/no/such/compiler", "false", "true"])
def test_without_a_compiler_torch_does_the_work_and_the_log_says_so(compiler, monkeypatch, capsys):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(library, "compiled", cache(library.compiled.__wrapped__))
    maps = torch.randn(2, 4, 2, 2)
    for _ in range(2):
        torch.testing.assert_close(GroupNorm(2, 4)(maps), F.group_norm(maps, 2))
    assert capsys.readouterr().err.count("No CPU kernels") == 1
