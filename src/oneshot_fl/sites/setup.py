"""What a command needs before it can make features: a device, and a backbone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oneshot_fl.config.base import checked_section
from oneshot_fl.config.heads import RESNET_IMAGE_SIZE, BackboneDescription
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import DataSettings
from oneshot_fl.config.weights import is_transformers_model, named_resnet, weights_kind
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.features import head_features
from oneshot_fl.methods.heads.recipe import LOCAL_COPY, Recipe
from oneshot_fl.models import hub_backbones
from oneshot_fl.models.architectures import ARCHITECTURES
from oneshot_fl.models.backbones import Backbone, describe_backbone
from oneshot_fl.models.fetch import fetch, stored_form
from oneshot_fl.sites.columns import TableRecipe
from oneshot_fl.sites.files import find_result
from oneshot_fl.sites.options import Options
from oneshot_fl.sites.receipts import remember_backbone, remembered_backbone
from oneshot_fl.store.results import Arrays, fingerprint
from oneshot_fl.training.devices import configure_numerics, open_device
from oneshot_fl.training.machine import visible_gpus


@dataclass(frozen=True)
class Extractor:
    """How a site's samples become features."""

    recipe: Recipe | TableRecipe
    """As it travels."""
    form: Any
    """What `SampleSet.inputs` needs."""
    features: Callable[[np.ndarray], np.ndarray]
    weights: Arrays = field(default_factory=dict)


def backbone_extractor(source: str, options: Options, is_text: bool = False) -> Extractor:
    device, model = (
        start_device(options.device),
        options.model or named_resnet(source) or "resnet18",
    )
    if model not in ARCHITECTURES:
        raise UserError(f"model is {model}. Choose from: {', '.join(ARCHITECTURES)}.")
    if is_text and not is_transformers_model(source):
        raise UserError(f"{source} is no model of text. Give a Hub id or a folder as `--backbone`.")
    given = options.model_dump(include={"image_size", "max_tokens"}, exclude_none=True)
    given |= {} if is_transformers_model(source) or given else {"image_size": RESNET_IMAGE_SIZE}
    sizes = checked_section(DataSettings, **given)
    own = sizes.model_dump(include={"max_tokens" if is_text else "image_size"})
    weights, info = fetch_backbone(source, model)
    described = describe_backbone(RunSettings(model=model, **own), info)
    shared = {"backbone": described, "features": options.features, "seed": 0}
    shared |= {} if is_text else {"stored_size": described.image_size}
    recipe = Recipe.model_validate(shared | {"unit_length": bool(options.privacy)})
    if described.digest and recipe.without_path() != recipe:
        remember_backbone(described.digest, source)
    backbone = Backbone(described, weights, device)
    form = backbone.tokens if is_text else recipe.stored_size
    return Extractor(recipe.without_path(), form, partial(features_of, backbone, recipe), weights)


def features_of(backbone: Backbone, recipe: Recipe, inputs: np.ndarray) -> np.ndarray:
    """What a head sees of these samples."""
    parts = np.split(inputs, range(backbone.batch_size, len(inputs), backbone.batch_size))
    views = []
    for mirrored in (False, True) if recipe.features.flips else (False,):
        pooled = [backbone(part, mirrored=mirrored) for part in parts]
        views.append({name: np.vstack([one[name] for one in pooled]) for name in pooled[0]})
    return head_features(
        views, recipe.features, recipe.seed, slice(None), unit_length=recipe.unit_length
    )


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
