"""Refuses settings that cannot work together."""

from oneshot_fl.config.base import suggest
from oneshot_fl.config.datasets import BUILT_IN, MAX_CLIENTS, MIN_CLIENT_SAMPLES
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.methods import METHODS
from oneshot_fl.config.registry import RESNETS, is_own_model
from oneshot_fl.config.root import Config
from oneshot_fl.errors import UserError


def check_dataset(key: str, name: str, config: Config) -> None:
    if name not in BUILT_IN and name not in config.datasets:
        raise UserError(
            f"{key} is {name!r}, which is neither built in nor listed under `datasets`. "
            + suggest(name, [*BUILT_IN, *config.datasets])
        )


def _check_other_model(method: str, values: Values) -> None:
    model = values["model"]
    if method in ("fusefl", "probe") or METHODS[method].rule == "solve_head":
        raise UserError(f"`{method}` looks inside a ResNet, and model is {model}. Use a ResNet.")
    if is_own_model(model):
        for key in ("weights", "freeze", "layer_lr_decay", "layer_weight_decay"):
            if values[key] != DEFAULTS[key]:
                raise UserError(
                    f"`{key}` is set, but it knows only the layers of the built-in models, and "
                    f"model is {model}. Unset it. Your model's function may load or freeze weights."
                )
    elif values["weights"] != "random":
        raise UserError(
            f"weights is {values['weights']}, but only a ResNet can start from pre-trained "
            f"weights, and model is {model}. Use `weights: random`, or a ResNet."
        )
    elif model == "lenet" and METHODS[method].needs_batch_statistics:
        raise UserError(
            f"`{method}` makes images from what the clients' BatchNorm layers learn, but lenet "
            "has none. Use `model: cnn`, or `dafl` or `coboosting`."
        )


def check_clients_suit(method: str, values: Values) -> None:
    model, needs = values["model"], METHODS[method]
    if model not in RESNETS:
        return _check_other_model(method, values)
    if needs.needs_one_architecture and model == "mixed":
        raise UserError(
            f"`{method}` needs one architecture for all clients, as it averages or shares their "
            "weights, but model is mixed. Use one model, or a method such as `average` or `fusefl`."
        )
    if needs.rule == "solve_head" and model == "mixed":
        raise UserError(
            f"`{method}` needs one backbone for all clients, but model is mixed. Name one."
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


def check_size(key: str, size: int | None, dataset: str, part: str, config: Config) -> None:
    if dataset in config.datasets:  # a copy on disk may have any size; its jobs check it
        return
    if (size or 0) > (available := getattr(BUILT_IN[dataset], part)):
        raise UserError(f"{key} is {size}, but {dataset} has only {available}. Lower or unset it.")


def check_sizes(values: Values, config: Config) -> None:
    name, samples = values["dataset"], values["train_size"]
    for part in ("train", "test"):
        check_size(f"{part}_size", values[f"{part}_size"], name, part, config)
    if name not in config.datasets:
        samples = samples or BUILT_IN[name].train
    clients = values.get("clients", 1)
    is_dealt = values.get("partition") != "natural"
    if is_dealt and samples and clients * MIN_CLIENT_SAMPLES > samples:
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


def check_holdout(method: str, used: Values) -> None:
    needs = {
        method: METHODS[method].fits_holdout,
        f"checkpoint: {used.get('checkpoint')}": used.get("checkpoint", "final") != "final",
        f"{method}.tune_shrinkage": used.get(f"{method}.tune_shrinkage"),
    }
    if not used["holdout"] and (what := next(filter(needs.get, needs), None)):
        raise UserError(f"holdout is 0, but `{what}` needs hold-out samples. Set it to 0.1, say.")


def check_client_training(method: str, used: Values) -> None:
    if (members := used.get("soup_members", 0)) > used.get("epochs", 0):
        raise UserError(
            f"soup_members is {members}, but epochs is {used['epochs']}, and each member needs "
            "one. Raise `epochs`, or use fewer members."
        )
    for key in ("momentum", "layer_lr_decay") if members else ():
        if used[key] != DEFAULTS[key]:
            raise UserError(
                f"`{key}` is set, but a soup's distance terms take plain steps at `lr`, and would "
                "be out of balance. Unset it, or `soup_members`."
            )
    if used.get("checkpoint") != "learned":
        return
    if METHODS[method].rule != "train_aggregator":
        raise UserError(
            f"`{method}` needs the clients' weights, which are not kept for `checkpoint: learned`. "
            "Use `final` or `best_local` for it."
        )
    if used["selector_seeds"] == 1 and used["selector_first_seed"] == used["seed"]:
        raise UserError(
            f"`checkpoint: learned` learns from other seeds, and has only {used['seed']}, the "
            "run's own. Raise `selector_seeds`."
        )
    if used["checkpoint_every"] == used["epochs"]:
        raise UserError(
            "`checkpoint: learned` has only the last epoch to choose. Lower `checkpoint_every`."
        )


def check_own_clients(values: Values, count: int) -> int:
    if not count:
        raise UserError(
            f"partition is natural, but {values['dataset']} names no clients. Use a manifest with "
            "a `client` column or an .npz with `clients`, or choose another partition."
        )
    if count > MAX_CLIENTS:
        raise UserError(
            f"{values['dataset']} names {count:,} clients, and the limit is {MAX_CLIENTS:,}. "
            "Check that the column names sites, and not single images."
        )
    return count
