"""A method with a loss for the clients, an extra upload and a server step.

Each client pulls its features toward a learned centre per class, and uploads its mean feature of
each class: its prototypes. The server labels an image by the prototypes that it is closest to.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn

from oneshot_fl.api import Settings, register_method


class ClientSettings(Settings):
    pull: float = Field(0.1, ge=0)
    """Weight of the squared distance from a feature to its class's centre."""


class ServerSettings(Settings):
    temperature: float = Field(0.1, gt=0)
    """The lower, the more the closest prototype counts."""


class PulledLoss(nn.Module):
    def __init__(self, client, settings):
        super().__init__()
        self.client, self.pull = client, settings.pull
        width = client.model.classifier.in_features
        self.centres = nn.Parameter(torch.randn(client.classes, width))

    def forward(self, images, labels):
        logits, features = self.client.model.with_features(images)
        distance = F.mse_loss(features, self.centres[labels])
        return self.client.loss(logits, labels) + self.pull * distance


def class_means(client):
    with torch.no_grad():
        features = [client.model.with_features(x)[1] for x in client.samples.in_order()]
    members = F.one_hot(client.samples.labels, client.classes).float()
    counts = members.sum(0)
    means = members.T @ torch.cat(features) / counts.clamp(min=1)[:, None]
    return {"means": means, "counts": counts}


class NearestPrototype(nn.Module):
    def __init__(self, models, weights, settings):
        super().__init__()
        self.models, self.temperature = nn.ModuleList(models), settings.temperature
        self.register_buffer("means", weights["means"])  # (clients, classes, features)
        self.register_buffer("counts", weights["counts"])  # (clients, classes)

    def forward(self, images):
        features = torch.stack([model.with_features(images)[1] for model in self.models])
        cosines = F.normalize(features, dim=-1) @ F.normalize(self.means, dim=-1).mT
        shares = self.counts / self.counts.sum(0).clamp(min=1)
        return (cosines / self.temperature + (shares[:, None] + 1e-30).log()).logsumexp(0)


@register_method(
    "prototypes",
    gets="models",
    settings=ServerSettings,
    loss=PulledLoss,
    loss_settings=ClientSettings,
    upload=class_means,
    load=NearestPrototype,
)
def prototypes(server, settings):
    sent = {key: torch.stack([each[key] for each in server.uploads]) for key in ("means", "counts")}
    return server.outcome(NearestPrototype(server.teachers.models, sent, settings))
