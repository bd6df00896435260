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
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import CLIENT_KEYS, StudentSettings
from oneshot_fl.stages.stage import Stage

Hook = Callable[..., Any]
Need = Literal[
    "images",
    "one_architecture",
    "batch_norm",
    "classifier",
    "resnet",
    "same_start",
    "backbone",
    "holdout",
]


@dataclass(frozen=True)
class Step:
    """One of a method's three functions: its clients' loss, their upload, or the server's step."""

    method: str
    function: Hook
    settings: type[Section] | None = None
    work: Hook | None = None
    """For plans and resource requests: given a `Workload`, its `Work`. That of a loss is the
    number of ordinary training steps that one of its steps is worth."""

    @property
    def keys(self) -> set[str]:
        fields = self.settings.model_fields if self.settings else ()
        return {f"{self.method}.{name}" for name in fields}

    def __call__(self, run: RunSettings, *first: object, **offered: object) -> Any:
        return self.call(self.function, run, *first, **offered)

    def call(self, hook: Hook, run: RunSettings, *first: object, **offered: object) -> Any:
        """Call a function that may name this step's `settings`."""
        if self.settings:
            offered["settings"] = run.of(self.method, self.settings)
        return call_with(hook, *first, **offered)


@dataclass(frozen=True)
class Method:
    """`register_method` describes the fields that most methods need, and takes the others too."""

    name: str
    stage: Stage
    """The one whose job takes the server's step."""
    shared_keys: frozenset[str]
    """The settings, besides its own, that can change its result."""
    server: Step
    loss: Step | None = None
    upload: Step | None = None
    extra_outputs: int = 0
    load: Hook | None = None
    needs: Collection[Need] = ()
    """What it asks of the data and of the clients' models. It is checked before they train.
    `same_start`, `batch_norm` and `backbone` also set the default of `same_init`, `norm` and
    `weights`."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Its own defaults for shared settings, as when its `loss` needs another `lr`."""
    resolve: Callable[[RunSettings, Config], RunSettings] = resolve_training
    """Checks and fills in a run's settings, and leaves out those that the others make idle."""
    width_key: str = "width"
    """The setting that gives the width of the models which its clients train."""
    unlabelled: Hook | None = None
    """Given its settings, the `dataset` and `train_size` of other images that its server reads."""
    count: Hook | None = None
    """Given `ModelSizes`, the deployed size and each client's multiply-adds per training sample."""
    client_weights: Callable[[np.ndarray], np.ndarray] | None = None
    """For a built-in fixed mix of logits: from the samples per client and class, their weights."""
    merges_lora: bool = False
    """For one that trains its clients itself: whether it averages products, and not factors."""
    has_logits: bool = True
    """Otherwise its model's scores are regressions on one-hot labels."""
    competes: bool = True
    """Otherwise it measures a model, and a report does not rank it."""
    label: str | None = None
    """Its name in every table and figure."""
    look: tuple[str, str] | None = None
    """The name of a colour in `report.style`, and a matplotlib marker."""

    def uses(self, key: str) -> bool:
        return key in self.shared_keys or key.startswith(f"{self.name}.")

    def client_width(self, run: RunSettings) -> int:
        return run.get(self.width_key) or run.model.width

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
        return "device" in arguments_of(self.server.function)

    @property
    def distils(self) -> bool:
        return issubclass(self.server.settings or Section, StudentSettings)


METHODS: dict[str, Method] = {}


def fixed_mixes() -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The `client_weights` of the built-in methods that have them."""
    built_in = (each for name, each in METHODS.items() if f"method/{name}" in BUILT_IN_MODULES)
    return {each.name: each.client_weights for each in built_in if each.client_weights}
