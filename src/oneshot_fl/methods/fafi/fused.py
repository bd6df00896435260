"""FAFI's final model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.models.networks import Network


class FusedFeatures(nn.Module):
    """The clients' features, summed by their sizes, against the plain mean of their prototypes."""

    def __init__(self, models: Sequence[Network], samples: Tensor) -> None:
        super().__init__()
        self.models, self._networks = nn.ModuleList(models), list(models)
        self.samples = nn.Buffer(samples)

    def forward(self, images: Tensor) -> Tensor:
        features = torch.stack([model.with_features(images)[1] for model in self._networks], -1)
        prototypes = torch.stack([model.classifier.weight for model in self._networks]).mean(0)
        return F.normalize((features * (self.samples / self.samples.sum())).sum(-1)) @ prototypes.T
