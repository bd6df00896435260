"""Fills in what a run leaves open, and refuses settings that cannot work together."""

import math

from oneshot_fl.config.base import suggest
from oneshot_fl.config.datasets import BUILT_IN, MIN_CLIENT_SAMPLES, OWN_DATASET
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.methods import FUSION_KEYS, METHODS, STAGE_KEYS
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.errors import UserError


def resolve(cell: Values, method: str, config: Config) -> Values:
    """The settings that `method` uses, spelt so that equal work has equal settings."""
    values = DEFAULTS | cell
    _resolve_data(values, config)
    _check_clients_suit(method, values)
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
    used = {key: value for key, value in values.items() if uses(method, key)}
    if method == "probe":  # it depends on the settings of one of two models
        unused = METHODS[method].uses - STAGE_KEYS - FUSION_KEYS if fuses else FUSION_KEYS
        used = {key: value for key, value in used.items() if key not in unused}
    _check_sizes(used, config)
    if not used["holdout"] and (
        METHODS[method].fits_holdout or used.get("checkpoint") == "best_local"
    ):
        what = method if METHODS[method].fits_holdout else "checkpoint: best_local"
        raise UserError(f"holdout is 0, but `{what}` needs hold-out samples. Set it to 0.1, say.")
    return used


def uses(method: str, key: str) -> bool:
    return key in METHODS[method].uses or key.startswith(f"{method}.")


def _check_dataset(key: str, name: str, config: Config) -> None:
    if name not in BUILT_IN and name not in config.datasets:
        raise UserError(
            f"{key} is {name!r}, which is neither built in nor listed under `datasets`. "
            + suggest(name, [*BUILT_IN, *config.datasets])
        )


def _check_clients_suit(method: str, values: Values) -> None:
    model, needs = values["model"], METHODS[method]
    if needs.needs_one_architecture and model == "mixed":
        raise UserError(
            f"`{method}` needs one architecture for all clients, as it averages or shares their "
            "weights, but model is mixed. Use one model, or a method such as `average` or `fusefl`."
        )
    if needs.needs_batch_statistics and values["norm"] != "batch":
        raise UserError(
            f"`{method}` makes images from what the clients' BatchNorm layers learn, but "
            f"norm is {values['norm']}. Set `norm: batch`, or use `dafl` or `coboosting`."
        )
    if method in ("fusefl", "probe") and model == "resnet8":
        raise UserError(
            f"`{method}` cuts a network at each of four groups of blocks, and resnet8 has three. "
            "Use resnet10 or a deeper model."
        )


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
    _check_dataset("feddf.dataset", name, config)
    if name == task:
        raise UserError(
            f"feddf.dataset is {name!r}, the clients' own images, which a server never has. "
            "Name another dataset."
        )
    _check_size("feddf.images", values["feddf.images"], name, "train", config)
    values["feddf.dataset"] = name


def _resolve_data(values: Values, config: Config) -> None:
    _check_dataset("dataset", values["dataset"], config)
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
    kind = weights_kind(values["weights"])
    if kind == "random":
        values["rescale"] = None
    elif kind != "file" and (values["stem"], values[width_key]) != ("imagenet", 64):
        raise UserError(
            f"{values['weights']} fits `stem: imagenet` and `{width_key}: 64`, not stem "
            f"{values['stem']} and width {values[width_key]}. Use those, or `weights: random`."
        )


def _check_size(key: str, size: int | None, dataset: str, part: str, config: Config) -> None:
    if dataset in config.datasets:  # a copy on disk may have any size; its jobs check it
        return
    if (size or 0) > (available := getattr(BUILT_IN[dataset], part)):
        raise UserError(f"{key} is {size}, but {dataset} has only {available}. Lower or unset it.")


def _check_sizes(values: Values, config: Config) -> None:
    name, samples = values["dataset"], values["train_size"]
    for part in ("train", "test"):
        _check_size(f"{part}_size", values[f"{part}_size"], name, part, config)
    if name not in config.datasets:
        samples = samples or BUILT_IN[name].train
    clients = values.get("clients", 1)
    if samples and clients * MIN_CLIENT_SAMPLES > samples:
        raise UserError(
            f"clients is {clients}, but {samples} training samples allow at most "
            f"{samples // MIN_CLIENT_SAMPLES} clients of {MIN_CLIENT_SAMPLES} samples each. "
            "Lower `clients`, or use more data."
        )
    if values.get("spurious_clients", 0) > clients:
        raise UserError(
            f"spurious_clients is {values['spurious_clients']}, but there are only {clients} "
            "clients. Lower it."
        )
