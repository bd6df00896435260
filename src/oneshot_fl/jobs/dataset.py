"""The `prepare_dataset` rule."""

from pathlib import Path

from oneshot_fl.data.prepare import prepare
from oneshot_fl.errors import UserError
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def prepare_dataset(task: Task, resume: Resume) -> Product:
    path = None
    if task.source:
        path = Path(task.source["path"])
    elif "download" in task.inputs:
        folder = Path(task.inputs["download"]).parent
        path = folder / "files"
        if not any(path.glob("*")):
            raise UserError(f"The download in {path} is gone. Delete {folder} to fetch it again.")
    settings = task.settings
    arrays, info = prepare(
        settings["dataset"],
        path=path,
        format=task.source.get("format"),
        train_size=settings["train_size"],
        test_size=settings["test_size"],
        image_size=settings["image_size"],
    )
    return Product(arrays, info | {"digest": task.source.get("digest")})
