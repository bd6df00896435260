"""The networks and ensembles in a workflow's store, ready for new images."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.registry import is_own_model
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.base import weighted_logits
from oneshot_fl.models.architectures import client_model
from oneshot_fl.models.build import load_weights, model_to_load
from oneshot_fl.models.fused import load_fused
from oneshot_fl.sites.classifier import Classifier, network_scores
from oneshot_fl.sites.files import open_stored
from oneshot_fl.sites.store import find_result
from oneshot_fl.storage.job_folder import RESULT
from oneshot_fl.storage.results import Result

_WEIGHTED, _STACKED = ("average", "size_weighted", "weighted_average"), ("nn", "fens")


def workflow_model(stored: Result, device: torch.device) -> Classifier:
    is_result = "provenance" in stored.info
    settings = stored.info.get("provenance", stored.info).get("settings", {})
    method = settings.get("method")
    if method in (*_WEIGHTED, *_STACKED):
        return _ensemble(stored.path.parent, device)
    if is_result or not settings or not (method is None or method in METHODS):
        raise UserError(
            f"{stored.path} holds no model that can label images. Give the folder of a client, "
            "or of a built-in method other than `isolated` and `probe`, with its weights in place."
        )
    return _network(stored, device)


def _network(stored: Result, device: torch.device) -> Classifier:
    settings, classes = stored.info["settings"], stored.info["classes"]
    if stored.under("network.") and not is_own_model(settings["model"]):
        raise UserError(f"{stored.path} has the model `{settings['model']}`. Give its `--plugin`.")
    network: torch.nn.Module
    if settings.get("method") == "fusefl":
        network = load_fused(stored.path)
    else:
        model = client_model(settings["model"], settings.get("client"))
        shape = ModelSettings.pick(settings | {"model": model})
        empty = model_to_load(shape, len(classes), settings["image_size"])
        network = load_weights(empty, stored.under(""))
    scores = network_scores(network, settings["normalize"], device)
    return Classifier(classes, settings["image_size"], scores)


def _ensemble(folder: Path, device: torch.device) -> Classifier:
    """Its clients are found by their fingerprints, so they are the very ones that it scored."""
    fix = "Keep it in its `results_dir`, beside its clients."
    if not (folder / RESULT).exists():
        raise UserError(f"An aggregator needs the {RESULT} that was beside it. {fix}")
    result = open_stored(folder / RESULT)
    settings, made_from = result.info["provenance"]["settings"], result.info["made_from"]

    def earlier(stage: str, part: str, jobs: str = "*/*") -> Result:
        if found := find_result(result.path, [stage], made_from[part], jobs):
            return found
        raise UserError(f"{folder} was made from {part}, which is not in its store. {fix}")

    files = [f"{settings['checkpoint']}.safetensors"] * settings["clients"]
    if settings["checkpoint"] == "learned":
        files = [f"epoch{n}.safetensors" for n in earlier("selections", "selection")["epochs"]]
    members = []
    for index, file in enumerate(files):
        client = earlier("clients", f"clients/client{index:02}", f"*/client{index:02}-*")
        if not (path := client.path.with_name(file)).exists():
            raise UserError(
                f"{folder} needs {path}, which was deleted or never kept. Train that client again; "
                "`checkpoint: learned` needs `keep_checkpoints: true` for this."
            )
        members.append(_network(open_stored(path), device))

    combined: Callable[[np.ndarray], np.ndarray]
    if settings["method"] in _STACKED:
        combined = partial(_stacked, open_stored(folder / "final.safetensors"))
    else:
        rule = import_module(METHODS[settings["method"]].module).client_weights
        combined = partial(weighted_logits, rule(earlier("ensembles", "ensemble")["train_counts"]))
    return Classifier(
        members[0].classes,
        members[0].image_size,
        lambda pixels: combined(np.stack([member.scores(pixels) for member in members])),
    )


def _stacked(layers: Result, logits: np.ndarray) -> np.ndarray:
    hidden = np.maximum(np.hstack(list(logits)) @ layers["0.weight"].T + layers["0.bias"], 0)
    return hidden @ layers["2.weight"].T + layers["2.bias"]
