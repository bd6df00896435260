"""How a method becomes known, whether it is built in or a user's own."""

from collections.abc import Callable, Collection
from itertools import combinations
from typing import Any, Literal

from oneshot_fl.config.base import Section
from oneshot_fl.config.keys import DEFAULTS, add_method_settings
from oneshot_fl.config.plugins import Function, add_function
from oneshot_fl.config.registry import BUILT_IN_MODULES, PLUGINS, REVISIONS
from oneshot_fl.config.root import Config
from oneshot_fl.config.settings import CLIENT_KEYS, EnsembleSettings, keys_of
from oneshot_fl.errors import UserError
from oneshot_fl.stages.aggregator import train_aggregator
from oneshot_fl.stages.combination import combine_models
from oneshot_fl.stages.global_model import train_global_model
from oneshot_fl.stages.method import METHODS, Hook, Method, Need, Step
from oneshot_fl.stages.stage import Stage

_KINDS = {  # the stage, the shared settings that count, and further arguments
    "predictions": (
        train_aggregator,
        CLIENT_KEYS | keys_of(EnsembleSettings),
        {"device", "resume"},
    ),
    "models": (combine_models, CLIENT_KEYS | {"checkpoint", "absent_clients"}, {"resume"}),
    "samples": (train_global_model, CLIENT_KEYS, {"resume"}),
}


def register_method(
    name: str,
    *,
    gets: Literal["predictions", "models", "samples"] | Stage = "predictions",
    revision: int = 1,
    client_revision: int = 1,
    settings: type[Section] | None = None,
    needs: Collection[Need] = (),
    needs_holdout: bool = False,
    loss: Hook | None = None,
    loss_settings: type[Section] | None = None,
    extra_outputs: int = 0,
    upload: Hook | None = None,
    upload_settings: type[Section] | None = None,
    load: Hook | None = None,
    **traits: Any,
) -> Callable[[Function], Function]:
    """Add a method. The decorated function is its server step, and returns an `Outcome`.

        @register_method("first_client")
        def first_client(ensemble: Ensemble) -> Outcome:
            predictions = ensemble.test_logits[0].argmax(-1)
            return Outcome.of(predictions, ensemble.test_labels, ensemble.upload_bytes)

    After its first argument, each function may name `settings`. The server step and `upload` may
    also name `resume`, and a server step that gets predictions may name `device`.

    Args:
        name: What a study's `methods` calls it, and the prefix of its settings.
        gets: The function's first argument: an `Ensemble` of predictions, a `Server` with the
            models, or a `Federation` with the samples.
        revision: Raise it to compute the server step again, when its numbers change for a reason
            that no edit of your code shows, such as a new version of a library.
        client_revision: The same for `loss` and `upload`.
        settings: The server step's settings. Changing one trains no client again.
        needs: What it asks of the data and the models, such as `images` or `same_start`.
        needs_holdout: Whether to refuse `holdout: 0`.
        loss: Given a `Client`, returns a function from a batch's images and labels to its loss.
            If that is a `torch.nn.Module`, its parameters train with the model's.
        loss_settings: The settings of `loss`. Changing one trains the clients again.
        extra_outputs: Outputs that each model gets after those of the classes.
        upload: Given a trained `Client`, returns a dict of tensors, which is sent and counted.
        upload_settings: The settings of `upload`. Changing one trains no client again.
        load: Rebuilds the stored model, so that it can label new images. With `gets="models"` it
            may take `models`, `student`, `weights` and `settings`, and returns a module with the
            stored one's structure. With predictions it may take `weights`, `train_counts` and
            `settings`, and returns a function from the clients' logits to scores.
        traits: Further fields of `Method`, and its steps' `work`, `loss_work` and `upload_work`.
    """
    if isinstance(gets, Stage):
        stage, keys, offered = gets, traits["shared_keys"], {"federation", "resume"}
    elif gets in _KINDS:
        stage, keys, offered = _KINDS[gets]
    else:
        raise UserError(f"`{name}` has gets={gets!r}. Choose from: {', '.join(_KINDS)}.")
    if (loss or upload or extra_outputs) and stage not in (train_aggregator, combine_models):
        raise UserError(
            f"`{name}` has a `loss`, an `upload` or `extra_outputs`, which are for clients that "
            'train alone. Give it gets="predictions" or gets="models".'
        )
    if not isinstance(extra_outputs, int) or extra_outputs < 0:
        raise UserError(f"`{name}` has extra_outputs={extra_outputs!r}. Give a count, such as 1.")
    hooks = {"loss": (loss, loss_settings, set()), "upload": (upload, upload_settings, {"resume"})}
    work, loss_work, upload_work = (
        traits.pop(k, None) for k in ("work", "loss_work", "upload_work")
    )
    group = _joined(name, [each for each in (settings, loss_settings, upload_settings) if each])

    def register(function: Function) -> Function:
        taken = {*METHODS, *DEFAULTS, *Config.model_fields}
        add_function("method", name, function, taken, offered | _if_any(settings), first=1)
        for kind, (hook, own, more) in hooks.items():
            PLUGINS.pop(f"{kind}/{name}", None)
            if hook:
                add_function(kind, name, hook, (), more | _if_any(own), first=1, settings=own)
            elif own:
                raise UserError(f"`{name}` has `{kind}_settings`, but no `{kind}`. Add one.")
        METHODS[name] = Method(
            name,
            stage,
            server=Step(name, function, settings, work),
            loss=loss and Step(name, loss, loss_settings, loss_work),
            upload=upload and Step(name, upload, upload_settings, upload_work),
            extra_outputs=extra_outputs,
            load=load,
            needs=[*needs, "holdout"] if needs_holdout else needs,
            **{"shared_keys": keys} | traits,
        )
        REVISIONS[f"method/{name}"] = revision
        REVISIONS.update({f"{kind}/{name}": client_revision for kind in hooks})
        add_method_settings(name, group, built_in=f"method/{name}" in BUILT_IN_MODULES)
        return function

    return register


def _if_any(group: type[Section] | None) -> set[str]:
    return {"settings"} if group else set()


def _joined(name: str, groups: list[type[Section]]) -> type[Section] | None:
    """A config gives all of a method's settings under its name."""
    if not all(issubclass(group, Section) for group in groups) or any(
        field.is_required() for group in groups for field in group.model_fields.values()
    ):
        raise UserError(
            f"The settings of `{name}` must subclass `Settings`, and all have defaults."
        )
    for first, second in combinations(groups, 2):
        if shared := first.model_fields.keys() & second.model_fields.keys():
            raise UserError(
                f"`{name}` has `{min(shared)}` in two of its classes of settings. Rename one."
            )
    return type(name, tuple(groups), {}) if len(groups) > 1 else next(iter(groups), None)
