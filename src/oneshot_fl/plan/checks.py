"""Refuses a method together with settings or data that it cannot work with."""

from collections.abc import Iterable

from oneshot_fl.config.checks import check_holdout
from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.plugins import arguments_of
from oneshot_fl.config.registry import FROM_WEIGHTS, PLUGINS, RESNETS, is_own_model
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.errors import UserError
from oneshot_fl.stages.aggregator import train_aggregator
from oneshot_fl.stages.global_model import train_global_model
from oneshot_fl.stages.job import Job
from oneshot_fl.stages.method import Method

_IMAGE_KEYS = ("image_size", "augment", "normalize", "spurious_clients", "corruption")
_UNEVEN_STEPS = ("optimizer", "momentum", "layer_lr_decay", "classifier_lr_factor")
_LAYER_KEYS = ("freeze", "layer_lr_decay", "layer_weight_decay")


def check_precision(will_run: Iterable[Job], device: str) -> None:
    """Finished results are not asked about, so any machine can make their tables."""
    for job in will_run if device == "cpu" else ():
        if job.gpu_load and job.precision == "tf32":
            raise UserError(
                "precision is tf32, which needs a CUDA GPU of compute capability 8 (an A100 or "
                "newer), and this run would train on the CPU. Use `precision: fp32`, or such a "
                "GPU with `device: cuda`."
            )


def check_model(method: Method, run: RunSettings) -> None:
    name, model, needs = method.name, run.model.model, method.needs
    if "resnet" in needs and model not in RESNETS:
        raise UserError(f"`{name}` looks inside a ResNet, and model is {model}. Use a ResNet.")
    if run.model.builds_on_weights and method.uses("finetune") and not is_own_model(model):
        _check_fine_tuning(method, run)
    if is_own_model(model):
        for key in run.differing("weights", "finetune", "classifier_lr_factor", *_LAYER_KEYS):
            raise UserError(
                f"`{key}` is set, but it knows only the layers of the built-in models, and "
                f"model is {model}. Unset it. Your model's function may load or freeze weights."
            )
    elif model not in (*RESNETS, FROM_WEIGHTS) and run.model.weights != "random":
        raise UserError(
            f"weights is {run.model.weights}, but only a ResNet can start from pre-trained "
            f"weights, and model is {model}. Use `weights: random`, a ResNet or `from_weights`."
        )
    elif "batch_norm" in needs and (
        model in ("lenet", "mlp") or (model in RESNETS and run.model.norm != "batch")
    ):
        lack = f"norm is {run.model.norm}. Set `norm: batch`"
        raise UserError(
            f"`{name}` needs what the clients' BatchNorm layers learn, but "
            f"{lack if model in RESNETS else f'{model} has none. Use `model: cnn`'}, "
            "or choose a method that needs no BatchNorm."
        )
    if "one_architecture" in needs and model == "mixed":
        raise UserError(
            f"`{name}` needs one architecture for all clients, as it averages or shares their "
            "weights, but model is mixed. Use one model, or a method that takes any."
        )


def _check_fine_tuning(method: Method, run: RunSettings) -> None:
    name, model, finetune = method.name, run.model, run.model.finetune
    is_whole = model.model == FROM_WEIGHTS
    cause = f"model is {FROM_WEIGHTS}" if is_whole else f"finetune is {finetune}"
    if model.weights == "random" and not is_whole:
        raise UserError(f"{cause}, which needs pre-trained weights. Set `weights`.")
    if "resnet" in method.needs:
        raise UserError(f"`{name}` trains whole ResNets, but {cause}. Use `finetune: full`.")
    if "batch_norm" in method.needs or model.norm == "batch":
        what = f"`{name}`" if "batch_norm" in method.needs else "`norm: batch`"
        raise UserError(
            f"{what} needs BatchNorm layers that learn statistics, but {cause}, which keeps the "
            "pre-trained ones. Leave it out, or use a ResNet with `finetune: full`."
        )
    trains_clients = method.stage is train_global_model and method.uses("clients")
    if finetune == "lora" and trains_clients and not method.merges_lora:
        raise UserError(
            f"`{name}` trains its clients itself, and would average LoRA's factors, which is not "
            "the mean of their updates. Give it another `finetune`, under `special_cases`."
        )
    for key in run.differing(*_LAYER_KEYS, "rescale") if is_whole else run.differing("freeze"):
        raise UserError(f"`{key}` is set, but {cause}, which it does not work with. Unset it.")
    if is_whole and run.training.normalize != "none":
        raise UserError(f"`normalize` is set, but {cause}, which has its own. Unset it.")


def check_client_training(method: Method, used: RunSettings) -> None:
    ensemble, members, epochs = used.ensemble, used.one_shot.soup_members, used.training.epochs
    if "holdout" in method.needs:
        check_holdout(method.name, used)
    if ensemble.checkpoint != "final":
        check_holdout(f"checkpoint: {ensemble.checkpoint}", used)
    if members and method.loss:
        raise UserError(
            f"soup_members is set, but `{method.name}` has a loss of its own. Unset it for that "
            "method, under `special_cases`."
        )
    if members > epochs:
        raise UserError(
            f"soup_members is {members}, but epochs is {epochs}, and each member needs "
            "one. Raise `epochs`, or use fewer members."
        )
    if members and used.model.finetune == "lora":
        raise UserError(
            "soup_members is set, but a soup would average LoRA's factors, which is not the mean "
            "of their updates. Unset it, or use another `finetune`."
        )
    for key in used.differing(*_UNEVEN_STEPS) if members else ():
        raise UserError(
            f"`{key}` is set, but a soup's distance terms take plain steps at `lr`, and would "
            f"be out of balance. Use `{key}: {DEFAULTS[key]}`, or unset `soup_members`."
        )
    if ensemble.checkpoint != "learned":
        return
    if method.stage is not train_aggregator or method.upload:
        raise UserError(
            f"`{method.name}` needs the clients' weights, which are not kept for "
            "`checkpoint: learned`. Use `final` or `best_local` for it."
        )
    if ensemble.selector_seeds == 1 and ensemble.selector_first_seed == used.split.seed:
        raise UserError(
            f"`checkpoint: learned` learns from other seeds, and has only {used.split.seed}, "
            "the run's own. Raise `selector_seeds`."
        )
    if used.training.checkpoint_every == epochs:
        raise UserError(
            "`checkpoint: learned` has only the last epoch to choose. Lower `checkpoint_every`."
        )


def check_conditions(method: str, given: RunSettings, used: RunSettings) -> None:
    """A method that ignored one would stand in a table beside others that had a harder task."""
    for key, value in given.differing("corruption", "label_noise", "absent_clients").items():
        if key not in used:
            raise UserError(
                f"{key} is {value}, which `{method}` cannot follow. Leave that method out, "
                f"or give it `{key}: {DEFAULTS[key]}` under `special_cases`. If the study varies "
                f"`{key}`, run the method in a study of its own."
            )
    clients = used.split.clients
    if (noisy := used.split.noisy_clients or 0) > clients:
        raise UserError(f"noisy_clients is {noisy}, but there are only {clients}. Lower it.")
    if (absent := used.ensemble.absent_clients) >= clients:
        raise UserError(
            f"absent_clients is {absent}, which leaves none of the {clients} clients. Lower it."
        )
    if absent and used.ensemble.checkpoint == "learned":
        raise UserError(
            "`checkpoint: learned` learns from whole federations, but absent_clients is "
            f"{absent}. Use `final` or `best_local`."
        )


def _check_no_images(method: Method, run: RunSettings, but: str, keys: Iterable[str]) -> None:
    if "images" in method.needs:
        raise UserError(f"`{method.name}` needs images, {but}. Choose another method.")
    for key, value in run.differing(*filter(method.uses, keys)).items():
        if (key, value) not in (("augment", "none"), ("normalize", "none")):
            raise UserError(f"{key} is {value}, which needs images, {but}. Unset it.")


def check_text(method: Method, run: RunSettings) -> None:
    """Refuses a method, a model or a setting that needs images."""
    but = f"but {run.data.dataset} holds text"
    if run.model.model != FROM_WEIGHTS:
        raise UserError(
            f"model is {run.model.model}, which takes no text, {but}. Use `model: {FROM_WEIGHTS}`, "
            "with a model of text as `weights`."
        )
    _check_no_images(method, run, but, _IMAGE_KEYS)


def check_vectors(method: Method, run: RunSettings) -> None:
    """The same for a table, or for vectors."""
    model, but = run.model.model, f"but {run.data.dataset} holds vectors"
    _check_no_images(method, run, but, (*_IMAGE_KEYS, "weights"))
    plugin = PLUGINS.get(f"model/{model}")
    if not method.uses("batch_size"):  # it trains no network
        pass
    elif plugin and "image_size" in arguments_of(plugin.function):
        raise UserError(
            f"The model `{model}` takes `image_size`, so it needs images, {but}. Let it take "
            "`features`, the number of values in a sample."
        )
    elif not plugin and model != "mlp":
        raise UserError(f"model is {model}, which needs images, {but}. Use `model: mlp`.")
