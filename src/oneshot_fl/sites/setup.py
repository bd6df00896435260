"""What a command needs before it can run images through a network: a device, and a backbone."""

from pathlib import Path
from typing import Any

import torch

from oneshot_fl.config.heads import BackboneDescription
from oneshot_fl.config.weights import is_transformers_model, weights_kind
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.recipe import LOCAL_COPY
from oneshot_fl.models import hub_backbones
from oneshot_fl.models.fetch import fetch, stored_form
from oneshot_fl.sites.files import find_result
from oneshot_fl.sites.receipts import remembered_backbone
from oneshot_fl.store.results import Arrays, fingerprint
from oneshot_fl.training.devices import configure_numerics, open_device
from oneshot_fl.training.machine import visible_gpus


def start_device(device: str) -> torch.device:
    if device not in ("auto", "cpu", "cuda"):
        raise UserError(f"device is {device!r}. Choose from: auto, cpu, cuda.")
    configure_numerics(torch.get_num_threads())
    on_gpu = device == "cuda" or (device == "auto" and visible_gpus())
    return open_device("cuda" if on_gpu else "cpu", "fp32", {})


def fetch_backbone(source: str, model: str) -> tuple[Arrays, dict[str, Any]]:
    """As the workflow would store it, so that both give it one fingerprint.

    `model` is the ResNet that it must fit, if it is one. Empty: it brings its own architecture.
    """
    if weights_kind(source) == "random":
        return {}, {}
    if is_transformers_model(source) or (not model and weights_kind(source) == "hub"):
        weights, info = hub_backbones.fetch(source)
    else:
        weights, info = stored_form(source, fetch(source, model))
    return weights, info | {"fingerprint": fingerprint(weights)}


def weights_of(description: BackboneDescription, head: Path, copy: str | None) -> Arrays:
    """From `copy`, from the store that holds the head, or from where they first came."""
    if description.digest is None:
        return {}
    folders = ("weights", "backbones", "pretrained")
    if not copy and (stored := find_result(head, folders, description.digest)):
        return stored.under("")
    source = copy or description.source
    if source == LOCAL_COPY and not (source := remembered_backbone(description.digest) or ""):
        raise UserError(
            f"{head} was made with a backbone from a file, whose digest starts with "
            f"{description.digest:.12}. Give a copy of it as `--backbone`."
        )
    try:
        weights, info = fetch_backbone(source, description.architecture.get("model", ""))
    except UserError as error:
        raise UserError(
            f"{error}\n{head} needs that backbone. Give a copy as `--backbone`."
        ) from None
    if info.get("fingerprint") != description.digest:
        raise UserError(
            f"{source} does not have the weights that {head} was made with "
            f"({description.source}, {description.digest:.12}). Give those as `--backbone`."
        )
    return weights
