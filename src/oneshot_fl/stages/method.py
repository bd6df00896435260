"""A `Method` is one way to combine clients, and the only thing that knows about it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from oneshot_fl.config.base import Section
from oneshot_fl.config.keys import Values
from oneshot_fl.config.plugins import arguments_of, call_with
from oneshot_fl.config.registry import BUILT_IN_MODULES
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.settings import CLIENT_KEYS, RunSettings, StudentSettings
from oneshot_fl.stages.stage import Stage

Hook = Callable[..., Any]
Need = Literal[
    "images", "one_architecture", "batch_norm", "classifier", "resnet", "same_start", "backbone"
]


@dataclass(frozen=True)
class Method:
    """`register_method` describes the fields that most methods need, and takes the others too."""

    name: str
    run: Hook
    stage: Stage
    """The one whose job calls `run`."""
    shared_keys: frozenset[str]
    """The settings, besides its own, that can change its result."""
    settings: type[Section] | None = None
    loss: Hook | None = None
    loss_settings: type[Section] | None = None
    extra_outputs: int = 0
    upload: Hook | None = None
    upload_settings: type[Section] | None = None
    load: Hook | None = None
    needs_holdout: bool = False

    needs: Collection[Need] = ()
    """What it asks of the data and of the clients' models. It is checked before they train.
    `same_start`, `batch_norm` and `backbone` also set the default of `same_init`, `norm` and
    `weights`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own defaults for shared settings, as when its `loss` needs another `lr`."""
    resolve: Callable[[Values, Config], set[str]] = resolve_training
    """Checks and fills in a run's settings, and returns those that the others make idle."""
    width_key: str = "width"
    """The setting that gives the width of the models which its clients train."""
    unlabelled: Hook | None = None
    """Given its settings, the `dataset` and `train_size` of other images that its server reads."""
    work: Hook | None = None
    """Given a `Workload`, the `Work` of its server step, for plans and resource requests."""
    upload_work: Hook | None = None
    """The same for its `upload`, of which `stored_bytes`, `cached_bytes` and `needs` count."""
    loss_passes: Callable[[Values], float] = lambda _: 1
    """Given a run's settings, how many ordinary training steps one step of its `loss` is worth."""
    count: Hook | None = None
    """Given `ModelSizes`, the deployed size and each client's multiply-adds per training sample."""
    client_weights: Callable[[np.ndarray], np.ndarray] | None = None
    """For a built-in fixed mix of logits: from the samples per client and class, their weights."""
    has_logits: bool = True
    """Otherwise its model's scores are regressions on one-hot labels."""
    competes: bool = True
    """Otherwise it measures a model, and a report does not rank it."""
    label: str | None = None
    """Its name in a paper's table."""
    look: tuple[str, str] | None = None
    """The name of a colour in `report.style`, and a matplotlib marker."""

    def uses(self, key: str) -> bool:
        return key in self.shared_keys or key.startswith(f"{self.name}.")

    def keys(self, group: type[Section] | None) -> set[str]:
        return {f"{self.name}.{key}" for key in group.model_fields} if group else set()

    def client_width(self, values: Values) -> int:
        return values.get(self.width_key) or values["width"]

    @property
    def client_traits(self) -> Values:
        """What sets its clients apart from those that other methods share."""
        traits = {"loss": self.loss and self.name, "extra_outputs": self.extra_outputs}
        return {key: value for key, value in traits.items() if value}

    @property
    def shares_clients(self) -> bool:
        """Whether it uses the clients that train alone on the plain loss."""
        return self.shared_keys >= CLIENT_KEYS | {"checkpoint"} and not self.client_traits

    @cached_property
    def takes_device(self) -> bool:
        return "device" in arguments_of(self.run)

    @property
    def distils(self) -> bool:
        return bool(self.settings and issubclass(self.settings, StudentSettings))

    def call(self, hook: Hook, values: Values, *first: object, **offered: object) -> Any:
        """Call one of its functions, offering it the `settings` that belong to it."""
        own = {self.loss: self.loss_settings, self.upload: self.upload_settings}
        if group := own.get(hook, self.settings):
            offered["settings"] = RunSettings(values).of(self.name, group)
        return call_with(hook, *first, **offered)


METHODS: dict[str, Method] = {}


def fixed_mixes() -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The `client_weights` of the built-in methods that have them."""
    built_in = (each for name, each in METHODS.items() if f"method/{name}" in BUILT_IN_MODULES)
    return {each.name: each.client_weights for each in built_in if each.client_weights}
