"""FedFisher (Jhunjhunwala et al., 2024): the weights nearest to all clients', by their Fishers."""

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section
from oneshot_fl.config.checks import check_holdout
from oneshot_fl.config.keys import Values
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.methods.merging import FisherSettings, UploadSize
from oneshot_fl.methods.register import register_method
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.cost import Work, Workload
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.server import Server


class FedFisherSettings(Section):
    steps: Integer = Field(2000, ge=0)
    """The server's steps. With 0, the result is the mean of the weights, by the clients' sizes."""
    lr: Real = Field(0.01, gt=0)
    """The server's rate."""
    score_every: Integer = Field(100, ge=1)
    """Steps between scores on the hold-out images. The start and the end are always scored."""


class UploadSettings(FisherSettings):
    curvature: Literal["kfac", "diagonal"] = "kfac"
    """The Fisher as two matrices per layer, or as one number per weight."""
    rank: Integer = Field(0, ge=0)
    """Under `kfac`: send only this many eigenvectors of a matrix, where that is smaller. 0: all."""
    holdout_images: Integer = Field(0, ge=0)
    """With 0, no image leaves a client, and the server's last step counts. Otherwise each client
    sends up to this many raw, labelled images of its hold-out, which pick the best step."""


def upload(client: "Client", settings: UploadSettings, resume: Resume) -> dict[str, Any]:
    import torch

    from oneshot_fl.methods.merging.layers import is_matrix
    from oneshot_fl.methods.merging.statistics import measure, packed

    sent: dict[str, Any] = {"samples": len(client.samples)}
    if settings.holdout_images:
        held = client.holdout
        chosen = torch.randperm(len(held))[: settings.holdout_images].to(client.device)
        sent |= {"images": held.pixels[chosen], "labels": held.labels[chosen]}
    factored = is_matrix if settings.curvature == "kfac" else lambda _: False
    for key, value in measure(client, resume, factored, settings.backward_passes).items():
        sent[key] = value if key.startswith("fisher/") else packed(value, settings.rank)
    return sent


def _resolve(values: Values, config: Config) -> set[str]:
    unused = resolve_training(values, config)
    if images := values["fedfisher.holdout_images"]:
        check_holdout(f"fedfisher.holdout_images: {images}", values)
    else:
        unused.add("fedfisher.score_every")
    return unused | ({"fedfisher.rank"} if values["fedfisher.curvature"] == "diagonal" else set())


def _images_sent(load: Workload) -> int:
    """By a client of average size."""
    return min(int(load.held / load.clients), load.values["fedfisher.holdout_images"])


def _upload_size(load: Workload) -> UploadSize:
    is_kfac, rank = load.values["fedfisher.curvature"] == "kfac", load.values.get("fedfisher.rank")
    sample = math.prod(load.input_shape) * (4 if "features" in load.values else 1) + 8
    return UploadSize(
        load,
        load.layers if is_kfac else (),
        has_fisher=True,
        rank=rank or 0,
        other_bytes=_images_sent(load) * sample,
        alternative="set `fedfisher.curvature: diagonal`",
    )


def _work(load: Workload, settings: FedFisherSettings) -> Work:
    size, clients = _upload_size(load), load.clients - load.values.get("absent_clients", 0)
    scored = clients * _images_sent(load) * (settings.steps / settings.score_every + 1)
    products = settings.steps * (load.values["fedfisher.curvature"] == "kfac")
    return size.work_of_merging(products, clients * size.square_bytes, scored)


@register_method(
    "fedfisher",
    revision=1,
    gets="models",
    settings=FedFisherSettings,
    upload=upload,
    upload_settings=UploadSettings,
    needs=["one_architecture", "same_start"],
    resolve=_resolve,
    upload_work=lambda load: _upload_size(load).work_of_measuring(),
    work=_work,
    label="FedFisher",
    look=("blue", "P"),
)
def run(server: "Server", settings: FedFisherSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.fedfisher.descent import descend

    curves = descend(server, settings, resume)
    return server.outcome(server.student, curves=curves)
