"""FAFI (Zeng et al., 2025): contrastive clients, whose features and prototypes are averaged."""

from dataclasses import replace
from typing import TYPE_CHECKING

from oneshot_fl.methods.fafi.client import ClientSettings, loss, upload
from oneshot_fl.methods.register import register_method
from oneshot_fl.models.sizes import Counted, ModelSizes, Size
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oneshot_fl.models.networks import Network
    from oneshot_fl.training.server import Server

_VIEWS = 2


def fused_features(models: list["Network"], weights: dict[str, "Tensor"]) -> "nn.Module":
    """The clients' features, summed by their sizes, against the plain mean of their prototypes."""
    import torch
    import torch.nn.functional as F

    class FusedFeatures(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.models, self._networks = torch.nn.ModuleList(models), list(models)
            self.samples = torch.nn.Buffer(weights["samples"])

        def forward(self, images: "Tensor") -> "Tensor":
            features = torch.stack([each.with_features(images)[1] for each in self._networks], -1)
            prototypes = torch.stack([each.classifier.weight for each in self._networks]).mean(0)
            shares = self.samples / self.samples.sum()
            return F.normalize((features * shares).sum(-1)) @ prototypes.T

    return FusedFeatures()


def _count(sizes: ModelSizes) -> Counted:
    return sum(sizes.clients, Size()), [_VIEWS * each for each in sizes.per_sample]


@register_method(
    "fafi",
    revision=1,
    gets="models",
    loss=loss,
    loss_settings=ClientSettings,
    upload=upload,
    load=fused_features,
    needs=["images", "classifier", "same_start"],
    defaults={"lr": 0.05},  # the authors'; its clipped gradients learn little at the usual rate
    loss_work=lambda: _VIEWS,
    count=_count,
    label="FAFI",
    look=("pink", "D"),
)
def run(server: "Server") -> Outcome:
    import torch

    samples = torch.stack([sent["samples"] for sent in server.uploads])
    outcome = server.outcome(fused_features(server.teachers.models, {"samples": samples}))
    return replace(outcome, size=None)  # so that `_count` gives the cost of training
