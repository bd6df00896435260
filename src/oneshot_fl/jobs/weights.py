"""The `fetch_weights` rule."""

from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models.build import empty_model, usable_weights
from oneshot_fl.models.fetch import fetch, stored_form
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.runtime.task import Product, Task


def fetch_weights(task: Task, resume: Resume) -> Product:
    """Store the weights in fp32, after checking that they fit, so that no client starts if not."""
    settings = ModelSettings.pick(task.settings)
    source = task.source.get("path", settings.weights)
    notes: list[str] = []
    weights = fetch(source, settings.model, notes.append)
    print(*notes)
    try:
        usable_weights(empty_model(settings, classes=1, image_size=32), weights)
    except UserError as error:
        raise UserError(f"{source}: {error}") from None
    arrays, info = stored_form(source, weights)
    return Product(arrays, info | {"notes": notes})
