"""The networks and ensembles in a workflow's store, ready for new images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oneshot_fl.config.plugins import arguments_of
from oneshot_fl.config.registry import FROM_WEIGHTS, is_own_model
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.data.encoding import Encoding, how_to_encode
from oneshot_fl.data.partition import uploading
from oneshot_fl.data.tokens import TOKENIZER, tokenize
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.methods.fedov import log_votes
from oneshot_fl.models.architectures import InputShape, client_model, shape_of
from oneshot_fl.models.build import load_weights, model_to_load, starting_model
from oneshot_fl.models.finetuning import merged, restored
from oneshot_fl.models.networks import Network
from oneshot_fl.sites.classifier import Classifier, network_scores
from oneshot_fl.sites.files import find_result, open_stored
from oneshot_fl.sites.graphs import (
    network_graph,
    outputs_of,
    stacked_graph,
    voted_graph,
    weighted_graph,
)
from oneshot_fl.stages.aggregator import train_aggregator
from oneshot_fl.stages.dataset import prepare_dataset
from oneshot_fl.stages.job import settings_of
from oneshot_fl.stages.rescoring import rescore
from oneshot_fl.stages.skew import skew_dataset
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import Result
from oneshot_fl.training.exchange import load_stacked, weighted_logits
from oneshot_fl.training.loop import on_device


def workflow_model(stored: Result, device: torch.device) -> Classifier:
    is_result = "provenance" in stored.info
    name = (settings := settings_of(stored)).role.method
    if name and name not in METHODS:
        raise UserError(f"{stored.path} is of the method `{name}`. Give its `--plugin`.")
    method = METHODS.get(name)
    mixes = method and method.stage is train_aggregator
    if method and mixes and (method.client_weights or method.load):
        model = _ensemble(stored.path.parent, device)
    elif is_result or mixes or not settings:
        raise UserError(
            f"{stored.path} holds no model that can label images. Give the folder of a client, "
            "or of a method that ends in one model or ensemble, with its weights in place. "
            "A method of your own needs `load` for this."
        )
    else:
        model = _network(stored, device)
    known = np.arange(len(model.classes))  # a method may have added outputs
    graph = model.graph and outputs_of(model.graph, known)
    return replace(model, scores=lambda pixels: model.scores(pixels)[:, known], graph=graph)


def _network(stored: Result, device: torch.device) -> Classifier:
    settings, classes = settings_of(stored), stored.info["classes"]
    if stored.under("network.") and not is_own_model(name := settings.model.model):
        raise UserError(f"{stored.path} has the model `{name}`. Give its `--plugin`.")

    side, vectors = settings.data.image_size or 0, None
    if settings.model.model == FROM_WEIGHTS:  # it enlarges images from the side that they had
        side = _dataset_of(stored)["test_images"].shape[1]
    inputs: int | InputShape = side
    if settings.role.tokenizer:
        inputs = (1,)
    elif not side:
        vectors = how_to_encode(_dataset_of(stored).info)
        inputs = (Encoding.from_info(vectors["encoding"]).width,)

    def blank(client: int | None) -> Network:
        shape = settings.changed(model=client_model(settings.model.model, client)).model
        outputs = len(classes) + settings.role.extra_outputs
        if not shape.builds_on_weights:
            return model_to_load(shape, outputs, inputs)
        draw, size = np.random.default_rng(0), settings.data.image_size  # what it draws is stored
        return starting_model(shape, outputs, shape_of(inputs), draw, _backbone_of(stored), size)

    weights = stored.under("")
    if (method := METHODS.get(settings.role.method)) and method.load:
        offered = {"weights": on_device(weights, torch.device("cpu")), "stored": stored}
        models = [merged(blank(client)) for client in uploading(settings)]
        student = merged(blank(None))
        network = method.server.call(
            method.load, settings, models=models, student=student, **offered
        )
        if network is student and settings.model.builds_on_weights:  # the rest is pre-trained
            weights = {k: v.numpy() for k, v in student.state_dict().items()} | dict(weights)
    elif settings.model.builds_on_weights:
        network = restored(blank(settings.role.client), weights)
        weights = {name: value.numpy() for name, value in network.state_dict().items()}
    else:
        network = blank(settings.role.client)
    if differing := network.state_dict().keys() ^ weights.keys():
        raise UserError(
            f"{stored.path} does not fit the model that was built for it: only one has "
            f"{min(differing)}. A method of your own needs a `load` that builds its model."
        )
    normalize = "none" if vectors else settings.training.normalize
    scores = network_scores(load_weights(network, weights), normalize, device)
    if settings.role.tokenizer:
        info, rules = _dataset_of(stored).info, _backbone_of(stored)[TOKENIZER]
        tokenizer = partial(tokenize, rules, max_tokens=info["max_tokens"])
        return Classifier(classes, 0, scores, reading=info["reading"], tokenizer=tokenizer)
    graph = network if vectors else network_graph(network, normalize)
    return Classifier(classes, side, scores, vectors=vectors, graph=graph)


def _same_table(settings: RunSettings) -> dict[str, Any]:
    """Columns in other units, or a higher limit on tokens, can give equal arrays and fingerprints.

    New samples are then read in another way all the same.
    """
    return {} if settings.data.image_size else settings.only({"dataset_digest", "max_tokens"})


def dataset_behind(file: Path) -> Result | None:
    """The dataset of the job whose folder holds `file`, if it is in the same store."""
    if not (result_file := file.with_name(RESULT)).exists():
        return None
    result, stages = open_stored(result_file), (prepare_dataset.folder, skew_dataset.folder)
    if not (fingerprint := result.info.get("made_from", {}).get("dataset")):
        return None
    return find_result(result_file, stages, fingerprint, **_same_table(settings_of(result)))


def _backbone_of(weights: Result) -> Result:
    beside, stages = weights.path.with_name(RESULT), ("weights", "backbones", "pretrained")
    digest = open_stored(beside).info["weights_digest"] if beside.exists() else ""
    if not (backbone := find_result(beside, stages, digest)):
        raise UserError(
            f"{weights.path} holds only what was trained, and the pre-trained weights are not in "
            "its store. Keep the model's folder in its `results_dir`."
        )
    return backbone


def _dataset_of(weights: Result) -> Result:
    if not (dataset := dataset_behind(weights.path)):
        raise UserError(
            f"{weights.path} needs the scaling of its dataset, which is not in its store. Keep "
            "the model's folder in its `results_dir`."
        )
    return dataset


def _ensemble(folder: Path, device: torch.device) -> Classifier:
    """Its clients are found by their fingerprints, so they are the very ones that it scored."""
    fix = "Keep it in its `results_dir`, beside its clients."
    if not (folder / RESULT).exists():
        raise UserError(f"An aggregator needs the {RESULT} that was beside it. {fix}")
    result = open_stored(folder / RESULT)
    settings, made_from = settings_of(result), result.info["made_from"]

    def earlier(stage: str, part: str, jobs: str = "*/*") -> Result:
        if found := find_result(
            result.path, [stage], made_from[part], jobs, **_same_table(settings)
        ):
            return found
        raise UserError(f"{folder} was made from {part}, which is not in its store. {fix}")

    numbers = uploading(settings)
    files = [f"{settings.ensemble.checkpoint}.safetensors"] * len(numbers)
    if settings.ensemble.checkpoint == "learned":
        files = [f"epoch{n}.safetensors" for n in earlier("selections", "selection")["epochs"]]
    members = []
    for index, file in zip(numbers, files, strict=True):
        part = f"client{index:02}"
        stage = rescore.folder if f"{rescore.folder}/{part}" in made_from else "clients"
        client = earlier(stage, f"{stage}/{part}", f"*/{part}-*")
        if not (path := client.path.with_name(file)).exists():
            raise UserError(
                f"{folder} needs {path}, which was deleted or never kept. Train that client again; "
                "`checkpoint: learned` needs `keep_checkpoints: true` for this."
            )
        members.append(_network(open_stored(path), device))

    method = METHODS[settings.role.method]
    wanted = arguments_of(method.load) if method.load else ["train_counts"]
    counts = earlier("ensembles", "ensemble")["train_counts"] if "train_counts" in wanted else None
    combined: Callable[[np.ndarray], np.ndarray]
    graphs = [member.graph for member in members if member.graph]
    if method.load:
        final = folder / "final.safetensors"
        weights = open_stored(final).under("") if "weights" in wanted else {}
        combined = method.server.call(method.load, settings, weights=weights, train_counts=counts)
        graph = stacked_graph(graphs, weights) if method.load is load_stacked else None
        graph = voted_graph(graphs) if combined is log_votes else graph
    else:
        assert method.client_weights and counts is not None
        combined = partial(weighted_logits, method.client_weights(counts))
        graph = weighted_graph(graphs, method.client_weights(counts))
    return replace(
        members[0],
        scores=lambda pixels: combined(np.stack([member.scores(pixels) for member in members])),
        graph=graph if len(graphs) == len(members) else None,
    )
