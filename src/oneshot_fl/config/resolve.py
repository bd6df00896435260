"""Fills in the settings that a config leaves open."""

from oneshot_fl.config.checks import check_dataset, check_sizes
from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.keys import DEFAULTS, Values, checked_all
from oneshot_fl.config.plugins import arguments_of
from oneshot_fl.config.registry import PLUGINS, RESNETS
from oneshot_fl.config.root import Config
from oneshot_fl.config.settings import POOLED_KEYS
from oneshot_fl.config.weights import PRETRAINED, weights_kind
from oneshot_fl.errors import UserError

ADAM_LR = 1e-3
_PRETRAINING_KEYS = POOLED_KEYS - {"weights", "rescale", "checkpoint_every"}


def _resolve_data(values: Values) -> None:
    facts = BUILT_IN.get(values["dataset"], OWN_DATASET)
    values["image_size"] = values["image_size"] or facts.image_size
    if values["augment"] == "auto":
        values["augment"] = facts.augment


def resolve_model(values: Values, config: Config, width_key: str = "width") -> None:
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
            "Give the weights' file, or use a head."
        )
    elif kind in ("hub", "torchvision") and (values["stem"], values[width_key]) != ("imagenet", 64):
        raise UserError(
            f"{values['weights']} fits `stem: imagenet` and `{width_key}: 64`, not stem "
            f"{values['stem']} and width {values[width_key]}. Use those, or `weights: random`."
        )


def resolve_training(values: Values, config: Config, width_key: str = "width") -> set[str]:
    """Returns the settings that the others make idle."""
    _resolve_data(values)
    resolve_model(values, config, width_key)
    values["checkpoint_every"] = min(values["checkpoint_every"], values["epochs"])
    if not values["weight_decay"]:
        values["layer_weight_decay"] = DEFAULTS["layer_weight_decay"]
    unused = set() if values["optimizer"] == "sgd" else {"momentum"}
    if plugin := PLUGINS.get(f"model/{values['model']}"):
        unused |= {"stem", "norm", "width"} - set(arguments_of(plugin.function))
    elif values["model"] not in RESNETS:
        unused |= {"stem", "norm"} if values["model"] == "mlp" else {"stem", "norm", "width"}
    if not values["soup_members"]:
        unused |= {"soup_affinity", "soup_diversity"}
    if values["checkpoint"] != "learned":
        unused |= {"selector_first_seed", "selector_seeds"}
    return unused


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
    resolve_model(own, config)
    if own["optimizer"] != "sgd":
        own |= {"momentum": DEFAULTS["momentum"], "lr": given.get("lr", ADAM_LR)}
    # This whole mapping enters results' names, so a setting that is added must stay out until set.
    keys = _PRETRAINING_KEYS - ({"optimizer"} if own["optimizer"] == "sgd" else set())
    own = {key: own[key] for key in sorted(keys)}
    check_sizes(own, config)
    return own
