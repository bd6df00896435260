import pytest
import torch
import torch.nn.functional as F

from oneshot_fl.models.layers import GroupNorm


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize(
    ("count", "groups", "side"), [(1, 6, 8), (3, 1, 9), (4, 12, 16), (64, 3, 4)]
)
def test_outputs_and_gradients_are_torchs(count, groups, side, layout):
    torch.manual_seed(0)
    norm = GroupNorm(groups, 12).double()
    for parameter in norm.parameters():
        parameter.data.normal_()
    maps = (3 + torch.randn(count, 12, side, side).double()).contiguous(memory_format=layout)
    leaves = [maps.requires_grad_(), *norm.parameters()]
    ours, plain = norm(maps), F.group_norm(maps, groups, norm.weight, norm.bias)
    assert "Normalize" in ours.grad_fn.name()
    slope = torch.randn_like(plain)
    torch.testing.assert_close(
        *([y.relu_(), *torch.autograd.grad(y, leaves, slope)] for y in (ours, plain))
    )


@pytest.mark.parametrize("kernels", ["0", "1"])
def test_a_large_mean_does_not_swallow_the_variance(kernels, monkeypatch):
    monkeypatch.setenv("ONESHOT_FL_CPU_KERNELS", kernels)
    maps = 1000 + torch.randn(2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    exact = F.group_norm(maps.double(), 2).float()
    torch.testing.assert_close(GroupNorm(2, 4)(maps), exact, atol=1e-3, rtol=0)
