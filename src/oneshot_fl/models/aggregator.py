"""The small network that turns the clients' logits into one prediction."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Aggregator:
    """One hidden ReLU layer. Its parameters are views of one vector, so an update is one call."""

    def __init__(
        self,
        inputs: int,
        hidden: int,
        classes: int,
        generator: np.random.Generator,
        device: torch.device,
    ) -> None:
        layout = {  # name: (shape, fan-in), drawn as `torch.nn.Linear` draws them
            "0.weight": ((hidden, inputs), inputs),
            "0.bias": ((hidden,), inputs),
            "2.weight": ((classes, hidden), hidden),
            "2.bias": ((classes,), hidden),
        }
        draws = [generator.uniform(-1, 1, shape) / fan**0.5 for shape, fan in layout.values()]
        flat = np.concatenate([draw.ravel() for draw in draws], dtype=np.float32)
        self.vector = torch.from_numpy(flat).to(device)
        pieces = self.vector.split([draw.size for draw in draws])
        self.weights = {
            name: piece.view(draw.shape).detach().requires_grad_()
            for name, piece, draw in zip(layout, pieces, draws, strict=True)
        }

    def __call__(self, features: Tensor) -> Tensor:
        first, first_bias, second, second_bias = self.weights.values()
        return F.linear(F.linear(features, first, first_bias).relu_(), second, second_bias)

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss`, laid out as `vector` is."""
        parts = torch.autograd.grad(loss, list(self.weights.values()))
        return torch.cat([part.flatten() for part in parts])
