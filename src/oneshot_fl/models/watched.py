"""The layers that the data-free methods watch, found in any model."""

from contextlib import ExitStack

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.errors import UserError
from oneshot_fl.models.resnet import Network


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    if not norms:
        raise UserError(
            "`adi` and `dense` make images from what BatchNorm layers learn, but the model has "
            "none that keeps statistics. Add some, or use `dafl` or `coboosting`."
        )
    return norms


def classifier(model: Network) -> nn.Module:
    """The last linear layer that an image passes through."""
    passed: list[nn.Module] = []
    with ExitStack() as hooks, torch.no_grad():
        for layer in (module for module in model.modules() if isinstance(module, nn.Linear)):
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: passed.append(m)))
        side = model.image_size
        model.eval()(next(model.parameters()).new_zeros(2, 3, side, side))
    if not passed:
        raise UserError(
            "`dafl` reads the input of the model's last torch.nn.Linear, but the model has none. "
            "End it with one, or use `coboosting`."
        )
    return passed[-1]
