"""FedSRA's class vectors, its clients' loss, and the model that its server ends with."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.data.seeds import generator
from oneshot_fl.models.networks import Network
from oneshot_fl.training.client import Client
from oneshot_fl.training.loop import predict

FEATURES, TEMPERATURE = 256, 0.1


def simplex(classes: int) -> Tensor:
    """A unit vector per class, each as far from the others as can be. All parties draw the same."""
    draw = generator(0, "simplex").standard_normal((max(FEATURES, classes), classes))
    corners = (np.eye(classes) - 1 / classes) @ np.linalg.qr(draw).Q.T
    return F.normalize(torch.from_numpy(corners).float())


def contrastive_loss(features: Tensor, labels: Tensor) -> Tensor:
    """Khosla et al.'s (2020), over the samples whose class occurs twice in the batch."""
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    alike = (labels[:, None] == labels) & others
    picked = (features @ features.T / TEMPERATURE).masked_fill(~others, -1e4).log_softmax(1)
    each = (picked * alike).sum(1) / alike.sum(1).clamp(min=1)
    return -each.sum() / alike.any(1).sum().clamp(min=1)


class SimplexLoss(nn.Module):
    """It trains a projection of the model's features, in place of the model's classifier."""

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.model, self.usual_loss = client.model, client.loss
        self.corners = nn.Buffer(simplex(client.classes), persistent=False)
        self.projection = nn.Linear(self.model.classifier.in_features, self.corners.shape[1])
        self.has_one_class = len(client.samples.labels.unique()) == 1

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, enabled=False):
            self._follow_projection()
        features = self.model.with_features(inputs)[1]
        with torch.autocast(inputs.device.type, enabled=False):
            features = F.normalize(self.projection(features))
            cosines = features @ self.corners.T
            alignment = 1 - cosines.gather(1, labels[:, None]).mean()
            if self.has_one_class:
                return alignment
            nearest = self.usual_loss(cosines / TEMPERATURE, labels)
            return nearest + (contrastive_loss(features, labels) + alignment) / 2

    @torch.no_grad()
    def _follow_projection(self) -> None:
        """So that the client's own accuracy is that of the nearest class vector."""
        for name, value in self.model.classifier.named_parameters():
            value.copy_(self.corners @ self.projection.get_parameter(name))


def standardized_projection(client: Client) -> dict[str, Tensor]:
    """The trained projection, scaled to give mean 0 and deviation 1 on the client's samples."""
    weight, bias = (client.loss_state[f"projection.{name}"] for name in ("weight", "bias"))
    features = predict(lambda x: client.model.with_features(x)[1], client.samples, "fp32")
    deviation, mean = torch.std_mean(F.linear(features, weight, bias), 0, correction=0)
    deviation = deviation.where(deviation > 1e-6, 1)  # as for a client with a single sample
    return {"weight": weight / deviation[:, None], "bias": (bias - mean) / deviation}


class SummedFeatures(nn.Module):
    """The clients' standardised features, weighted by √samples and summed, against the simplex."""

    def __init__(self, models: list[Network], sent: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.models, self._networks = nn.ModuleList(models), list(models)
        self.is_plugin = models[0].is_plugin
        self.samples, self.bias = nn.Buffer(sent["samples"]), nn.Buffer(sent["bias"])
        self.weight = nn.Buffer(sent["weight"])
        self.corners = nn.Buffer(simplex(models[0].classes))

    def forward(self, inputs: Tensor) -> Tensor:
        parts = zip(self._networks, self.weight, self.bias, self.samples.sqrt(), strict=True)
        each = [
            root * F.linear(model.with_features(inputs)[1], w, b) for model, w, b, root in parts
        ]
        return F.normalize(torch.stack(each).sum(0)) @ self.corners.T / TEMPERATURE
