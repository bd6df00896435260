"""Calls a registered method, and turns its outcome into a stored result."""

import sys
from typing import Any

import numpy as np

from oneshot_fl.config.registry import PLUGINS
from oneshot_fl.errors import UserError
from oneshot_fl.stages.divergence import peak_loss, peak_weight
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.outcome_check import COUNTS, checked_outcome
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.results import Result
from oneshot_fl.training.exchange import Curves, Outcome


def with_time_of(*earlier: Result) -> dict[str, Any]:
    """The first result's facts, with the seconds, the devices and the peak loss of them all."""
    return earlier[0].info | {
        "seconds": sum(result.info["seconds"] for result in earlier),
        "devices": [name for result in earlier for name in result.info.get("devices", [])],
        "peak_loss": peak_loss(earlier),
    }


def call_method(job: Job, subject: object, **offered: object) -> Outcome:
    """Call the job's method with `subject`, and those of the other arguments that it names."""
    if torch := sys.modules.get("torch"):  # not imported for a method that needs none
        torch.manual_seed(job.settings.split.seed)
    outcome = job.method.server(job.settings, subject, **offered)
    if not isinstance(outcome, Outcome):
        raise UserError(
            f"`{job.method.name}` returned {outcome!r:.80}. "
            "Return `Outcome.of(predictions, labels, bytes)`."
        )
    return outcome


def as_product(
    job: Job, outcome: Outcome, class_counts: np.ndarray, curves: Curves, info: dict[str, Any]
) -> Product:
    method = job.method.name
    if job.settings.role.validation and "dataset" in job.inputs:
        info = info | {"test_size": len(data_of(job)[0]["test_labels"])}
    try:
        own = f"method/{method}" in PLUGINS
        outcome = checked_outcome(outcome, len(info["classes"]), info["test_size"], own=own)
    except UserError as error:
        raise type(error)(f"The outcome of `{method}` cannot be stored. {error}") from None
    if job.settings.role.validation:  # only its score is of use
        accuracy = float(outcome.accuracy)
        return Product({"accuracy": np.array([accuracy])}, info | {"accuracy": accuracy})
    if outcome.weights:
        job.save_weights("final", outcome.weights, info["classes"])
    best_on_test = None
    if outcome.test_curve is not None:
        curves = curves | {"test_accuracy": outcome.test_curve}
        best_on_test = float(outcome.test_curve[1].max())
    arrays = {"class_counts": class_counts}
    if outcome.confusion is not None:
        arrays["confusion"] = outcome.confusion
    if outcome.scored is not None:
        arrays |= _per_sample(*outcome.scored, info)
    for name, (steps, values) in (curves | outcome.curves).items():
        arrays |= {f"curve/{name}/step": steps, f"curve/{name}/value": values}
    counts = {name: round(float(getattr(outcome, name))) for name in COUNTS}
    for name, each in (info.get("encoding_bytes") or {}).items():
        if "clients" in job.settings:  # pooled rows need no agreement
            counts[name] += each * job.settings.split.clients
    info = info | counts | {"accuracy": float(outcome.accuracy)}
    info |= {"peak_weight": peak_weight(outcome.weights)}
    info |= {"deployed_size": vars(outcome.size)} if outcome.size else {}
    return Product(arrays, info | {"accuracy_best_on_test": best_on_test})


def _per_sample(
    predictions: np.ndarray, labels: np.ndarray, info: dict[str, Any]
) -> dict[str, np.ndarray]:
    """A row of predictions for each model that was scored, and the labels once."""
    kind, samples = np.min_scalar_type(len(info["classes"])), info["test_size"]
    rows = predictions.reshape(-1, samples)
    return {"predictions": rows.astype(kind), "labels": labels[:samples].astype(kind)}
