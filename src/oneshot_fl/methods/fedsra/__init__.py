"""FedSRA: clients align their features to one fixed simplex, and the server sums them.

It follows UpcNlp/FedSRA in the variant that needs no test data: a client's features are
standardised by their mean and deviation on its own training samples.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from oneshot_fl.methods.register import register_method
from oneshot_fl.methods.shared.costs import all_models
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from torch import Tensor, nn

    from oneshot_fl.models.networks import Network
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.server import Server


def loss(client: "Client") -> "nn.Module":
    from oneshot_fl.methods.fedsra.simplex import SimplexLoss

    return SimplexLoss(client)


def upload(client: "Client") -> dict[str, Any]:
    from oneshot_fl.methods.fedsra.simplex import standardized_projection

    return standardized_projection(client) | {"samples": len(client.samples)}


def load(models: list["Network"], weights: dict[str, "Tensor"]) -> "nn.Module":
    from oneshot_fl.methods.fedsra.simplex import SummedFeatures

    return SummedFeatures(models, weights)


@register_method(
    "fedsra",
    revision=1,
    gets="models",
    loss=loss,
    upload=upload,
    load=load,
    needs=["classifier"],
    defaults={"optimizer": "adam", "schedule": "cosine_to_zero", "batch_size": 128},  # the authors'
    count=all_models,
    label="FedSRA",
    look=("green", "D"),
)
def run(server: "Server") -> Outcome:
    import torch

    sent = {key: torch.stack([each[key] for each in server.uploads]) for key in server.uploads[0]}
    outcome = server.outcome(load(server.teachers.models, sent))
    return replace(outcome, size=None)  # so that `count` gives the cost of training
