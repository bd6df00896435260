import copy

import pytest
import torch
from torch import nn

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.methods.probe.estimates import Probe
from oneshot_fl.training.optimizers import SGD, Adam

STEP = {"momentum": 0.9, "weight_decay": 0.01}
PAIRS = {
    "adam": (
        lambda model: Adam(model.parameters(), (0.5, 0.99)),
        lambda model: torch.optim.Adam(model.parameters(), 0.05, (0.5, 0.99)),
    ),
    "nesterov": (
        lambda model: SGD(model, StepSettings(**STEP), nesterov=True),
        lambda model: torch.optim.SGD(model.parameters(), 0.05, nesterov=True, **STEP),
    ),
    "clipped": (
        lambda model: SGD(model, StepSettings(**STEP), clip=0.5),
        lambda model: torch.optim.SGD(model.parameters(), 0.05, **STEP),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_our_optimizers_equal_torchs(name):
    torch.manual_seed(0)
    model = Probe(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)).double()
    twin = copy.deepcopy(model)
    ours, theirs = PAIRS[name][0](model), PAIRS[name][1](twin)
    for inputs in torch.randn(30, 8, 4, dtype=torch.float64):
        ours.step((model(inputs) - 1).square().mean(), 0.05)
        theirs.zero_grad()
        (twin(inputs) - 1).square().mean().backward()
        if name == "clipped":
            nn.utils.clip_grad_norm_(twin.parameters(), 0.5)
        theirs.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=1e-5, rtol=0)
