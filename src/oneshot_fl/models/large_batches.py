"""CPU kernels for the large batches of distillation. They round differently, so models opt in."""

import torch
from torch import Tensor, nn

from oneshot_fl.models.kernels import frozen_norm, library, winograd
from oneshot_fl.models.layers import BatchNorm, Conv2d


class WinogradConv2d(Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if winograd.suits(input, self.weight):
            return winograd.Convolve.apply(input, self.weight)
        return super().forward(input)


class MeasuringNorm(BatchNorm):
    """A frozen one makes its output in the same pass in which it measures its input."""

    _output: Tensor | None = None

    def can_measure(self, maps: Tensor) -> bool:
        return (
            not (self.training or self.weight.requires_grad or self.bias.requires_grad)
            and (maps.dim(), maps.shape[1]) == (4, self.num_features)
            and not torch.is_autocast_enabled("cpu")
            and library.takes(maps, self.weight)
        )

    def distance(self, maps: Tensor) -> Tensor:
        """Of the maps' statistics from its own. Call it in a hook, just before `forward`."""
        statistics = map(self.get_buffer, ("running_mean", "running_var"))
        layer = torch.stack([self.weight, self.bias, *statistics])
        self._output, distance = frozen_norm.Normalize.apply(maps, layer, self.eps)
        return distance

    def forward(self, input: Tensor) -> Tensor:
        output, self._output = self._output, None
        return super().forward(input) if output is None else output


def use_large_batch_kernels(*models: nn.Module) -> None:
    """Their weights stay as they are, under the same names. A user's own model is left alone."""
    for model in (model for model in models if not getattr(model, "is_plugin", False)):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d) and winograd.fits(layer):
                layer.__class__ = WinogradConv2d
            elif isinstance(layer, BatchNorm):
                layer.__class__ = MeasuringNorm
