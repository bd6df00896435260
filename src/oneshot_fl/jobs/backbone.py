"""The `fetch_backbone` rule."""

from oneshot_fl.heads.hub_backbones import fetch
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def fetch_backbone(task: Task, resume: Resume) -> Product:
    source = task.source.get("path", task.settings["weights"])
    weights, described = fetch(source)
    return Product(weights, {"source": source, "transformers": described})
