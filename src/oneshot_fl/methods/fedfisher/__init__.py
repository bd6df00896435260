"""FedFisher (Jhunjhunwala et al., 2024): the weights nearest to all clients', by their Fishers."""

import math
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section
from oneshot_fl.config.checks import check_holdout
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.methods.merging import FisherSettings, UploadSize
from oneshot_fl.methods.register import register_method
from oneshot_fl.stages.cost import Work, Workload
from oneshot_fl.store.resume import Resume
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


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    sent = run.of("fedfisher", UploadSettings)
    idle = {"fedfisher.rank"} if sent.curvature == "diagonal" else set()
    if sent.holdout_images:
        check_holdout(f"fedfisher.holdout_images: {sent.holdout_images}", run)
    else:
        idle.add("fedfisher.score_every")
    return resolve_training(run, config).without(idle)


def _images_sent(load: Workload, sent: UploadSettings) -> int:
    """By a client of average size."""
    return min(int(load.held / load.clients), sent.holdout_images)


def _upload_size(load: Workload, sent: UploadSettings) -> UploadSize:
    sample = math.prod(load.input_shape) * (4 if load.features else 1) + 8
    return UploadSize(
        load,
        load.layers if sent.curvature == "kfac" else (),
        has_fisher=True,
        rank=sent.rank,
        other_bytes=_images_sent(load, sent) * sample,
        alternative="set `fedfisher.curvature: diagonal`",
    )


def _work(load: Workload, settings: FedFisherSettings) -> Work:
    sent = load.settings.of("fedfisher", UploadSettings)
    size, clients = _upload_size(load, sent), load.settings.uploading_clients
    scored = clients * _images_sent(load, sent) * (settings.steps / settings.score_every + 1)
    products = settings.steps * (sent.curvature == "kfac")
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
    upload_work=lambda load, settings: _upload_size(load, settings).work_of_measuring(),
    work=_work,
    label="FedFisher",
    look=("blue", "P"),
)
def run(server: "Server", settings: FedFisherSettings, resume: Resume) -> Outcome:
    from oneshot_fl.methods.fedfisher.descent import descend

    curves = descend(server, settings, resume)
    return server.outcome(server.student, curves=curves)
