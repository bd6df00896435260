"""The `train_probes` rule."""

from functools import partial

from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.jobs.training import describe_federation, open_federation, starting_weights
from oneshot_fl.jobs.uploads import uploaded_models
from oneshot_fl.models.fused import Blueprint
from oneshot_fl.models.probes import fused_features, isolated_features
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result
from oneshot_fl.training.loop import placed


def train_probes(task: Task, resume: Resume) -> Product:
    federation = open_federation(task)
    if "fused" in task.inputs:
        trained = task.input("fused")
        fused = Blueprint.of(task.settings, federation.classes).fused(trained.under("model/"))
        depths = [federation.model_settings(client).model for client in range(federation.clients)]
        features = partial(fused_features, placed(fused, federation.device), depths)
    else:
        trained, (own,) = Result(task.inputs["clients"][0]), uploaded_models(task, federation)
        assert isinstance(own, ResNet)
        features = partial(isolated_features, placed(own, federation.device).eval())
    outcome = call_method(task, features, federation=federation, resume=resume)
    info = describe_federation(federation) | starting_weights(trained)
    return as_product(task, outcome, federation.split["class_counts"], {}, info)
