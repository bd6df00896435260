"""Runs a method on the clients' samples, as the multi-round and pooled baselines need."""

from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> Job:
    return run.add_last(partition_dataset.plan(run) | run.start)


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    return load.cost(load.work_of(job.method.server, Workload.training_alone), device)


@register_stage(
    "global_models",
    revision=1,
    shares=("training", "networks"),
    plan=_plan,
    cost=_cost,
    gpu="heavy",
    runs=("method", "model"),
    long=True,
)
def train_global_model(job: Job, resume: Resume) -> Product:
    from oneshot_fl.stages.federation import describe_federation, open_federation

    federation = open_federation(job)
    outcome = call_method(job, federation, resume=resume)
    counts = federation.split["class_counts"][federation.uploading]
    return as_product(job, outcome, counts, {}, describe_federation(federation))
