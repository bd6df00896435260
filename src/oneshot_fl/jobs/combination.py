"""The `combine_models` rule: methods that make one model out of the clients' weights."""

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.jobs.outcome import as_product, call_method
from oneshot_fl.jobs.training import open_federation
from oneshot_fl.jobs.uploads import uploaded_models
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result
from oneshot_fl.training.loop import placed
from oneshot_fl.training.server import Server, Teachers


def combine_models(task: Task, resume: Resume) -> Product:
    federation, step = open_federation(task), StepSettings.pick(task.settings)
    clients = [Result(path).info for path in task.inputs["clients"]]
    server = Server(
        teachers=Teachers(uploaded_models(task, federation), step.precision, federation.device),
        student=placed(federation.starting_model(None), federation.device),
        test_set=federation.test_set(),
        unlabelled=task.input("unlabelled")["train_images"]
        if "unlabelled" in task.inputs
        else None,
        step=step,
        upload_bytes=sum(client["model_bytes"] for client in clients),
        seed=task.settings["seed"],
        device=federation.device,
        channels=federation.channels,
    )
    outcome = call_method(task, server, resume=resume)
    totals = {
        "seconds": sum(client["seconds"] for client in clients),
        "devices": [*resume.devices, *(name for client in clients for name in client["devices"])],
    }
    return as_product(task, outcome, federation.split["class_counts"], {}, clients[0] | totals)
