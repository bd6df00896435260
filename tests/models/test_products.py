"""The CPU's matrix-product convolutions, against torch's own."""

import pytest
import torch
import torch.nn.functional as F

from oneshot_fl.models import layers
from oneshot_fl.models.layers import LARGE_BATCH, Conv2d


@pytest.mark.parametrize("onednn", {False, torch.backends.mkldnn.is_available()})
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("count", [1, 5, LARGE_BATCH])
@pytest.mark.parametrize(
    ("side", "kernel", "stride"),
    [
        (2, 3, 1),
        (4, 3, 2),
        (3, 3, 2),
        (2, 3, 2),
        (1, 3, 1),
        (4, 7, 2),
        (5, 1, 1),
        (5, 1, 2),
        (2, 1, 2),
    ],
)
def test_outputs_and_gradients_are_torchs(count, side, kernel, stride, bias, onednn, monkeypatch):
    monkeypatch.setattr(layers, "HAS_ONEDNN", onednn)
    torch.manual_seed(0)
    conv = Conv2d(6, 4, kernel, stride, kernel // 2, bias=bias)
    maps = torch.randn(count, 6, side, side, requires_grad=True)
    ours, plain = conv(maps), F.conv2d(maps, conv.weight, conv.bias, stride, kernel // 2)
    slope, leaves = torch.randn_like(plain) / count, [maps, *conv.parameters()]
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y, leaves, slope)] for y in (ours, plain))
    )


@pytest.mark.parametrize(("side", "kernel", "stride"), [(2, 3, 1), (5, 1, 1), (2, 1, 2)])
def test_a_products_gradient_has_a_gradient(side, kernel, stride, monkeypatch):
    monkeypatch.setattr(layers, "HAS_ONEDNN", torch.backends.mkldnn.is_available())
    torch.manual_seed(0)
    conv = Conv2d(6, 4, kernel, stride, kernel // 2, bias=False)
    leaves = torch.randn(3, 6, side, side, requires_grad=True), conv.weight

    def second(output):
        first = torch.autograd.grad(output.square().mean(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    plain = F.conv2d(*leaves, None, stride, kernel // 2)
    torch.testing.assert_close(second(conv(leaves[0])), second(plain))


@pytest.mark.skipif(not layers.HAS_ONEDNN, reason="this CPU does not take oneDNN's products")
@pytest.mark.parametrize("count", [1, 5])
def test_onednn_never_takes_its_slow_reference_kernel(count, capfd):
    conv = Conv2d(32, 64, 1, 2, bias=False)
    maps = torch.randn(count, 2, 2, 32, requires_grad=True).permute(0, 3, 1, 2)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        conv(maps).sum().backward()
    calls = [line for line in capfd.readouterr().out.splitlines() if ",exec," in line]
    assert len(calls) >= 3
    assert [call for call in calls if ",ref:" in call] == []
