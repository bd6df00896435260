"""Calls a registered method, and turns its outcome into a stored result."""

import inspect
from importlib import import_module
from typing import Any

import numpy as np

from oneshot_fl.config.keys import own_settings
from oneshot_fl.config.methods import METHODS
from oneshot_fl.methods.base import Curves, Outcome
from oneshot_fl.runtime.task import Product, Task


def call_method(task: Task, subject: object, **offered: object) -> Outcome:
    """Call the method's `run` with `subject`, and those of the other arguments that it names."""
    name = task.settings["method"]
    method = METHODS[name]
    if method.settings:
        offered["settings"] = method.settings(**own_settings(name, task.settings))
    run = import_module(method.module).run
    wanted = inspect.signature(run).parameters
    outcome: Outcome = run(subject, **{k: v for k, v in offered.items() if k in wanted})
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
    measures = ("accuracy", "upload_bytes", "download_bytes", "rounds")
    info = info | {name: getattr(outcome, name) for name in measures}
    return Product(arrays, info | {"accuracy_best_on_test": best_on_test})
