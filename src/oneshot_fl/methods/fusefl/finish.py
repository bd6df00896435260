"""Hands the fused model to its method, to be calibrated and scored."""

from collections.abc import Sequence
from dataclasses import dataclass

from oneshot_fl.methods.fusefl.costs import cost_of_finishing
from oneshot_fl.methods.fusefl.fuse import fuse_stage
from oneshot_fl.methods.fusefl.summarize import summarize_features
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.storage.results import Arrays
from oneshot_fl.training.exchange import numbered


@dataclass(frozen=True)
class Fusion:
    weights: Arrays
    """The fused model, with the clients' classifiers averaged."""
    statistics: Sequence[Arrays]
    """Each client's summary of its features. Empty without calibration."""


def _plan(run: Planner) -> Job:
    inputs = partition_dataset.plan(run) | {"fused": fuse_stage.plan(run)}
    if run.values["fusefl.calibrate"]:
        inputs = inputs | {"statistics": summarize_features.plan(run, inputs)}
    return run.add_last(inputs)


@register_stage("fused_models", plan=_plan, cost=cost_of_finishing, gpu="light", runs=("method",))
def finish_fusion(job: Job, resume: Resume) -> Product:
    from oneshot_fl.stages.federation import open_federation

    federation, fused = open_federation(job), job.input("fused")
    summaries = job.all_inputs("statistics")
    fusion = Fusion(fused.under("model/"), [summary.under("") for summary in summaries])
    outcome = call_method(job, fusion, federation=federation)
    info = fused.info | {"seconds": sum(r.info["seconds"] for r in (fused, *summaries))}
    curves = {"client_loss": numbered(fused["loss"])}
    return as_product(job, outcome, federation.split["class_counts"], curves, info)
