import pytest
import torch
from reference import our_model, stock_resnet

from oneshot_fl.methods.fusefl.networks import folded


@pytest.mark.parametrize(
    ("name", "norm"), [("resnet18", "batch"), ("resnet50", "batch"), ("resnet18", "group")]
)
def test_a_folded_copy_predicts_as_torchvision_does_with_no_batch_norm(name, norm):
    torch.manual_seed(0)
    ours, plain = our_model(model=name, norm=norm).double(), stock_resnet(name, norm).double()
    for values in ours.state_dict().values():
        if values.ndim == 1:  # fresh norms do almost nothing
            values.uniform_(0.5, 1.5)
    plain.load_state_dict(ours.state_dict())
    fast, inputs = folded(ours.eval()), torch.randn(2, 3, 32, 32).double()
    torch.testing.assert_close(fast(inputs), plain.eval()(inputs))
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in fast.modules())
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)
