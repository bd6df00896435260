"""The training loop that every method shares, on the CPU and on CUDA.

`Trainer.train_epoch` is the loop over batches. `client.train_alone` is a client's loop over epochs.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.errors import DivergedError, UserError
from oneshot_fl.models.build import placed
from oneshot_fl.models.live_taps import use_live_taps
from oneshot_fl.models.networks import Network
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.training.optimizers import SGD, LayerAdam
from oneshot_fl.training.replay import Step, replayed
from oneshot_fl.training.streams import yield_while_busy

Function = Callable[[Tensor], Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]
"""Of a batch's logits and labels."""
Rate = float | Callable[[float], float]
"""A number, or a function of the part of the epoch that is done."""
Objective = Callable[[Tensor, Tensor], Tensor]
"""Of a batch's inputs and labels. It runs the model itself, and may be a module."""


class LabelledInputs(Protocol):
    """Labelled inputs on the device: `Images`, or what a frozen network makes of them."""

    labels: Tensor

    def __len__(self) -> int: ...

    def in_order(self) -> Iterator[Tensor]: ...

    def shuffled(
        self, sizes: Sequence[int], kind: str, generator: np.random.Generator, skip: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]: ...


class Trainer:
    """Takes over a model: moves it to the device, trains it by the epoch, and predicts with it."""

    def __init__(
        self,
        model: Network,
        settings: StepSettings,
        device: torch.device,
        *,
        live_taps: bool = True,
        loss: Loss = F.cross_entropy,
        nesterov: bool = False,
        graph: bool = True,
        make_objective: Callable[[], Objective] | None = None,
    ) -> None:
        """`make_objective` is called once the model is ready, and its result replaces `loss`."""
        is_whole_resnet = isinstance(model, ResNet) and not model.fixed
        if live_taps and is_whole_resnet and _idle_taps_move_alike(settings):
            use_live_taps(cast(ResNet, model))
        self.model = placed(model, device, settings.precision)
        self.settings, self.device, self._loss = settings, device, loss
        self._objective = make_objective() if make_objective else None
        self._runs_own_code = model.is_plugin or bool(make_objective)
        self.objective_state = _own_tensors(self._objective, model, device)
        extra = [value for value in self.objective_state.values() if value.requires_grad]
        if settings.optimizer == "sgd":
            self.optimizer = SGD(model, settings, nesterov=nesterov, extra=extra)
        else:
            self.optimizer = LayerAdam(model, settings, extra)
        self._batch_statistics = not model.fixed and any(
            isinstance(module, _BatchNorm) and not getattr(module, "frozen", False)
            for module in model.modules()
        )
        self._steps_done = np.zeros((), np.int64)
        self._loss_sum = torch.zeros((), device=device)
        self._step: Step = self._eager_step
        # A graph replays no Python, so it would keep for good whatever such code drew on the host.
        if graph and not self._runs_own_code:
            changed = [*self.optimizer.changed(), [*model.buffers()], [self._loss_sum]]
            self._step = replayed(self._step, changed, device, "Steps", settings.batch_size)

    def train_epoch(
        self,
        images: LabelledInputs,
        lr: Rate,
        generator: np.random.Generator,
        before_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """Run an epoch, or the rest of one. Its mean loss stays on the device."""
        self.model.train()
        sizes = batch_sizes(
            len(images), self.settings.batch_size, batch_statistics=self._batch_statistics
        )
        batches = images.shuffled(sizes, self.settings.augment, generator, int(self._steps_done))
        seed = int(generator.spawn(1)[0].integers(2**62)) if self._runs_own_code else None
        for inputs, labels in batches:
            before_step()
            if seed is not None:  # by position, so that a resumed job draws the same dropout
                torch.manual_seed(seed + int(self._steps_done))
            part = (int(self._steps_done) + 0.5) / len(sizes)
            self._step(inputs, labels, lr(part) if callable(lr) else lr)
            self._steps_done += 1
        yield_while_busy(self.device)
        mean_loss = self._loss_sum / len(images)
        self._loss_sum.zero_()
        self._steps_done.fill(0)
        return mean_loss

    def _eager_step(self, inputs: Tensor, labels: Tensor, lr: float | Tensor) -> None:
        if (objective := self._objective) is None:
            loss = self._loss(forward(self.model, inputs, self.settings.precision), labels)
        else:
            loss = forward(lambda x: objective(x, labels), inputs, self.settings.precision)
            if not isinstance(loss, Tensor) or loss.ndim or not loss.requires_grad:
                raise UserError(
                    f"A loss must be one number that depends on the model, not {loss!r:.60}. "
                    "Return the batch's mean, as a tensor."
                )
        self.optimizer.step(loss, lr)
        self._loss_sum.add_(loss.detach(), alpha=len(labels))

    def state(self) -> dict[str, Tensor]:
        """Live views of all that training changes, even in the middle of an epoch."""
        return {
            **named("model", self.model.trained_state()),
            **named("objective", {k: v.detach() for k, v in self.objective_state.items()}),
            **self.optimizer.state(),
            "steps_done": torch.from_numpy(self._steps_done),
            "loss_sum": self._loss_sum,
        }

    def predict(self, images: LabelledInputs) -> Tensor:
        """The model's logits."""
        return predict(self.model.eval(), images, self.settings.precision)

    def accuracy(self, images: LabelledInputs, lr_key: str = "lr") -> float:
        """The model's accuracy, in %."""
        return scored(self.model.eval(), images, self.settings.precision, lr_key)


def batch_sizes(samples: int, batch_size: int, *, batch_statistics: bool) -> list[int]:
    """No sample is dropped. Under BatchNorm a last batch of one joins the batch before it."""
    sizes = [batch_size] * (samples // batch_size)
    rest = samples % batch_size
    if rest == 1 and sizes and batch_statistics:
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


def check_finite(value: float, what: str, lr_key: str) -> float:
    if not math.isfinite(value):
        raise DivergedError(
            f"Training diverged: {what} is {value} (NaN or infinite). "
            f"Lower `{lr_key}`, or any weight decay or affinity that you set."
        )
    return value


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return 100 * int((logits.argmax(-1) == labels).sum()) / len(labels)


def named(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": value for name, value in tensors.items()}


def on_device(arrays: Mapping[str, np.ndarray], device: torch.device) -> dict[str, Tensor]:
    return {name: torch.tensor(value, device=device) for name, value in arrays.items()}


def forward(model: Function, inputs: Tensor, precision: str) -> Tensor:
    if precision != "bf16":  # tf32 is a switch of the whole process
        return model(inputs)
    with torch.autocast(inputs.device.type, torch.bfloat16):
        return model(inputs).float()


@torch.no_grad()
def predict(model: Function, samples: LabelledInputs, precision: str) -> Tensor:
    return torch.cat([forward(model, inputs, precision) for inputs in samples.in_order()])


def classified(
    model: Function, samples: LabelledInputs, precision: str, lr_key: str
) -> tuple[np.ndarray, np.ndarray]:
    """The predicted and the true classes, for a model that is in evaluation mode."""
    logits = predict(model, samples, precision)
    check_finite(float(logits.abs().max()), "the largest logit", lr_key)
    return logits.argmax(-1).cpu().numpy(), samples.labels.cpu().numpy()


def scored(model: Function, samples: LabelledInputs, precision: str, lr_key: str) -> float:
    predicted, true = classified(model, samples, precision, lr_key)
    return 100 * int((predicted == true).sum()) / len(true)


def _own_tensors(objective: object, model: nn.Module, device: torch.device) -> dict[str, Tensor]:
    """An objective's parameters and buffers, less the model's, which it may also hold."""
    if not isinstance(objective, nn.Module):
        return {}
    shared = set(map(id, model.state_dict(keep_vars=True).values()))
    tensors = objective.to(device).state_dict(keep_vars=True)
    return {name: value for name, value in tensors.items() if id(value) not in shared}


def _idle_taps_move_alike(settings: StepSettings) -> bool:
    """Adam rescales each weight's gradient, so one scale fits only the taps that have none."""
    if settings.optimizer == "sgd" or not settings.weight_decay:
        return True
    return settings.optimizer == "adamw" and not settings.affinity
