"""The training loop that every method shares, on the CPU and on CUDA."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.errors import UserError
from oneshot_fl.models.live_taps import use_live_taps
from oneshot_fl.models.resnet import BatchNorm, ResNet
from oneshot_fl.training.sgd import SGD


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
        raise UserError(
            f"Training diverged: {what} is {value} (NaN or infinite). "
            f"Lower `{lr_key}`, or any weight decay or affinity that you set."
        )
    return value


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return 100 * int((logits.argmax(-1) == labels).sum()) / len(labels)


class Trainer:
    """Takes over a model: moves it to the device, trains it by the epoch, and predicts with it."""

    def __init__(
        self,
        model: ResNet,
        settings: StepSettings,
        device: torch.device,
        *,
        live_taps: bool = True,
    ) -> None:
        if live_taps:
            use_live_taps(model)
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.settings, self.device = settings, device
        self.optimizer = SGD(model, settings)
        self._batch_statistics = any(
            isinstance(module, BatchNorm) and not module.frozen for module in model.modules()
        )
        self._steps_done = np.zeros((), np.int64)
        self._loss_sum = torch.zeros((), device=device)

    def state(self) -> dict[str, Tensor]:
        """Live views of all that training changes, even in the middle of an epoch."""
        return {
            **{f"model/{name}": value for name, value in self.model.state_dict().items()},
            **{f"velocity/{i}": value for i, value in enumerate(self.optimizer.velocities)},
            "steps_done": torch.from_numpy(self._steps_done),
            "loss_sum": self._loss_sum,
        }

    def _forward(self, inputs: Tensor) -> Tensor:
        if self.settings.precision == "fp32":
            return self.model(inputs)
        with torch.autocast(self.device.type, torch.bfloat16):
            return self.model(inputs).float()

    def train_epoch(
        self,
        images: Images,
        lr: float,
        generator: np.random.Generator,
        before_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """Run an epoch, or the rest of one. Its mean loss stays on the device."""
        self.model.train()
        sizes = batch_sizes(
            len(images), self.settings.batch_size, batch_statistics=self._batch_statistics
        )
        batches = images.shuffled(sizes, self.settings.augment, generator, int(self._steps_done))
        for inputs, labels in batches:
            before_step()
            loss = F.cross_entropy(self._forward(inputs), labels)
            self.optimizer.step(loss, lr)
            self._loss_sum.add_(loss.detach(), alpha=len(labels))
            self._steps_done += 1
        mean_loss = self._loss_sum / len(images)
        self._loss_sum.zero_()
        self._steps_done.fill(0)
        return mean_loss

    @torch.no_grad()
    def predict(self, images: Images) -> Tensor:
        if not len(images):
            return torch.empty(0, self.model.fc.out_features, device=self.device)
        self.model.eval()
        return torch.cat([self._forward(inputs) for inputs in images.in_order()])

    def accuracy(self, images: Images, lr_key: str = "lr") -> float:
        logits = self.predict(images)
        check_finite(float(logits.abs().max()), "the largest logit", lr_key)
        return accuracy(logits, images.labels)
