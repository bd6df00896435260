"""The settings and hooks of FAFI's clients, apart so that editing the server retrains none."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Real, Section

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.loop import Objective


class ClientSettings(Section):
    temperature: Real = Field(0.07, gt=0)
    """Of the contrastive term between the views."""
    clip: Real = Field(1.0, ge=0)
    """A longer gradient is shortened to this length. 0: none is."""


def loss(client: "Client", settings: ClientSettings) -> "Objective":
    from oneshot_fl.methods.fafi.alignment import AlignmentLoss

    return AlignmentLoss(client, settings.temperature, settings.clip)


def upload(client: "Client") -> dict[str, int]:
    return {"samples": len(client.samples)}
