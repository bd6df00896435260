"""Estimates what a trained model's features hold at each depth (Figure 2 of Tang et al., 2024).

This measures a model, and combines nothing. It reads every client's images.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import CLIENT_KEYS
from oneshot_fl.methods.fusefl.settings import (
    FUSION_KEYS,
    STAGE_KEYS,
    WIDTH,
    check_can_be_cut,
    resolve_fusion,
)
from oneshot_fl.methods.fusefl.stages import fuse_stage
from oneshot_fl.methods.register import register_method
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import Cost, Work, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.machine import FEATURE_CACHE_BYTES

if TYPE_CHECKING:
    from oneshot_fl.training.federation import Federation

PROBED = (0, 1, 2, 3, 5, 7, 8)  # the units after which the probes look
_KEYS = CLIENT_KEYS | {"checkpoint"} | FUSION_KEYS


class ProbeSettings(Section):
    of: Literal["isolated", "fused"] = "isolated"
    """The model to probe: client 0's own, or the one that the `fusefl` settings fuse."""
    epochs: Integer = Field(160, ge=1)
    """Epochs of the two information probes."""
    linear_epochs: Integer = Field(10, ge=1)
    """Epochs of the linear probe."""
    lr: Real = Field(0.01, gt=0)
    """The probes' rate."""
    batch_size: Integer = Field(128, ge=1)
    """Samples per step."""
    images: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Training images that the probes learn from, drawn at random. Unset: all of them."""


def _is_fused(run: RunSettings) -> bool:
    return run.of("probe", ProbeSettings).of == "fused"


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    """It depends on the settings of one of two models."""
    check_can_be_cut("probe", run)
    if _is_fused(run):
        return resolve_fusion(run, config).without(_KEYS - STAGE_KEYS - FUSION_KEYS)
    return resolve_training(run, config).without(FUSION_KEYS)


def _work(load: Workload, settings: ProbeSettings) -> Work:
    """At each depth: the frozen model, a decoder and the remaining layers, each about a model."""
    images, size, batch = (
        min(settings.images or load.train, load.train),
        load.size,
        settings.batch_size,
    )
    trained = len(PROBED) * 2 * settings.epochs * images
    multiply_adds = size.multiply_adds * (2 * trained + 2 * len(PROBED) * load.test)
    kept = min(FEATURE_CACHE_BYTES, 4 * images * size.activations)
    activations = 4 * max(batch, 256) * size.activations
    work = multiply_adds, trained / batch, activations, 10 * len(PROBED)
    return Work(*work, cached_bytes=kept, is_graphed=False)


def _plan(run: Planner) -> Job:
    data = partition_dataset.plan(run)
    if _is_fused(run.settings):
        return run.add_last(data | {"fused": fuse_stage.plan(run)})
    return run.add_last(data | {"clients": train_client.plan(run)[:1]})


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    return load.cost(load.work_of(job.method.server), device)


@register_stage(
    "probes",
    revision=1,
    shares=("training", "networks"),
    plan=_plan,
    cost=_cost,
    gpu="heavy",
    runs=("method",),
    long=True,
)
def train_probes(job: Job, resume: Resume) -> Product:
    """Hands one client's model, or the fused one, to `run`."""
    from oneshot_fl.methods.fusefl.networks import Blueprint
    from oneshot_fl.methods.probe.estimates import fused_features, isolated_features
    from oneshot_fl.models.resnet import ResNet
    from oneshot_fl.stages.client_files import client_models
    from oneshot_fl.stages.federation import describe_federation, open_federation, starting_weights
    from oneshot_fl.training.loop import placed

    federation = open_federation(job)
    if "fused" in job.inputs:
        trained = job.input("fused")
        fused = Blueprint.of(job.settings, federation.classes).fused(trained.under("model/"))
        depths = [federation.model_settings(client).model for client in range(federation.clients)]
        features = partial(fused_features, placed(fused, federation.device, job.precision), depths)
    else:
        trained, (own,) = job.all_inputs("clients")[0], client_models(job, "clients", federation)
        assert isinstance(own, ResNet)
        features = partial(isolated_features, placed(own, federation.device, job.precision).eval())
    outcome = call_method(job, features, federation=federation, resume=resume)
    info = describe_federation(federation) | starting_weights(trained)
    return as_product(job, outcome, federation.split["class_counts"], {}, info)


@register_method(
    "probe",
    revision=1,
    gets=train_probes,
    settings=ProbeSettings,
    shared_keys=_KEYS,
    needs=["images", "resnet"],
    resolve=_resolve,
    width_key=WIDTH,
    work=_work,
    competes=False,
    label="Probe",
)
def run(
    features: Callable, federation: "Federation", settings: ProbeSettings, resume: Resume
) -> Outcome:
    from oneshot_fl.methods.probe.estimates import estimate_all

    return estimate_all(features, federation, settings, resume)
