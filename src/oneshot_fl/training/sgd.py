"""SGD with a rate and a decay per layer, and the affinity term folded into the update."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from oneshot_fl.config.settings import Schedule, StepSettings
from oneshot_fl.models.resnet import BatchNorm, Network

COSINE_FLOOR = 0.4  # the report's 0.0025 → 0.001, kept as a ratio so that every layer slows down


def scheduled(lr: float, schedule: Schedule, epoch: int, epochs: int) -> float:
    if schedule == "constant":
        return lr
    return lr * (COSINE_FLOOR + (1 - COSINE_FLOOR) * (1 + math.cos(math.pi * epoch / epochs)) / 2)


@dataclass
class _Group:
    """Parameters that share a rate and a decay, and so are updated in one call."""

    lr_factor: float
    decay: float
    parameters: list[Tensor]
    starts: list[Tensor]
    velocities: list[Tensor]


class SGD:
    """Equals `torch.optim.SGD` on loss + affinity × ‖θ − θ₀‖². Freezes the first layers."""

    def __init__(
        self,
        model: Network,
        settings: StepSettings,
        *,
        nesterov: bool = False,
        clip: float | None = None,
    ) -> None:
        self.momentum, self.affinity = settings.momentum, settings.affinity
        self.nesterov, self.clip = nesterov, clip
        layers = model.layers()
        frozen = int(settings.freeze * len(layers) + 1e-9)
        for module in (module for layer in layers[:frozen] for module in layer):
            module.requires_grad_(False)
            if isinstance(module, BatchNorm):
                module.frozen = True
        members: dict[tuple[float, float], list[Tensor]] = {}
        for depth, layer in enumerate(layers[frozen:], frozen):
            lr_factor = settings.layer_lr_decay ** (len(layers) - 1 - depth)
            decay = settings.weight_decay * settings.layer_weight_decay**depth
            members.setdefault((lr_factor, decay), []).extend(
                parameter for module in layer for parameter in module.parameters()
            )
        self._groups = [
            _Group(
                *key,
                parameters,
                starts=[p.detach().clone() for p in parameters if self.affinity],
                velocities=[torch.zeros_like(p) for p in parameters if self.momentum],
            )
            for key, parameters in members.items()
            if parameters
        ]
        self.parameters = [p for group in self._groups for p in group.parameters]
        self.velocities = [v for group in self._groups for v in group.velocities]

    def state(self) -> dict[str, Tensor]:
        return {f"velocity/{index}": value for index, value in enumerate(self.velocities)}

    def step(self, loss: Tensor, lr: float) -> None:
        # Idle taps take no part in the loss; their gradient is materialised as zero.
        slopes = list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))
        if self.clip:
            norm = torch.nn.utils.get_total_norm(slopes)
            torch._foreach_mul_(slopes, (self.clip / norm).clamp(max=1))
        gradients = iter(slopes)
        with torch.no_grad():
            for group in self._groups:
                self._update(group, [next(gradients) for _ in group.parameters], lr)

    def _update(self, group: _Group, steps: list[Tensor], lr: float) -> None:
        if group.decay:
            torch._foreach_add_(steps, group.parameters, alpha=group.decay)
        lr *= group.lr_factor
        if self.momentum:
            if self.affinity:
                drift = torch._foreach_sub(group.parameters, group.starts)
                torch._foreach_add_(steps, drift, alpha=2 * self.affinity)
            torch._foreach_mul_(group.velocities, self.momentum)
            torch._foreach_add_(group.velocities, steps)
            if self.nesterov:
                torch._foreach_add_(steps, group.velocities, alpha=self.momentum)
            else:
                steps = group.velocities
        elif self.affinity:  # θ − lr × 2λ(θ − θ₀), in one pass and with no temporary
            torch._foreach_lerp_(group.parameters, group.starts, 2 * self.affinity * lr)
        torch._foreach_add_(group.parameters, steps, alpha=-lr)
