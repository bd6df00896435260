"""Reads the models that clients stored beside their results."""

from pathlib import Path

from oneshot_fl.errors import UserError
from oneshot_fl.models.build import load_weights, model_to_load
from oneshot_fl.models.resnet import Network
from oneshot_fl.runtime.task import Task
from oneshot_fl.storage.results import Result
from oneshot_fl.training.federation import Federation


def uploaded_models(task: Task, federation: Federation) -> list[Network]:
    paths = [
        Path(result).with_name(f"{task.settings['checkpoint']}.safetensors")
        for result in task.inputs["clients"]
    ]
    if gone := [path for path in paths if not path.exists()]:
        raise UserError(
            f"`{task.settings['method']}` needs the clients' weights, but {gone[0]} was deleted. "
            f"Restore it, or delete {gone[0].parents[1]} to train these clients again."
        )
    size = federation.classes, federation.image_size
    return [
        load_weights(
            model_to_load(federation.model_settings(client), *size), Result(path).under("")
        )
        for client, path in enumerate(paths)
    ]
