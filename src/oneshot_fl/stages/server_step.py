"""Calls a registered method, and turns its outcome into a stored result."""

import sys
from typing import Any

import numpy as np

from oneshot_fl.errors import UserError
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.method import METHODS
from oneshot_fl.storage.results import Result
from oneshot_fl.training.exchange import Curves, Outcome


def with_time_of(*earlier: Result) -> dict[str, Any]:
    """The first result's facts, with the seconds and the devices of them all."""
    return earlier[0].info | {
        "seconds": sum(result.info["seconds"] for result in earlier),
        "devices": [name for result in earlier for name in result.info.get("devices", [])],
    }


def call_method(job: Job, subject: object, **offered: object) -> Outcome:
    """Call the job's method with `subject`, and those of the other arguments that it names."""
    method = METHODS[name := job.settings["method"]]
    if torch := sys.modules.get("torch"):  # not imported for a method that needs none
        torch.manual_seed(job.settings.split.seed)
    outcome = method.call(method.run, job.settings, subject, **offered)
    if not isinstance(outcome, Outcome) or not 0 <= outcome.accuracy <= 100:
        raise UserError(
            f"`{name}` returned {outcome!r:.80}. Return `Outcome.of(predictions, labels, bytes)`."
        )
    return outcome


def as_product(
    job: Job, outcome: Outcome, class_counts: np.ndarray, curves: Curves, info: dict[str, Any]
) -> Product:
    last = len(info["classes"]) - 1
    if outcome.confusion is not None and (top := outcome.confusion[:, 1].max()) > last:
        raise UserError(
            f"`{job.settings['method']}` predicted class {top}, but the last is {last}. "
            "Take the argmax over the classes' outputs alone."
        )
    if outcome.weights:
        job.save_weights("final", outcome.weights, info["classes"])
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
    info |= {"deployed_size": vars(outcome.size)} if outcome.size else {}
    return Product(arrays, info | {"accuracy_best_on_test": best_on_test})
