"""What a trained client sends besides its model, as a method's `upload` computes it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oneshot_fl.errors import DivergedError, UserError
from oneshot_fl.stages.client import train_client
from oneshot_fl.stages.cost import Cost, Workload
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.split import partition_dataset
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import as_array


def _plan(run: Planner) -> Inputs:
    """The `uploads`, if the method has any."""
    method = run.method
    if not method.upload:
        return {}
    keys = {"checkpoint", "validation"} | method.upload.keys
    settings = run.client_settings.changed(**run.only(keys), upload=method.name)
    data = partition_dataset.plan(run) | (run.start if settings.model.builds_on_weights else {})
    clients = {job.client: job for job in train_client.plan(run)}
    jobs = run.add_per_client(compute_upload, settings, lambda c: data | {"own": [clients[c]]})
    return {"uploads": jobs}


def _cost(job: Job, device: str) -> Cost:
    """An epoch's work, with the sizes that the method states."""
    load, upload = Workload(job), job.method.upload
    assert upload
    own = load.work_of(upload)
    epoch = load.training(load.train / load.clients, 0, stored_models=0)
    sizes = {key: getattr(own, key) for key in ("cached_bytes", "stored_bytes", "needs")}
    return load.cost(replace(epoch, **sizes), device)


@register_stage(
    "uploads",
    revision=1,
    shares=("networks",),
    plan=_plan,
    cost=_cost,
    gpu="light",
    runs=("model", "upload"),
)
def compute_upload(job: Job, resume: Resume) -> Product:
    from oneshot_fl.stages.client_files import client_models
    from oneshot_fl.stages.federation import open_federation
    from oneshot_fl.training.client import Client
    from oneshot_fl.training.loop import placed

    federation, method = open_federation(job), job.method
    (trained,), (model,) = job.all_inputs("own"), client_models(job, "own", federation)
    state = trained.under(f"{job.settings.ensemble.checkpoint}/loss/")
    model = placed(model, federation.device).eval()
    client = Client(federation, job.client, model, state)
    client.seed_torch("upload")
    assert method.upload
    sent = method.upload(job.settings, client, resume=resume)
    return Product(_as_arrays(sent, method.name), {"devices": []})


def _as_arrays(sent: Any, method: str) -> dict[str, np.ndarray]:
    fix = 'Return a dict of finite tensors or arrays, such as `{"means": means}`.'
    if not isinstance(sent, Mapping):
        raise UserError(f"The upload of `{method}` is a {type(sent).__name__}. {fix}")
    arrays = {}
    for name, value in sent.items():
        array = as_array(value)
        if not isinstance(name, str) or array.dtype.kind not in "biuf":
            raise UserError(f"The upload of `{method}` has {name!r}, of {array.dtype}. {fix}")
        if not np.isfinite(array).all():
            raise DivergedError(f"The upload of `{method}` has NaN or infinity in {name!r}. {fix}")
        arrays[name] = array
    return arrays
