"""The `summarize_features` rule: what one client uploads for FuseFL's calibration."""

from oneshot_fl.jobs.training import open_federation
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.training.class_statistics import summarize_classes
from oneshot_fl.training.staged import summed_features


def summarize_features(task: Task, resume: Resume) -> Product:
    weights = task.input("fused").under("model/")
    features, labels = summed_features(open_federation(task), task.settings["client"], weights)
    return Product(summarize_classes(features, labels), {})
