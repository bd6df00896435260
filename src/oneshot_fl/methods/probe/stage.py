"""Hands one client's model, or the fused one, to the probes."""

from functools import partial

from oneshot_fl.methods.fusefl.fuse import fuse_stage
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.method import METHODS
from oneshot_fl.stages.planner import Planner
from oneshot_fl.stages.server_step import as_product, call_method
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage


def _plan(run: Planner) -> Job:
    data = partition_dataset.plan(run)
    if run.values["probe.of"] == "fused":
        return run.add_last(data | {"fused": fuse_stage.plan(run)})
    return run.add_last(data | {"clients": train_client.plan(run)[:1]})


def _cost(job: Job, device: str) -> Cost:
    load, method = Workload(job), METHODS[job.settings["method"]]
    assert method.work
    return load.cost(method.call(method.work, job.settings, load), device)


@register_stage("probes", plan=_plan, cost=_cost, gpu="heavy", runs=("method",), long=True)
def train_probes(job: Job, resume: Resume) -> Product:
    from oneshot_fl.methods.fusefl.networks import Blueprint
    from oneshot_fl.methods.probe.networks import fused_features, isolated_features
    from oneshot_fl.models.resnet import ResNet
    from oneshot_fl.stages.client_files import client_models
    from oneshot_fl.stages.federation import describe_federation, open_federation, starting_weights
    from oneshot_fl.training.loop import placed

    federation = open_federation(job)
    if "fused" in job.inputs:
        trained = job.input("fused")
        fused = Blueprint.of(job.settings, federation.classes).fused(trained.under("model/"))
        depths = [federation.model_settings(client).model for client in range(federation.clients)]
        features = partial(fused_features, placed(fused, federation.device), depths)
    else:
        trained, (own,) = job.all_inputs("clients")[0], client_models(job, "clients", federation)
        assert isinstance(own, ResNet)
        features = partial(isolated_features, placed(own, federation.device).eval())
    outcome = call_method(job, features, federation=federation, resume=resume)
    info = describe_federation(federation) | starting_weights(trained)
    return as_product(job, outcome, federation.split["class_counts"], {}, info)
