"""What `nn` and `fens` share: a network on the clients' concatenated logits."""

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.models.aggregator import Aggregator
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.loop import accuracy, check_finite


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
