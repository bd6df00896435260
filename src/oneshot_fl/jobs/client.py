"""The `train_client` rule."""

from oneshot_fl.jobs.training import describe_federation, open_federation
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.training.local import train_alone


def train_client(task: Task, resume: Resume) -> Product:
    federation = open_federation(task)
    info = describe_federation(federation, task.settings["client"])
    arrays = train_alone(
        federation,
        task.settings["client"],
        resume,
        save_weights=lambda name, weights: task.save_weights(name, weights, info["classes"]),
    )
    return Product(arrays, info)
