"""The defaults that depend on a run's data, weights, optimizer and method.

They become plain settings before any job is named, so a name always says what was run.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from oneshot_fl.config.heads import DEFAULT_BACKBONE, DEFAULT_TEXT_BACKBONE
from oneshot_fl.config.keys import DEFAULTS, Values, checked_all
from oneshot_fl.config.registry import FROM_WEIGHTS, PARTITION_KEYS
from oneshot_fl.config.resolve import ADAM_LR, pretraining_settings
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.weights import PRETRAINED, trained_with
from oneshot_fl.models.architectures import ARCHITECTURES
from oneshot_fl.stages.method import METHODS, Method
from oneshot_fl.stages.sources import holds_text, holds_vectors

_NEEDED: dict[str, Values] = {"same_start": {"same_init": True}, "batch_norm": {"norm": "batch"}}
_ADAM_FINE_TUNING_LR = {"full": 1e-4, "lora": 1e-3, "classifier": 1e-2}
_FINE_TUNING: Values = {"optimizer": "adamw", "schedule": "linear", "batch_size": 32, "epochs": 3}
"""The recipe of `from_weights`, and of a ResNet that trains only in part."""


def shared_needs(methods: Iterable[Method]) -> dict[str, Method]:
    """For each setting that the clients which these methods share must have, one that needs it."""
    return {key: method for method in methods if method.shares_clients for key in _needs(method)}


@dataclass(frozen=True)
class Defaults:
    """The defaults of one study."""

    config: Config
    clients_in: Callable[[str], int]
    recipe: Values
    shared: dict[str, Method]
    """Its `shared_needs`. The other methods follow them, so that the clients train only once."""

    def complete(self, given: Values) -> RunSettings:
        """Every setting of a run, given those that the config names, and `method`."""
        method = _method(given)
        shared = {key: _needs(other)[key] for key, other in self._followed(given).items()}
        stated = RunSettings(shared | self.recipe | _needs(method) | given)
        if holds_vectors(stated.data.dataset, self.config):
            stated = RunSettings({"model": "mlp"} | stated)
        elif holds_text(stated.data.dataset, self.config):
            stated = RunSettings({"model": FROM_WEIGHTS, "weights": DEFAULT_TEXT_BACKBONE} | stated)
        elif "backbone" in method.needs and "weights" not in given:
            stated = stated.changed(**_default_backbone(stated.model.model))
        start = self._start(stated) | (_FINE_TUNING if stated.model.builds_on_weights else {})
        run = RunSettings(DEFAULTS | dict(method.defaults) | start | stated)
        if (named := self._own_clients(stated)) and not _against(stated, named):
            run = run.changed(partition="natural")
        rate = "lr" if method.uses("lr") else f"{method.name}.lr"  # as with several rounds
        if run.training.optimizer != "sgd" and rate in DEFAULTS and rate not in stated:
            is_random = run.model.weights == "random"
            lr = ADAM_LR if is_random else _ADAM_FINE_TUNING_LR[run.model.finetune]
            run = run.changed(**{rate: lr})
        if run.model.builds_on_weights and "classifier_lr_factor" not in stated:
            run = run.changed(classifier_lr_factor=_classifier_lr_factor(run, rate))
        return run

    def notes(self, given: Values, used: Values) -> Iterator[str]:
        """The choices that a user could not tell from a run's own settings."""
        for key, other in self._followed(given).items():
            if key in used:
                yield (
                    f"`{other.name}` needs `{key}: {str(used[key]).lower()}`, so the methods that "
                    f"share its clients have that too. Set `{key}` to choose for yourself."
                )
        stated = RunSettings(self.recipe | given)
        if (named := self._own_clients(stated)) and (reason := _against(stated, named)):
            yield (
                f"{stated.data.dataset} names {named:,} clients, but `{reason}` is set, so its "
                "samples are dealt anew. Set `partition: natural` to keep them, or `dirichlet` "
                "to confirm."
            )

    def _followed(self, given: Values) -> dict[str, Method]:
        method = _method(given)
        settled = self.recipe | _needs(method) | given
        return {k: v for k, v in self.shared.items() if method.shares_clients and k not in settled}

    def _own_clients(self, stated: RunSettings) -> int:
        """How many clients the data names, if the run has clients and no `partition`."""
        is_open = "partition" not in stated and _method(stated).uses("partition")
        return self.clients_in(stated.data.dataset) if is_open else 0

    def _start(self, stated: RunSettings) -> Values:
        """Pre-trained weights keep the architecture, norms and normalisation that they had."""
        source, config = stated.model.weights, self.config
        if stated.model.model == FROM_WEIGHTS:
            return {"normalize": "none"}  # the network does it
        if source == "random":
            return {}
        if source == "imagenet":
            source = config.imagenet_weights.get(stated.model.model, source)
        if (name := source.removeprefix(PRETRAINED)) in config.pretrained:
            own = pretraining_settings(name, config)
        else:
            own = RunSettings(trained_with(source))
        kept = own.only(
            ["stem", "width", "normalize", *["model"] * (own.model.model in ARCHITECTURES)]
        )
        return checked_all(kept, source) | {
            "norm": "group" if own.model.norm == "group" else "frozen_batch"
        }


def _method(given: Values) -> Method:
    return METHODS[RunSettings(given).role.method]


def _classifier_lr_factor(run: RunSettings, rate: str) -> float:
    """A new classifier has all to learn, so under Adam it trains as fast as it would alone."""
    if run.training.optimizer == "sgd" or run.model.finetune == "classifier" or rate not in run:
        return 1.0
    return max(1.0, round(_ADAM_FINE_TUNING_LR["classifier"] / run[rate], 2))


def _default_backbone(model: str) -> Values:
    """It has its own shape, whatever network the study's other methods train."""
    model = "resnet50" if model == "resnet50" else "resnet18"
    weights = DEFAULT_BACKBONE.replace("resnet18", model)
    return {"weights": weights, "model": model, "stem": "imagenet", "width": 64}


def _needs(method: Method) -> Values:
    return {key: value for need in method.needs for key, value in _NEEDED.get(need, {}).items()}


def _against(stated: RunSettings, named: int) -> str | None:
    """A setting that asks for another split than the `named` clients of the data."""
    others = {"clients"} if "clients" in stated and stated.split.clients != named else set()
    return min(PARTITION_KEYS & stated.keys() | others, default=None)
