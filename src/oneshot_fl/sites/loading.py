"""Opens a model from `combine` or from the workflow."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oneshot_fl.config.heads import FeatureSettings
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.readers.table import label_column
from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.methods.heads.features import head_features
from oneshot_fl.methods.heads.linear import Head
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.models.backbones import Backbone, resnet_settings
from oneshot_fl.models.build import empty_model, load_weights
from oneshot_fl.sites.classifier import SITE_NORMALIZE, Classifier, network_scores
from oneshot_fl.sites.files import CONTRIBUTIONS, find_result, open_stored, unsealed
from oneshot_fl.sites.graphs import head_graph, linear_graph, network_graph, weighted_graph
from oneshot_fl.sites.joint import reweighted
from oneshot_fl.sites.setup import features_of, start_device, weights_of
from oneshot_fl.sites.workflow_models import dataset_behind, workflow_model
from oneshot_fl.stages.dataset import prepare_dataset
from oneshot_fl.store.job_folder import RESULT
from oneshot_fl.store.results import Result

_CARRIED = ("text", "missing", "decimal", "encoding", "exact_labels")


def load_model(
    path: Path | str, *, backbone: str | None = None, device: str = "auto"
) -> Classifier:
    """Open a model file, or a run's `result_folder`, ready to label samples.

    `backbone` is a copy of a head's backbone. For a model of your own, call `load_plugins` first.
    """
    path, where = Path(path).expanduser(), start_device(device)
    if path.is_dir() or path.name == RESULT:
        folder = path if path.is_dir() else path.parent
        path = folder / "final.safetensors"
        path = path if path.exists() else folder / RESULT
    stored = open_stored(path)
    kind = stored.info.get("kind")
    if kind in CONTRIBUTIONS:
        raise UserError(f"{path} is one site's contribution. Run `oneshot-fl combine` on it first.")
    if kind == "head":
        model = _head(stored, backbone, where)
    elif kind == "vector_head":
        model = _vector_head(stored)
    else:
        model = _ensemble(stored, where) if kind == "ensemble" else workflow_model(stored, where)
    # The other settings of a study's table pick its parts, which a new file need not have.
    if reading := model.reading or (model.vectors or stored.info).get("reading"):
        carried = {key: value for key, value in reading.items() if key in _CARRIED}
        model = replace(model, reading=carried | {"label": label_column(ReadOptions(**reading))})
    if model.contributions or not (dataset := dataset_behind(path)):
        return model
    if original := dataset.info["made_from"].get("dataset"):  # before feature skew
        dataset = find_result(dataset.path, [prepare_dataset.folder], original) or dataset
    limits = dataset.info.get("pixel_range_given")
    return replace(model, dataset=dataset, pixel_ranges=[limits and tuple(limits)])


def _head(stored: Result, copy: str | None, device: torch.device) -> Classifier:
    info = unsealed(stored)
    recipe, head = Recipe(**info["recipe"]), Head(stored["weight"], stored["bias"])
    backbone = Backbone(recipe.backbone, weights_of(recipe.backbone, stored.path, copy), device)
    return Classifier(
        info["classes"],
        recipe.stored_size,
        lambda inputs: head(features_of(backbone, recipe, inputs)),
        graph=head_graph(backbone, recipe, head),
        tokenizer=backbone.tokens if recipe.backbone.is_text else None,
        **_as_combined(info),
    )


def _as_combined(info: dict[str, Any]) -> dict[str, Any]:
    """A temperature makes logits of a ridge head's scores too."""
    return {
        "has_logits": METHODS[info["method"]].has_logits or bool(info.get("temperature")),
        "temperature": info.get("temperature") or 1,
        "contributions": info.get("contributions", ()),
        "pixel_ranges": [limits and tuple(limits) for limits in info.get("pixel_ranges", ())],
    }


def _vector_head(stored: Result) -> Classifier:
    info, head = unsealed(stored), Head(stored["weight"], stored["bias"])
    features, seed = FeatureSettings(**info["features"]), info["seed"]
    last = linear_graph(head, features, seed, unit_length=False)
    limit = 1 if info.get("clips") else np.inf  # a private head's numbers end at their ranges

    def scores(rows: np.ndarray) -> np.ndarray:
        return head(
            head_features([{"whole0": rows.clip(-limit, limit)}], features, seed, slice(None))
        )

    def graph(rows: torch.Tensor) -> torch.Tensor:
        return last([rows := rows.clamp(-limit, limit)], [rows])

    return Classifier(
        info["classes"], 0, scores, vectors=info["vectors"], graph=graph, **_as_combined(info)
    )


def _ensemble(stored: Result, device: torch.device) -> Classifier:
    """The sum of its members' scores."""
    info = unsealed(stored)
    recipe, members, graphs = Recipe(**info["recipe"]), [], []
    for index in range(sum(name.endswith("/fc.bias") for name in stored.names)):
        weights = stored.under(f"site{index}/")
        if "weights" in stored.names:  # up to format version 2, they lay beside the members
            weights = reweighted(weights, stored[f"outputs/{index}"], stored["weights"][index])
        shape = resnet_settings(recipe.backbone, weights)
        network = empty_model(shape, len(weights["fc.bias"]), recipe.stored_size)
        members.append(network_scores(load_weights(network, weights), SITE_NORMALIZE, device))
        graphs.append(network_graph(network, SITE_NORMALIZE))

    def scores(pixels: np.ndarray) -> np.ndarray:
        return np.array([member(pixels) for member in members], np.float64).sum(axis=0)

    graph = weighted_graph(graphs, np.ones((len(graphs), 1)))
    return Classifier(
        info["classes"], recipe.stored_size, scores, graph=graph, **_as_combined(info)
    )
