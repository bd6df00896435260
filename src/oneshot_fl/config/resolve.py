"""Fills in the settings that a config leaves open."""

from oneshot_fl.config.checks import check_dataset, check_sizes
from oneshot_fl.config.datasets import BUILT_IN, OWN_DATASET
from oneshot_fl.config.keys import DEFAULTS, checked_all
from oneshot_fl.config.plugins import arguments_of
from oneshot_fl.config.registry import FROM_WEIGHTS, PLUGINS, RESNETS
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import POOLED_KEYS
from oneshot_fl.config.weights import PRETRAINED, check_installed, check_model_source, weights_kind
from oneshot_fl.errors import UserError

ADAM_LR = 1e-3
_LIBRARIES = ("hub", "folder")
_PRETRAINING_KEYS = POOLED_KEYS - {"weights", "rescale", "checkpoint_every"}
_PRETRAINING_KEYS -= {"finetune", "lora_rank", "classifier_lr_factor", "max_tokens"}


def _resolve_data(run: RunSettings) -> RunSettings:
    facts, augment = BUILT_IN.get(run.data.dataset, OWN_DATASET), run.training.augment
    usual = None if run.model.model == FROM_WEIGHTS else facts.image_size
    return run.changed(
        image_size=run.data.image_size or usual,
        augment=facts.augment if augment == "auto" else augment,
    )


def resolve_model(run: RunSettings, config: Config, width_key: str = "width") -> RunSettings:
    model, weights = run.model.model, run.model.weights
    if model == FROM_WEIGHTS:
        if weights in ("imagenet", *config.pretrained) or weights_kind(weights) not in _LIBRARIES:
            raise UserError(
                f"model is {model}, but weights is {weights}. Set `weights` to the Hub id or the "
                "folder of a model of transformers or timm, such as `facebook/dinov2-small`."
            )
        check_model_source(weights)
        return run
    stem, width = "cifar" if model == "resnet8" else run.model.stem, run[width_key]
    if model == "mixed" and weights != "random":
        raise UserError("model is mixed, which no one set of weights fits. Use `weights: random`.")
    if weights == "imagenet":
        if model not in config.imagenet_weights:
            raise UserError(
                f"weights is 'imagenet', but `imagenet_weights` names none for {model}. "
                "Add an entry there, or use `weights: random`."
            )
        weights = config.imagenet_weights[model]
    if weights in config.pretrained.keys() - {"random"}:
        weights = PRETRAINED + weights
    if (kind := weights_kind(weights)) == "folder":
        raise UserError(
            f"weights is the folder {weights}, but model is {model}. Use `model: from_weights`, "
            "or give the weights' file."
        )
    if kind in ("hub", "torchvision") and (stem, width) != ("imagenet", 64):
        raise UserError(
            f"{weights} fits `stem: imagenet` and `{width_key}: 64`, not stem "
            f"{stem} and width {width}. Use those, or `weights: random`."
        )
    rescale = None if kind == "random" else run.model.rescale
    return run.changed(stem=stem, weights=weights, rescale=rescale)


def resolve_training(run: RunSettings, config: Config, width_key: str = "width") -> RunSettings:
    """Fills in what is open, and leaves out the settings that the others make idle."""
    run = resolve_model(_resolve_data(run), config, width_key)
    training, model = run.training, run.model.model
    idle = set() if training.optimizer == "sgd" else {"momentum"}
    if plugin := PLUGINS.get(f"model/{model}"):
        idle |= {"stem", "norm", "width"} - set(arguments_of(plugin.function))
    elif model not in RESNETS:
        idle |= {"stem", "norm"} if model == "mlp" else {"stem", "norm", "width"}
    if run.model.finetune == "lora":
        check_installed("peft", "`finetune: lora`")
    else:
        idle |= {"lora_rank"}
    if not run.one_shot.soup_members:
        idle |= {"soup_affinity", "soup_diversity"}
    if run.ensemble.checkpoint != "learned":
        idle |= {"selector_first_seed", "selector_seeds"}
    if not training.weight_decay:
        run = run.reset(["layer_weight_decay"])
    return run.changed(checkpoint_every=min(training.checkpoint_every, training.epochs)).without(
        idle
    )


def pretraining_settings(name: str, config: Config) -> RunSettings:
    """An entry under `pretrained`. It takes nothing from `defaults` or `override`."""
    where = f"pretrained.{name}"
    if name in ("random", "imagenet") or name not in config.pretrained:
        raise UserError(f"{where} is not a name that `weights` can use. Choose another.")
    given = checked_all(config.pretrained[name], where)
    if unusable := given.keys() - _PRETRAINING_KEYS:
        raise UserError(f"{where}.{min(unusable)} has no meaning in pre-training. Remove it.")
    own = RunSettings(DEFAULTS | {"dataset": "tiny_imagenet", "holdout": 0.0} | given)
    if own.model.model not in set(RESNETS) - {"mixed"}:
        raise UserError(f"{where}.model is {own.model.model}. Name one of the built-in ResNets.")
    check_dataset(f"{where}.dataset", own.data.dataset, config)
    own = resolve_model(_resolve_data(own), config).only(_PRETRAINING_KEYS)
    if own.training.optimizer != "sgd":
        own = own.reset(["momentum"]).changed(lr=own.training.lr if "lr" in given else ADAM_LR)
    check_sizes(own, config)
    return own
