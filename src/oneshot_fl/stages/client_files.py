"""Reads the models that clients stored beside their results."""

from pathlib import Path

from oneshot_fl.errors import UserError
from oneshot_fl.models.networks import Network
from oneshot_fl.stages.job import Job
from oneshot_fl.store.results import Result
from oneshot_fl.training.federation import Federation


def client_models(job: Job, name: str, federation: Federation) -> list[Network]:
    """Those of the clients in the job's input `name`, at the run's `checkpoint`."""
    file = f"{job.settings.ensemble.checkpoint}.safetensors"
    paths = [Path(result).with_name(file) for result in job.inputs[name]]
    if gone := [path for path in paths if not path.exists()]:
        raise UserError(
            f"`{job.method.name}` needs the clients' weights, but {gone[0]} was deleted. "
            f"Restore it, or delete {gone[0].parents[1]} to train these clients again."
        )
    clients = [job.client] if job.is_per_client else federation.uploading
    return [
        federation.stored_model(client, Result(path).under(""))
        for client, path in zip(clients, paths, strict=False)
    ]
