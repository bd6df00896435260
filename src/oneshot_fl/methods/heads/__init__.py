"""The stages and settings of the closed-form heads. `oneshot_fl.heads` has their arithmetic."""

from functools import partial
from typing import Any

from oneshot_fl.config.checks import check_holdout
from oneshot_fl.config.heads import RESNET_IMAGE_SIZE, HeadSettings
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.registry import RESNETS
from oneshot_fl.config.resolve import resolve_model
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import (
    check_transformers_installed,
    is_transformers_model,
    weights_kind,
)
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.solve import solve_head
from oneshot_fl.methods.heads.summarize import HEAD_KEYS
from oneshot_fl.stages.sources import holds_vectors


def as_head(name: str) -> dict[str, Any]:
    """The arguments of `register_method` for a function from `Statistics` to a `Head`."""
    keys = HEAD_KEYS | {"absent_clients"}
    own = {"settings": HeadSettings, "shared_keys": keys, "resolve": partial(_resolve, name)}
    return own | {"gets": solve_head, "needs": ["backbone"]}


def _resolve(method: str, values: Values, config: Config) -> set[str]:
    is_vectors = holds_vectors(values["dataset"], config)
    if not is_vectors and (model := values["model"]) not in RESNETS:
        raise UserError(f"`{method}` looks inside a ResNet, and model is {model}. Use a ResNet.")
    if not is_vectors and values["model"] == "mixed":
        raise UserError(
            f"`{method}` needs one backbone for all clients, but model is mixed. Name one."
        )
    if values[f"{method}.tune_shrinkage"]:
        check_holdout(f"{method}.tune_shrinkage", values)
    if values["spurious_clients"]:
        raise UserError(
            f"`{method}` reads features of the clean images, so it cannot have `spurious_clients`. "
            "Set that to 0 for it, under `special_cases`."
        )
    for key in (
        f"{method}.{name}" for name in ("depths", "quadrants", "flips", "epsilon") if is_vectors
    ):
        if values[key] != DEFAULTS[key]:
            raise UserError(
                f"{key} is set, which needs images, but {values['dataset']} holds vectors. "
                "Unset it."
            )
    for name in ("tune_shrinkage", "standardize") if values[f"{method}.epsilon"] else ():
        if values[f"{method}.{name}"]:
            raise UserError(
                f"{method}.{name} needs exact statistics, and {method}.epsilon adds noise to "
                "them. Unset one."
            )
    idle = [f"{method}.shrinkage"] if values[f"{method}.tune_shrinkage"] else []
    idle += [f"{method}.quadrants"] if values[f"{method}.depths"] == 1 else []
    idle += [] if values[f"{method}.epsilon"] else [f"{method}.delta"]
    values |= {key: DEFAULTS[key] for key in idle}
    if is_vectors:
        return {"model", "stem", "width", "precision"}
    source = values["weights"]
    if source not in ("imagenet", *config.pretrained) and is_transformers_model(source):
        check_transformers_installed(source)
        return {"model", "stem", "width"}
    resolve_model(values, config)
    if weights_kind(values["weights"]) != "pretrained":
        values["image_size"] = values["image_size"] or RESNET_IMAGE_SIZE
    return set()
