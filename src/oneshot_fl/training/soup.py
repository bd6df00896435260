"""Local Superior Soups (Chen et al., 2024): a client trains several models and uploads their mean.

The pool begins with the starting model. Each new member starts from the pool's mean, and learns
through a random convex mix of the pool, close to the start and far from the models before it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.settings import OneShotSettings, StepSettings
from oneshot_fl.models.networks import Network
from oneshot_fl.training.loop import LabelledInputs, Loss, Rate, Trainer


class SoupTrainer(Trainer):
    """Between epochs its model is the pool's mean, so checkpoints are what it would upload."""

    def __init__(
        self,
        model: Network,
        step: StepSettings,
        device: torch.device,
        loss: Loss,
        soup: OneShotSettings,
        epochs: int,
    ) -> None:
        # Decay moves the idle taps, and their one scale would not measure that distance.
        live_taps = not step.weight_decay
        super().__init__(model, step, device, loss=loss, live_taps=live_taps, graph=False)
        self.soup, self.epochs = soup, epochs
        # Each parameter's memory in its own order, whatever its layout.
        self._views = [p.detach().as_strided([p.numel()], [1]) for p in self.optimizer.parameters]
        self._start = torch.cat(self._views)
        # Row 0 is the start. As offsets from it, distances do not drown in rounding.
        self.offsets = self._start.new_zeros(soup.soup_members + 1, len(self._start))
        self._epochs_done, self._member = torch.tensor(0), torch.tensor(0)
        self._mixes, self._earlier_squares = np.empty(0), torch.empty(0)
        self._step = self._mixed_step

    def state(self) -> dict[str, Tensor]:
        own = {"offsets": self.offsets, "epochs_done": self._epochs_done, "member": self._member}
        return super().state() | {f"soup/{name}": value for name, value in own.items()}

    def train_epoch(
        self,
        images: LabelledInputs,
        lr: Rate,
        generator: np.random.Generator,
        before_step: Callable[[], None] = lambda: None,
    ) -> Tensor:
        member = 1 + int(self._epochs_done) * self.soup.soup_members // self.epochs
        if member > self._member:
            self.offsets[member] = self.offsets[:member].mean(0)
            self._member += 1
        self._earlier_squares = self.offsets[:member].square().sum(1)
        draws = generator.spawn(1)[0].random((len(images), member + 1))  # leaves the batches alone
        self._mixes = draws / draws.sum(axis=1, keepdims=True)
        loss = super().train_epoch(images, lr, generator, before_step)
        self._set_model(self._start + self.offsets[: member + 1].mean(0))
        self._epochs_done += 1
        return loss

    def _set_model(self, vector: Tensor) -> None:
        torch._foreach_copy_(self._views, vector.split([len(view) for view in self._views]))

    def _mixed_step(self, inputs: Tensor, labels: Tensor, lr: float | Tensor) -> None:
        shares = self._mixes[int(self._steps_done)]
        pool = self.offsets[: len(shares)]
        mix = torch.addmv(self._start, pool.T, pool.new_tensor(shares))
        self._set_model(mix)
        self._eager_step(inputs, labels, lr)
        pull = self._distance_gradient(pool)
        # The mix took an ordinary step, of which the chain rule gives the member its own share.
        pool[-1].add_(torch.cat(self._views).sub_(mix), alpha=shares[-1]).sub_(
            pull, alpha=float(lr)
        )

    def _distance_gradient(self, pool: Tensor) -> Tensor:
        """Of affinity × the distance to the start − diversity × the mean distance to the others."""
        products = pool @ pool[-1]
        squares = products[-1] - 2 * products[:-1] + self._earlier_squares
        factors = torch.full_like(squares, -self.soup.soup_diversity / len(squares))
        factors[0] += self.soup.soup_affinity
        # Where two models coincide the distance has no direction, and gives no gradient.
        apart = squares > 1e-5 * products[-1]
        factors = torch.where(apart, factors * squares.rsqrt(), 0)
        return torch.cat([-factors, factors.sum(0, keepdim=True)]) @ pool
