"""What `nn` and `fens` share: a network on the clients' concatenated logits."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.loop import accuracy, check_finite


class Aggregator:
    """The network that turns the clients' logits into one prediction, with one hidden ReLU layer.

    Its parameters are views of one vector, so an update is one call.
    """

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


def _side_by_side(logits: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.concatenate(list(logits), axis=1)).to(device)


class Stacking:
    def __init__(self, ensemble: Ensemble, hidden: int, device: torch.device) -> None:
        self.features = _side_by_side(ensemble.holdout_logits, device)
        self.labels = torch.from_numpy(ensemble.holdout_labels).to(device)
        self._test_features = _side_by_side(ensemble.test_logits, device)
        self._test_labels = torch.from_numpy(ensemble.test_labels).to(device)
        draw = generator(ensemble.seed, Stream.AGGREGATOR_WEIGHTS)
        classes = ensemble.test_logits.shape[-1]
        self.network = Aggregator(self.features.shape[1], hidden, classes, draw, device)

    @torch.no_grad()
    def test_accuracy(self, lr_key: str) -> float:
        logits = self.network(self._test_features)
        check_finite(float(logits.abs().max()), "the aggregator's largest logit", lr_key)
        return accuracy(logits, self._test_labels)

    @torch.no_grad()
    def test_predictions(self) -> np.ndarray:
        return self.network(self._test_features).argmax(-1).cpu().numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: value.detach().cpu().numpy() for name, value in self.network.weights.items()}
