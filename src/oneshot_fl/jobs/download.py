"""The `download_dataset` rule."""

from oneshot_fl.data.download import download
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def download_dataset(task: Task, resume: Resume) -> Product:
    download(task.settings["dataset"], task.path("files"))
    return Product({}, {})
