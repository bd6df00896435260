"""The `train_probes` rule."""

from functools import partial

from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.jobs.training import describe_federation, open_federation
from oneshot_fl.jobs.uploads import uploaded_models
from oneshot_fl.methods.probe import Probed
from oneshot_fl.models.fused import load_fused
from oneshot_fl.models.probes import fused_features, isolated_features
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.training.loop import placed


def train_probes(task: Task, resume: Resume) -> Product:
    federation = open_federation(task)
    if "fusefl" in task.inputs:
        path = task.input("fusefl").path.with_name("final.safetensors")
        fused = placed(load_fused(path), federation.device)
        depths = [federation.model_settings(client).model for client in range(federation.clients)]
        probed = Probed(fused, partial(fused_features, fused, depths))
    else:
        (own,) = uploaded_models(task, federation)
        own = placed(own, federation.device).eval()
        probed = Probed(own, partial(isolated_features, own))
    outcome = call_method(task, probed, federation=federation, resume=resume)
    counts = federation.split["class_counts"]
    return as_product(task, outcome, counts, {}, describe_federation(federation))
