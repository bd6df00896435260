"""FedAdam's server step (Reddi et al., 2021), without bias correction."""

from collections.abc import Mapping

import torch
from torch import Tensor

from oneshot_fl.methods.shared.settings import ServerAdamSettings


class ServerAdam:
    def __init__(self, parameters: Mapping[str, Tensor], settings: ServerAdamSettings) -> None:
        self.settings = settings
        self.state = {
            f"{moment}/{name}": torch.zeros_like(value)
            for name, value in parameters.items()
            for moment in ("first_moment", "second_moment")
        }

    def step(self, name: str, update: Tensor) -> Tensor:
        """The change to parameter `name`, given the clients' mean change to it."""
        first, second = self.state[f"first_moment/{name}"], self.state[f"second_moment/{name}"]
        first.lerp_(update, 1 - self.settings.beta1)
        second.lerp_(update.square(), 1 - self.settings.beta2)
        return self.settings.server_lr * first / (second.sqrt() + self.settings.tau)
