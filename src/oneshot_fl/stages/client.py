"""Trains one client, alone."""

from dataclasses import replace
from functools import partial

from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.rescoring import rescore
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume


def _plan(run: Planner) -> list[Job]:
    return rescore.plan(run, _plan_training)


def plan_checkpoints(run: Planner) -> None:
    """Before any run is planned: `checkpoint: learned` needs each checkpoint's test predictions."""
    if not run.settings.training.keep_checkpoints:
        rescore.plan(run, _plan_training, anew=True)


def _plan_training(run: Planner) -> list[Job]:
    inputs = partition_dataset.plan(run) | run.start
    parts = {"soup": "oneshot_fl.training.soup"} if run.settings.one_shot.soup_members else {}
    return run.add_per_client(train_client, run.client_settings, lambda _: inputs, parts=parts)


def _cost(job: Job, device: str) -> Cost:
    load = Workload(job)
    work = load.training_alone(2 + load.checkpoints * job.settings.training.keep_checkpoints)
    if job.settings.role.loss and (loss := job.method.loss) and loss.work:
        times, scaled = (
            loss.call(loss.work, job.settings),
            ("multiply_adds", "passes", "activations"),
        )
        work = replace(work, **{key: times * getattr(work, key) for key in scaled})
    return load.cost(work, device, (load.checkpoints + 1) * load.logit_bytes)


@register_stage(
    "clients",
    revision=1,
    shares=("training", "networks"),
    plan=_plan,
    cost=_cost,
    gpu="heavy",
    runs=("model", "loss"),
    long=True,
)
def train_client(job: Job, resume: Resume) -> Product:
    from oneshot_fl.stages.federation import describe_federation, open_federation
    from oneshot_fl.training.client import train_alone

    federation, client = open_federation(job), job.client
    info, own_loss = describe_federation(federation, client), None
    if job.settings.role.loss and job.method.loss:
        own_loss = partial(job.method.loss, job.settings)
    save = partial(job.save_weights, classes=info["classes"])
    return Product(train_alone(federation, client, resume, save, own_loss), info)
