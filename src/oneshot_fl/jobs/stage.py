"""The `train_stage` rule: one client, in one stage of FuseFL."""

from oneshot_fl.jobs.training import describe_federation, open_federation, starting_weights
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result
from oneshot_fl.training import staged


def train_stage(task: Task, resume: Resume) -> Product:
    federation = open_federation(task)
    client, stage = task.settings["client"], task.settings["stage"]
    shared, kept, info = {}, {}, describe_federation(federation, client)
    if stage:
        fusion = task.input(f"fusion{stage - 1}")
        shared, info = fusion.under("model/"), info | starting_weights(fusion)
        kept = Result(task.inputs["own"][0]).under("kept/")
    result = staged.train_stage(federation, client, stage, shared, kept, resume)
    arrays = {f"upload/{name}": value for name, value in result.upload.items()}
    arrays |= {f"kept/{name}": value for name, value in result.kept.items()}
    return Product(arrays | {"loss": result.losses}, info)
