"""SGD and Adam, with a rate and a decay per layer, and all their state in tensors to be saved."""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from oneshot_fl.config.settings import Schedule, StepSettings
from oneshot_fl.models.layers import BatchNorm
from oneshot_fl.models.networks import Network

COSINE_FLOOR = 0.4  # the report's 0.0025 → 0.001, kept as a ratio so that every layer slows down
WARM_UP = 0.1
LARGE = 2**15


def scheduled(lr: float, schedule: Schedule, epoch: int, epochs: int, part: float = 0.5) -> float:
    """The rate once this `part` of the epoch is done. Only `linear` changes within an epoch."""
    if schedule == "constant":
        return lr
    if schedule == "linear":
        done = (epoch + part) / epochs
        return lr * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
    floor = COSINE_FLOOR if schedule == "cosine" else 0
    return lr * (floor + (1 - floor) * (1 + math.cos(math.pi * epoch / epochs)) / 2)


@dataclass(eq=False)
class ParameterGroup:
    """Parameters that share a rate and a decay, and so are updated in one call."""

    lr_factor: float
    decay: float
    early: bool
    """One large tensor, updated within the backward pass while it and its gradient are cached."""
    parameters: list[Tensor] = field(default_factory=list)
    starts: list[Tensor] = field(default_factory=list)
    velocities: list[Tensor] = field(default_factory=list)

    def take_gradients(self) -> list[Tensor]:
        # Idle taps take no part in the loss, and so have no gradient.
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        return gradients


class SGD:
    """Equals `torch.optim.SGD` on loss + affinity × ‖θ − θ₀‖². Freezes the first layers."""

    def __init__(
        self,
        model: Network,
        settings: StepSettings,
        *,
        nesterov: bool = False,
        clip: float | None = None,
        extra: Sequence[Tensor] = (),
    ) -> None:
        """`extra` parameters train at the classifier's rate, with no weight decay."""
        self.momentum, self.affinity = settings.momentum, settings.affinity
        self.nesterov, self.clip = nesterov, clip
        layers = model.layers()
        frozen = int(settings.freeze * len(layers) + 1e-9)
        for module in (module for layer in layers[:frozen] for module in layer):
            module.requires_grad_(False)
            if isinstance(module, BatchNorm):
                module.frozen = True
        self.parameters: list[Tensor] = []
        self.velocities: list[Tensor] = []
        groups: dict[tuple[float, float, int | None], ParameterGroup] = {}
        for depth, layer in enumerate(layers[frozen:], frozen):
            lr_factor = settings.layer_lr_decay ** (len(layers) - 1 - depth)
            lr_factor *= settings.classifier_lr_factor if layer is layers[-1] else 1
            decay = settings.weight_decay * settings.layer_weight_decay**depth
            for parameter in (p for module in layer for p in module.parameters()):
                if not parameter.requires_grad:
                    continue
                early = parameter.is_cpu and parameter.numel() >= LARGE and not clip
                key = lr_factor, decay, id(parameter) if early else None
                group = groups.setdefault(key, ParameterGroup(lr_factor, decay, early))
                self._add(parameter, group)
        last = settings.classifier_lr_factor
        for tensor in extra:
            self._add(tensor, groups.setdefault((last, 0, None), ParameterGroup(last, 0, False)))
        self._groups = list(groups.values())

    def _add(self, parameter: Tensor, group: ParameterGroup) -> None:
        self.parameters.append(parameter)
        group.parameters.append(parameter)
        if self.affinity:
            group.starts.append(parameter.detach().clone())
        if self.momentum:
            self.velocities.append(torch.zeros_like(parameter))
            group.velocities.append(self.velocities[-1])

    def state(self) -> dict[str, Tensor]:
        return {f"velocity/{index}": value for index, value in enumerate(self.velocities)}

    def changed(self) -> list[list[Tensor]]:
        return [self.parameters, self.velocities]

    def reset(self) -> None:
        """Forget the steps so far."""
        for value in self.state().values():
            value.zero_()

    def step(self, loss: Tensor, lr: float | Tensor) -> None:
        """A CUDA graph gives `lr` as a tensor, since it would keep a number for good."""
        for parameter in self.parameters:  # left by a step that was cut short
            parameter.grad = None
        with ExitStack() as hooks:
            for group in (group for group in self._groups if group.early):
                update = partial(self._update, group, lr)
                hooks.enter_context(group.parameters[0].register_post_accumulate_grad_hook(update))
            loss.backward(inputs=self.parameters)
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip)
        for group in self._groups:
            if not group.early:
                self._update(group, lr)

    @torch.no_grad()
    def _update(self, group: ParameterGroup, lr: float | Tensor, *_: Tensor) -> None:
        steps, lr = group.take_gradients(), lr * group.lr_factor
        if group.decay:
            torch._foreach_add_(steps, group.parameters, alpha=group.decay)
        if self.affinity and (self.momentum or isinstance(lr, Tensor)):
            drift = torch._foreach_sub(group.parameters, group.starts)
            torch._foreach_add_(steps, drift, alpha=2 * self.affinity)
        elif self.affinity:  # θ − lr × 2λ(θ − θ₀), in one pass and with no temporary
            torch._foreach_lerp_(group.parameters, group.starts, 2 * self.affinity * float(lr))
        if self.momentum:
            torch._foreach_mul_(group.velocities, self.momentum)
            torch._foreach_add_(group.velocities, steps)
            if self.nesterov:
                torch._foreach_add_(steps, group.velocities, alpha=self.momentum)
            else:
                steps = group.velocities
        if isinstance(lr, Tensor):
            torch._foreach_sub_(group.parameters, torch._foreach_mul(steps, lr))
        else:
            torch._foreach_add_(group.parameters, steps, alpha=-lr)


EPSILON = 1e-8


class Adam:
    """Equals `torch.optim.Adam`, whose first use costs seconds of imports in every job."""

    def __init__(self, parameters: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999)):
        self.parameters, self.betas = [p for p in parameters if p.requires_grad], betas
        self._first = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._second = [torch.zeros_like(parameter) for parameter in self.parameters]
        self._steps = self.parameters[0].new_zeros((), dtype=torch.int64)

    def state(self) -> dict[str, Tensor]:
        moments = {f"moment/{i}": value for i, value in enumerate(self._first + self._second)}
        return moments | {"steps": self._steps}

    def changed(self) -> list[list[Tensor]]:
        return [self.parameters, self._first, self._second, [self._steps]]

    def reset(self) -> None:
        for value in self.state().values():
            value.zero_()

    def step(self, loss: Tensor, lr: float | Tensor) -> None:
        self.apply(self.gradients(loss), lr)

    def gradients(self, loss: Tensor) -> list[Tensor]:
        return list(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def apply(self, gradients: list[Tensor], lr: float | Tensor) -> None:
        self._steps += 1
        # A GPU keeps the count to itself, so that a graph of this step moves it on.
        steps = int(self._steps) if self._steps.is_cpu else self._steps.double()
        beta1, beta2 = self.betas
        correction, size = 1 - beta2**steps, -lr / (1 - beta1**steps)
        if isinstance(correction, Tensor):
            correction = correction.to(self.parameters[0].dtype)
        torch._foreach_lerp_(self._first, gradients, 1 - beta1)
        torch._foreach_mul_(self._second, beta2)
        torch._foreach_addcmul_(self._second, gradients, gradients, 1 - beta2)
        scales = torch._foreach_div(self._second, correction)
        torch._foreach_sqrt_(scales)
        torch._foreach_add_(scales, EPSILON)
        if isinstance(size, Tensor):
            torch._foreach_div_(scales, size.to(self.parameters[0].dtype))
            size = 1
        torch._foreach_addcdiv_(self.parameters, self._first, scales, size)


class LayerAdam(SGD):
    """Equals `torch.optim.Adam` or `AdamW` on loss + affinity × ‖θ − θ₀‖², with `SGD`'s layers."""

    def __init__(self, model: Network, settings: StepSettings, extra: Sequence[Tensor] = ()):
        super().__init__(model, settings.model_copy(update={"momentum": 0.0}), extra=extra)
        self._is_decoupled = settings.optimizer == "adamw"
        self._adams = {group: Adam(group.parameters) for group in self._groups}

    def state(self) -> dict[str, Tensor]:
        return {
            f"adam{index}/{name}": value
            for index, adam in enumerate(self._adams.values())
            for name, value in adam.state().items()
        }

    def changed(self) -> list[list[Tensor]]:
        by_group = (adam.changed() for adam in self._adams.values())
        return [list(chain(*alike)) for alike in zip(*by_group, strict=True)]

    @torch.no_grad()
    def _update(self, group: ParameterGroup, lr: float | Tensor, *_: Tensor) -> None:
        gradients, lr = group.take_gradients(), lr * group.lr_factor
        if self.affinity:
            drift = torch._foreach_sub(group.parameters, group.starts)
            torch._foreach_add_(gradients, drift, alpha=2 * self.affinity)
        if group.decay and self._is_decoupled:
            torch._foreach_mul_(group.parameters, 1 - lr * group.decay)
        elif group.decay:
            torch._foreach_add_(gradients, group.parameters, alpha=group.decay)
        self._adams[group].apply(gradients, lr)
