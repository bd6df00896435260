"""The `train_global_model` rule: multi-round and central baselines."""

from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.jobs.training import describe_federation, open_federation
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def train_global_model(task: Task, resume: Resume) -> Product:
    federation = open_federation(task)
    outcome = call_method(task, federation, resume=resume)
    counts = federation.split["class_counts"]
    return as_product(task, outcome, counts, {}, describe_federation(federation))
