"""The layers that the data-free methods watch, found in any model."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.errors import UserError


def batch_norms(model: nn.Module) -> list[_BatchNorm]:
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    if not norms:
        raise UserError(
            "`adi` and `dense` make images from what BatchNorm layers learn, but the model has "
            "none that keeps statistics. Add some, or use `dafl` or `coboosting`."
        )
    return norms


def classifier(model: nn.Module) -> list[nn.Linear]:
    """The last linear layer that the model defines."""
    linears = [module for module in model.modules() if isinstance(module, nn.Linear)]
    if not linears:
        raise UserError(
            "`dafl` reads the input of the model's last torch.nn.Linear, but the model has none. "
            "End it with one, or use `coboosting`."
        )
    return linears[-1:]
