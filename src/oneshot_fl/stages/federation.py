"""What the jobs that train with torch share."""

from typing import Any

from oneshot_fl.config.registry import FROM_WEIGHTS, is_own_model
from oneshot_fl.models.networks import measured_size
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.validation import data_of
from oneshot_fl.store.results import Result
from oneshot_fl.training.devices import start_torch
from oneshot_fl.training.federation import Federation


def open_federation(job: Job) -> Federation:
    device = start_torch(
        job.execution.device, job.settings.training.precision, job.threads, job.execution.gpus
    )
    weights = job.input("weights") if "weights" in job.inputs else None
    return Federation(*data_of(job), weights, job.settings, device)


def starting_weights(earlier: Result) -> dict[str, Any]:
    """For a job that carries on from a trained model, and so never opens them itself."""
    return {key: earlier.info[key] for key in ("weights_source", "weights_digest")}


def describe_federation(federation: Federation, client: int | None = None) -> dict[str, Any]:
    weights = federation.weights.info if federation.weights else {}
    own, sent = {}, federation.dataset.info.get("encoding_bytes")
    name = federation.settings.model.model
    if sent or is_own_model(name) or name == FROM_WEIGHTS:  # the settings do not give its size
        model = federation.starting_model(None)
        own["model_size"] = vars(measured_size(model, federation.input_shape))
    return own | {
        "classes": federation.dataset.info["classes"],
        "encoding_bytes": sent,
        "data_notes": federation.dataset.info.get("notes"),
        "train_size": len(federation.dataset["train_labels"]),
        "test_size": len(federation.dataset["test_labels"]),
        "model_bytes": federation.model_bytes(client),
        "weights_source": weights.get("source", "random"),
        "weights_digest": weights.get("fingerprint"),
        "weights_revision": weights.get("revision"),
        "warnings": weights.get("notes"),
        "devices": [],  # the runner fills in its own
    }
