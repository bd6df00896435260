"""The `fuse_stage` rule: puts the clients' modules of one stage beside the earlier ones."""

import numpy as np

from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task
from oneshot_fl.storage.results import Result


def fuse_stage(task: Task, resume: Resume) -> Product:
    clients = [Result(path) for path in task.inputs["clients"]]
    stage = task.settings["stage"]
    earlier = [task.input(f"fusion{stage - 1}")] if stage else []
    uploads = [client.under("upload/") for client in clients]
    weights = {
        name: value
        for source in (*(fusion.under("model/") for fusion in earlier), *uploads)
        for name, value in source.items()
    }
    for name in {"fc.weight", "fc.bias"} & weights.keys():  # sent in the last stage only
        weights[name] = np.mean([upload[name] for upload in uploads], axis=0)

    loss = np.mean([client["loss"] for client in clients], axis=0)
    arrays = {f"model/{name}": value for name, value in weights.items()}
    arrays["loss"] = np.concatenate([*(fusion["loss"] for fusion in earlier), loss])
    totals = {
        "seconds": sum(result.info["seconds"] for result in (*earlier, *clients)),
        "devices": [name for result in (*earlier, *clients) for name in result.info["devices"]],
    }
    return Product(arrays, clients[0].info | totals)
