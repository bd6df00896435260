"""Closed-form heads on a frozen backbone: their arithmetic, stages and settings."""

from functools import partial
from typing import Any

from oneshot_fl.config.checks import check_holdout
from oneshot_fl.config.heads import RESNET_IMAGE_SIZE, HeadSettings
from oneshot_fl.config.registry import FROM_WEIGHTS, RESNETS
from oneshot_fl.config.resolve import resolve_model
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.weights import (
    check_model_source,
    is_transformers_model,
    weights_kind,
)
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.solve import solve_head
from oneshot_fl.methods.heads.summarize import HEAD_KEYS
from oneshot_fl.stages.sources import holds_text, holds_vectors


def as_head(name: str) -> dict[str, Any]:
    """The arguments of `register_method` for a function from `Statistics` to a `Head`."""
    keys = HEAD_KEYS | {"absent_clients"}
    own = {"settings": HeadSettings, "shared_keys": keys, "resolve": partial(_resolve, name)}
    return own | {"gets": solve_head, "needs": ["backbone"]}


def _resolve(method: str, run: RunSettings, config: Config) -> RunSettings:
    is_vectors, own = holds_vectors(run.data.dataset, config), run.of(method, HeadSettings)
    if not is_vectors and (model := run.model.model) not in (*RESNETS, FROM_WEIGHTS):
        raise UserError(f"`{method}` looks inside a ResNet, and model is {model}. Use a ResNet.")
    if not is_vectors and run.model.model == "mixed":
        raise UserError(
            f"`{method}` needs one backbone for all clients, but model is mixed. Name one."
        )
    if own.tune_shrinkage:
        check_holdout(f"{method}.tune_shrinkage", run)
    if run.split.spurious_clients:
        raise UserError(
            f"`{method}` reads features of the clean images, so it cannot have `spurious_clients`. "
            "Set that to 0 for it, under `special_cases`."
        )
    of_images = (f"{method}.{name}" for name in ("depths", "quadrants", "flips", "epsilon"))
    holds = "vectors" if is_vectors else "text" if holds_text(run.data.dataset, config) else None
    if holds == "text":  # it has depths, and features whose length privacy can bound
        of_images = (f"{method}.{name}" for name in ("quadrants", "flips"))
    for key in run.differing(*of_images) if holds else ():
        raise UserError(
            f"{key} is set, which needs images, but {run.data.dataset} holds {holds}. Unset it."
        )
    if own.epsilon and (own.tune_shrinkage or own.standardize):
        name = "tune_shrinkage" if own.tune_shrinkage else "standardize"
        raise UserError(
            f"{method}.{name} needs exact statistics, and {method}.epsilon adds noise to them. "
            "Unset one."
        )
    idle = {"shrinkage": own.tune_shrinkage, "quadrants": own.depths == 1, "delta": not own.epsilon}
    run = run.reset([f"{method}.{name}" for name, is_idle in idle.items() if is_idle])
    if is_vectors:
        return run.without({"model", "stem", "width", "precision"})
    source = run.model.weights
    if run.model.model == FROM_WEIGHTS:
        return resolve_model(run, config).without({"model", "stem", "width"})
    if source not in ("imagenet", *config.pretrained) and is_transformers_model(source):
        check_model_source(source)
        return run.without({"model", "stem", "width"})
    run = resolve_model(run, config)
    if weights_kind(run.model.weights) == "pretrained":
        return run
    return run.changed(image_size=run.data.image_size or RESNET_IMAGE_SIZE)
