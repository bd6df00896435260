"""What the jobs that train with torch share."""

from typing import Any

from oneshot_fl.models.weight_warnings import weight_warnings
from oneshot_fl.runtime.task import Task
from oneshot_fl.storage.results import Result
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.numerics import start_torch


def open_federation(task: Task) -> Federation:
    device = start_torch(task)
    weights = task.input("weights") if "weights" in task.inputs else None
    return Federation(task.input("dataset"), task.input("split"), weights, task.settings, device)


def starting_weights(earlier: Result) -> dict[str, Any]:
    """For a job that carries on from a trained model, and so never opens them itself."""
    return {key: earlier.info[key] for key in ("weights_source", "weights_digest")}


def describe_federation(federation: Federation, client: int | None = None) -> dict[str, Any]:
    weights = federation.weights.info if federation.weights else {}
    return {
        "classes": federation.dataset.info["classes"],
        "data_notes": federation.dataset.info.get("notes"),
        "train_size": len(federation.dataset["train_labels"]),
        "test_size": len(federation.dataset["test_labels"]),
        "model_bytes": federation.model_bytes(client),
        "weights_source": weights.get("source", "random"),
        "weights_digest": weights.get("fingerprint"),
        "warnings": federation.weights and weight_warnings(federation.weights, federation.settings),
        "devices": [],  # the runner fills in its own
    }
