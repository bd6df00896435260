"""Calls a registered method, and turns its outcome into a stored result."""

from importlib import import_module
from typing import Any

import numpy as np

from oneshot_fl.config.keys import own_settings
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.plugins import call_with
from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.errors import UserError
from oneshot_fl.methods.base import Curves, Outcome
from oneshot_fl.runtime.task import Product, Task


def call_method(task: Task, subject: object, **offered: object) -> Outcome:
    """Call the method's `run` with `subject`, and those of the other arguments that it names."""
    name = task.settings["method"]
    method = METHODS[name]
    if method.settings:
        offered["settings"] = method.settings(**own_settings(name, task.settings))
    run = import_module(method.module).run if method.module else PLUGINS[f"method/{name}"].function
    outcome = call_with(run, subject, **offered)
    if not isinstance(outcome, Outcome) or not 0 <= outcome.accuracy <= 100:
        raise UserError(
            f"`{name}` returned {outcome!r:.80}. Return `Outcome.of(predictions, labels, bytes)`."
        )
    return outcome


def as_product(
    task: Task, outcome: Outcome, class_counts: np.ndarray, curves: Curves, info: dict[str, Any]
) -> Product:
    if outcome.weights:
        task.save_weights("final", outcome.weights, info["classes"])
    best_on_test = None
    if outcome.test_curve is not None:
        curves = curves | {"test_accuracy": outcome.test_curve}
        best_on_test = float(outcome.test_curve[1].max())
    arrays = {"class_counts": class_counts}
    if outcome.confusion is not None:
        arrays["confusion"] = outcome.confusion
    for name, (steps, values) in (curves | outcome.curves).items():
        arrays |= {f"curve/{name}/step": steps, f"curve/{name}/value": values}
    counts = {k: round(getattr(outcome, k)) for k in ("upload_bytes", "download_bytes", "rounds")}
    info = info | counts | {"accuracy": float(outcome.accuracy)}
    return Product(arrays, info | {"accuracy_best_on_test": best_on_test})
