"""FuseFL (Tang et al., 2024): clients train a module at a time, behind everyone's earlier ones.

`stages` has the training. This last step calibrates the fused classifier, and counts what was sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.methods.fusefl.calibration import calibrate, summarize_features
from oneshot_fl.methods.fusefl.costs import cost_of_finishing, fused_model
from oneshot_fl.methods.fusefl.settings import (
    STAGE_KEYS,
    FuseFLSettings,
    check_can_be_cut,
    fusion_of,
    narrowed,
    resolve_fusion,
)
from oneshot_fl.methods.fusefl.stages import fuse_stage
from oneshot_fl.methods.register import register_method
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.results import Arrays, Result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome, numbered

if TYPE_CHECKING:
    from oneshot_fl.training.federation import Federation


@dataclass(frozen=True)
class Fusion:
    weights: Arrays
    """The fused model, with the clients' classifiers averaged."""
    statistics: Sequence[Arrays]
    """Each client's summary of its features. Empty without calibration."""


def _plan(run: Planner) -> Job:
    inputs = partition_dataset.plan(run) | {"fused": fuse_stage.plan(run)}
    if fusion_of(run.settings).calibrate:
        inputs = inputs | {"statistics": summarize_features.plan(run, inputs)}
    return run.add_last(inputs)


@register_stage(
    "fused_models",
    revision=1,
    shares=("training", "networks"),
    plan=_plan,
    cost=cost_of_finishing,
    gpu="light",
    runs=("method",),
)
def finish_fusion(job: Job, resume: Resume) -> Product:
    """Hands the fused model to `run`, to be calibrated and scored."""
    from oneshot_fl.stages.federation import open_federation

    federation, fused = open_federation(job), job.input("fused")
    summaries = job.all_inputs("statistics")
    fusion = Fusion(fused.under("model/"), [summary.under("") for summary in summaries])
    outcome = call_method(job, fusion, federation=federation)
    info = fused.info | {"seconds": sum(r.info["seconds"] for r in (fused, *summaries))}
    curves = {"client_loss": numbered(fused["loss"])}
    return as_product(job, outcome, federation.split["class_counts"], curves, info)


def _resolve(run: RunSettings, config: Config) -> RunSettings:
    check_can_be_cut("fusefl", run)
    return narrowed(resolve_fusion(run, config))


def _load(stored: Result) -> Any:
    from oneshot_fl.methods.fusefl.networks import load_fused

    return load_fused(stored.path)


@register_method(
    "fusefl",
    revision=1,
    gets=finish_fusion,
    settings=FuseFLSettings,
    shared_keys=STAGE_KEYS,
    needs=["images", "resnet"],
    resolve=_resolve,
    load=_load,
    count=fused_model,
    label="FuseFL",
    look=("blue", "D"),
)
def run(fusion: Fusion, federation: "Federation", settings: FuseFLSettings) -> Outcome:
    from oneshot_fl.methods.fusefl.networks import Blueprint
    from oneshot_fl.training.loop import classified, placed

    model = Blueprint.of(federation.settings, federation.classes).fused(fusion.weights)
    if settings.calibrate:
        calibrate(model.fc, fusion.statistics, settings, federation.settings.split.seed)
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    precision = federation.settings.training.precision
    model = placed(model, federation.device, precision)
    classes = classified(model, federation.test_set(), precision, "lr` or `fusefl.calibration_lr")

    # A client needs the others' modules for each later stage, and the last ones to calibrate.
    rounds, clients = settings.stages + settings.calibrate, federation.clients
    modules = [_bytes(weights, f"stages.{stage}.") for stage in range(settings.stages)]
    statistics = sum(value.nbytes for summary in fusion.statistics for value in summary.values())
    return Outcome.of(
        *classes,
        upload_bytes=sum(modules) + clients * _bytes(weights, "fc.") + statistics,
        download_bytes=(clients - 1) * sum(modules[: rounds - 1]),
        rounds=rounds,
        weights=weights,
    )


def _bytes(weights: Arrays, prefix: str) -> int:
    return sum(v.nbytes for k, v in weights.items() if k.startswith(prefix) and v.dtype.kind == "f")
