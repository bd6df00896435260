"""The settings and hook of FedOV's clients, apart so that editing the server retrains none."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.loop import Objective


class ClientSettings(Section):
    attack_steps: Integer = Field(5, ge=0)
    """Signed gradient steps that make a destroyed image look less unknown."""
    attack_size: Real = Field(0.002, gt=0)
    """The size of each, where a pixel runs from 0 to 1."""
    mixup: Real = Field(0.01, ge=0)
    """Weight of the term that calls a blend of two classes unknown."""


def loss(client: "Client", settings: ClientSettings) -> "Objective":
    from oneshot_fl.methods.fedov.open_set import OpenSetLoss

    return OpenSetLoss(client, settings.attack_steps, settings.attack_size, settings.mixup)
