"""Fills in what a run leaves open, and drops what its method does not use."""

import math

from oneshot_fl.config.checks import (
    check_client_training,
    check_clients_suit,
    check_dataset,
    check_holdout,
    check_size,
    check_sizes,
)
from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.heads import RESNET_IMAGE_SIZE
from oneshot_fl.config.keys import DEFAULTS, Values, checked_all
from oneshot_fl.config.methods import FUSION_KEYS, METHODS, STAGE_KEYS
from oneshot_fl.config.plugins import arguments_of
from oneshot_fl.config.registry import PARTITION_KEYS, PARTITIONS, PLUGINS, RESNETS
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import (
    PRETRAINED,
    check_transformers_installed,
    is_transformers_model,
    weights_kind,
)
from oneshot_fl.errors import UserError

_PRETRAINING_KEYS = METHODS["central"].uses - {"weights", "rescale", "checkpoint_every"}


def resolve(cell: Values, method: str, config: Config) -> Values:
    """The settings that `method` uses, spelt so that equal work has equal settings."""
    values = DEFAULTS | cell
    check_dataset("dataset", values["dataset"], config)
    check_clients_suit(method, values)
    is_head = METHODS[method].rule == "solve_head"
    unused = (_resolve_head if is_head else _resolve_training)(values, method, config)
    unused |= PARTITION_KEYS - PARTITIONS[values["partition"]].uses
    used: Values = {}
    if weights_kind(values["weights"]) == "pretrained":
        used["pretraining"] = _resolve_pretraining(values, method, config)
    used |= {key: value for key, value in values.items() if uses(method, key) and key not in unused}
    check_sizes(used, config)
    check_holdout(method, used)
    check_client_training(method, used)
    return used


def uses(method: str, key: str) -> bool:
    return key in METHODS[method].uses or key.startswith(f"{method}.")


def _resolve_fusion(values: Values) -> None:
    stages, clients = values["fusefl.stages"], values["clients"]
    if values["epochs"] < stages:
        raise UserError(
            f"fusefl.stages is {stages}, but epochs is {values['epochs']}, and each stage needs "
            "one. Raise `epochs`, or use fewer stages."
        )
    # These give the paper's widths, at which the fused model is about as large as one plain model.
    narrowed = max(1, round(values["width"] / (2 if clients == 5 else math.sqrt(clients))))
    values["fusefl.width"] = values["fusefl.width"] or narrowed
    idle = ["fusefl.adapter"] if stages == 1 else []
    if not values["fusefl.calibrate"]:
        idle += ["fusefl.calibration_samples", "fusefl.calibration_lr"]
    values |= {key: DEFAULTS[key] for key in idle}


def _resolve_unlabelled(values: Values, config: Config) -> None:
    task = values["dataset"]
    name = values["feddf.dataset"] or ("cifar10" if task == "cifar100" else "cifar100")
    check_dataset("feddf.dataset", name, config)
    if name == task:
        raise UserError(
            f"feddf.dataset is {name!r}, the clients' own images, which a server never has. "
            "Name another dataset."
        )
    check_size("feddf.images", values["feddf.images"], name, "train", config)
    values["feddf.dataset"] = name


def _resolve_data(values: Values) -> None:
    facts = BUILT_IN.get(values["dataset"], OWN_DATASET)
    values["image_size"] = values["image_size"] or facts.image_size
    if values["augment"] == "auto":
        values["augment"] = facts.augment


def _resolve_model(values: Values, config: Config, width_key: str) -> None:
    model = values["model"]
    if model == "mixed" and values["weights"] != "random":
        raise UserError("model is mixed, which no one set of weights fits. Use `weights: random`.")
    if model == "resnet8":
        values["stem"] = "cifar"
    if values["weights"] == "imagenet":
        if model not in config.imagenet_weights:
            raise UserError(
                f"weights is 'imagenet', but `imagenet_weights` names none for {model}. "
                "Add an entry there, or use `weights: random`."
            )
        values["weights"] = config.imagenet_weights[model]
    if values["weights"] in config.pretrained.keys() - {"random"}:
        values["weights"] = PRETRAINED + values["weights"]
    kind = weights_kind(values["weights"])
    if kind == "random":
        values["rescale"] = None
    elif kind == "folder":
        raise UserError(
            f"weights is the folder {values['weights']}, which only a head can use. "
            "Give the weights' file, or use `gaussian_head`."
        )
    elif kind in ("hub", "torchvision") and (values["stem"], values[width_key]) != ("imagenet", 64):
        raise UserError(
            f"{values['weights']} fits `stem: imagenet` and `{width_key}: 64`, not stem "
            f"{values['stem']} and width {values[width_key]}. Use those, or `weights: random`."
        )


def _resolve_training(values: Values, method: str, config: Config) -> set[str]:
    """Returns the settings that the others make idle."""
    _resolve_data(values)
    fuses = method == "fusefl" or (method, values["probe.of"]) == ("probe", "fused")
    if fuses:
        _resolve_fusion(values)
    if method == "feddf":
        _resolve_unlabelled(values, config)
    _resolve_model(values, config, "fusefl.width" if fuses else "width")
    if method == "fusefl":
        values["width"] = values["fusefl.width"]
    values["checkpoint_every"] = min(values["checkpoint_every"], values["epochs"])
    if not values["weight_decay"]:
        values["layer_weight_decay"] = DEFAULTS["layer_weight_decay"]
    unused: set[str] = set()
    if method == "probe":  # it depends on the settings of one of two models
        unused |= METHODS[method].uses - STAGE_KEYS - FUSION_KEYS if fuses else FUSION_KEYS
    if plugin := PLUGINS.get(f"model/{values['model']}"):
        unused |= {"stem", "norm", "width"} - set(arguments_of(plugin.function))
    elif values["model"] not in RESNETS:
        unused |= {"stem", "norm", "width"}
    if not values["soup_members"]:
        unused |= {"soup_affinity", "soup_diversity"}
    if values["checkpoint"] != "learned":
        unused |= {"selector_first_seed", "selector_seeds"}
    return unused


def _resolve_head(values: Values, method: str, config: Config) -> set[str]:
    """Returns the settings that the others make idle."""
    if values["spurious_clients"]:
        raise UserError(
            f"`{method}` reads features of the clean images, so it cannot have `spurious_clients`. "
            "Set that to 0 for it, under `special_cases`."
        )
    idle = [f"{method}.shrinkage"] if values[f"{method}.tune_shrinkage"] else []
    idle += [f"{method}.quadrants"] if values[f"{method}.depths"] == 1 else []
    values |= {key: DEFAULTS[key] for key in idle}
    source = values["weights"]
    if source not in ("imagenet", *config.pretrained) and is_transformers_model(source):
        check_transformers_installed(source)
        return {"model", "stem", "width"}
    _resolve_model(values, config, "width")
    if weights_kind(values["weights"]) != "pretrained":
        values["image_size"] = values["image_size"] or RESNET_IMAGE_SIZE
    return set()


def _resolve_pretraining(values: Values, method: str, config: Config) -> Values:
    """The settings of the job that makes the run's starting weights."""
    name = values["weights"].removeprefix(PRETRAINED)
    own = pretraining_settings(name, config)
    if own["dataset"] == values["dataset"]:
        raise UserError(
            f"pretrained.{name} trains on {own['dataset']}, the clients' own images, which nobody "
            "has in one place. Name another dataset."
        )
    shape = {key: values[key] for key in ("model", "stem", "width")}
    if (method, values["probe.of"]) == ("probe", "fused"):
        shape["width"] = values["fusefl.width"]
    if own["norm"] == "group" and uses(method, "norm"):
        shape["norm"] = values["norm"]
    if uses(method, "normalize"):
        shape["normalize"] = values["normalize"]
    if differing := [key for key, value in shape.items() if own[key] != value]:
        key = differing[0]
        raise UserError(
            f"{key} is {shape[key]}, but pretrained.{name}.{key} is {own[key]}. Make them equal."
        )
    values["image_size"] = values["image_size"] or own["image_size"]
    return own


def pretraining_settings(name: str, config: Config) -> Values:
    """An entry under `pretrained`. It takes nothing from `defaults` or `override`."""
    where = f"pretrained.{name}"
    if name in ("random", "imagenet") or name not in config.pretrained:
        raise UserError(f"{where} is not a name that `weights` can use. Choose another.")
    given = checked_all(config.pretrained[name], where)
    if unusable := given.keys() - _PRETRAINING_KEYS:
        raise UserError(f"{where}.{min(unusable)} has no meaning in pre-training. Remove it.")
    if given.get("model", "resnet18") not in set(RESNETS) - {"mixed"}:
        raise UserError(f"{where}.model is {given['model']}. Name one of the built-in ResNets.")
    own: Values = DEFAULTS | {"dataset": "tiny_imagenet", "holdout": 0.0} | given
    check_dataset(f"{where}.dataset", own["dataset"], config)
    _resolve_data(own)
    _resolve_model(own, config, "width")
    own = {key: own[key] for key in sorted(_PRETRAINING_KEYS)}
    check_sizes(own, config)
    return own
