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


def _load(models: list["Network"], weights: dict[str, "Tensor"]) -> "nn.Module":
    from oneshot_fl.methods.fafi.fused import FusedFeatures

    return FusedFeatures(models, weights["samples"])


def _count(sizes: ModelSizes) -> Counted:
    return sum(sizes.clients, Size()), [_VIEWS * each for each in sizes.per_sample]


@register_method(
    "fafi",
    gets="models",
    loss=loss,
    loss_settings=ClientSettings,
    upload=upload,
    load=_load,
    needs=["images", "classifier", "same_start"],
    loss_passes=lambda _: _VIEWS,
    count=_count,
    label="FAFI",
    look=("pink", "D"),
)
def run(server: "Server") -> Outcome:
    import torch

    samples = torch.stack([sent["samples"] for sent in server.uploads])
    outcome = server.outcome(_load(server.teachers.models, {"samples": samples}))
    return replace(outcome, size=None)  # so that `_count` gives the cost of training
