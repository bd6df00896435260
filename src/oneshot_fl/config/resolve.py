"""Fills in what a run leaves open, and refuses settings that cannot work together."""

from oneshot_fl.config.base import suggest
from oneshot_fl.config.datasets import BUILT_IN, MIN_CLIENT_SAMPLES, OWN_DATASET
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.errors import UserError


def resolve(cell: Values, method: str, config: Config) -> Values:
    """The settings that `method` uses, spelt so that equal work has equal settings."""
    values = DEFAULTS | cell
    _resolve_data(values, config)
    _resolve_model(values, config)
    values["checkpoint_every"] = min(values["checkpoint_every"], values["epochs"])
    if not values["weight_decay"]:
        values["layer_weight_decay"] = DEFAULTS["layer_weight_decay"]
    used = {key: value for key, value in values.items() if uses(method, key)}
    _check_sizes(used, config)
    if not used["holdout"] and (
        METHODS[method].fits_holdout or used.get("checkpoint") == "best_local"
    ):
        what = method if METHODS[method].fits_holdout else "checkpoint: best_local"
        raise UserError(f"holdout is 0, but `{what}` needs hold-out samples. Set it to 0.1, say.")
    return used


def uses(method: str, key: str) -> bool:
    return key in METHODS[method].uses or key.startswith(f"{method}.")


def _resolve_data(values: Values, config: Config) -> None:
    name = values["dataset"]
    if name not in BUILT_IN and name not in config.datasets:
        raise UserError(
            f"dataset is {name!r}, which is neither built in nor listed under `datasets`. "
            + suggest(name, [*BUILT_IN, *config.datasets])
        )
    facts = BUILT_IN.get(name, OWN_DATASET)
    values["image_size"] = values["image_size"] or facts.image_size
    if values["augment"] == "auto":
        values["augment"] = facts.augment


def _resolve_model(values: Values, config: Config) -> None:
    model = values["model"]
    if model == "resnet8":
        values["stem"] = "cifar"
    if values["weights"] == "imagenet":
        if model not in config.imagenet_weights:
            raise UserError(
                f"weights is 'imagenet', but `imagenet_weights` names none for {model}. "
                "Add an entry there, or use `weights: random`."
            )
        values["weights"] = config.imagenet_weights[model]
    kind = weights_kind(values["weights"])
    if kind == "random":
        values["rescale"] = None
    elif kind != "file" and (values["stem"], values["width"]) != ("imagenet", 64):
        raise UserError(
            f"{values['weights']} fits `stem: imagenet` and `width: 64`, not stem "
            f"{values['stem']} and width {values['width']}. Use those, or `weights: random`."
        )


def _check_sizes(values: Values, config: Config) -> None:
    name, samples = values["dataset"], values["train_size"]
    if name not in config.datasets:  # a copy on disk may have any size; its jobs check it
        facts = BUILT_IN[name]
        for key, available in (("train_size", facts.train), ("test_size", facts.test)):
            if (values[key] or 0) > available:
                raise UserError(
                    f"{key} is {values[key]}, but {name} has only {available}. Lower or unset it."
                )
        samples = samples or facts.train
    clients = values.get("clients", 1)
    if samples and clients * MIN_CLIENT_SAMPLES > samples:
        raise UserError(
            f"clients is {clients}, but {samples} training samples allow at most "
            f"{samples // MIN_CLIENT_SAMPLES} clients of {MIN_CLIENT_SAMPLES} samples each. "
            "Lower `clients`, or use more data."
        )
