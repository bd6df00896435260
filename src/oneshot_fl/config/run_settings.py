"""The settings of a run or a job, as the code reads them."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any, Self

from oneshot_fl.config.base import Group, Section
from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.config.settings import (
    DataSettings,
    EnsembleSettings,
    ExecutionSettings,
    ModelSettings,
    OneShotSettings,
    SplitSettings,
    TrainingSettings,
)


class Role(Section):
    """What planning adds to the user's settings, to tell the jobs of a run apart."""

    method: str = ""
    """The method whose server step the job calls."""
    loss: str = ""
    """The method whose loss its clients train on."""
    upload: str = ""
    """The method whose upload it computes."""
    client: int | None = None
    stage: int = 0
    """For clients that train in several stages."""
    extra_outputs: int = 0
    validation: bool = False
    """Whether it scores a candidate of `tune` on hold-out data."""
    mirrored: bool = False
    """Whether it reads the mirror images."""
    dataset_digest: str | None = None
    """Of the user's own data."""
    tokenizer: str | None = None
    """For text, the `weights` whose tokens the dataset is stored as."""


class RunSettings(dict[str, Any]):
    """Read by typed group, as in `settings.training.lr`. The keys are for names and files.

    It holds only the settings that apply. A group shows the others at their defaults.
    """

    @cached_property
    def data(self) -> DataSettings:
        return self._group(DataSettings)

    @cached_property
    def split(self) -> SplitSettings:
        return self._group(SplitSettings, clients=1)  # pooled training has no `clients`

    @cached_property
    def model(self) -> ModelSettings:
        return self._group(ModelSettings)

    @cached_property
    def training(self) -> TrainingSettings:
        return self._group(TrainingSettings)

    @cached_property
    def one_shot(self) -> OneShotSettings:
        return self._group(OneShotSettings)

    @cached_property
    def ensemble(self) -> EnsembleSettings:
        return self._group(EnsembleSettings)

    @cached_property
    def execution(self) -> ExecutionSettings:
        return self._group(ExecutionSettings)

    @cached_property
    def role(self) -> Role:
        return self._group(Role)

    @property
    def pretraining(self) -> "RunSettings":
        """Those of the job that makes the starting weights. Empty unless they are made here."""
        return RunSettings(self.get("pretraining", ()))

    @property
    def uploading_clients(self) -> int:
        return self.split.clients - self.ensemble.absent_clients

    def of(self, method: str, group: type[Group]) -> Group:
        """A method's own settings, which are stored as `method.field`."""
        keys = {name: f"{method}.{name}" for name in group.model_fields}
        return group(**{name: self[key] for name, key in keys.items() if key in self})

    def changed(self, method: str = "", /, **values: Any) -> Self:
        """A copy with these values. Given a `method`, they are its own settings."""
        prefix = method and f"{method}."
        return type(self)(self | {prefix + name: value for name, value in values.items()})

    def reset(self, keys: Collection[str]) -> Self:
        return self.changed(**{key: DEFAULTS[key] for key in keys})

    def only(self, keys: Collection[str]) -> Self:
        return type(self)({key: value for key, value in self.items() if key in keys})

    def without(self, keys: Collection[str]) -> Self:
        return type(self)({key: value for key, value in self.items() if key not in keys})

    def differing(self, *keys: str) -> dict[str, Any]:
        """Those of these settings that are not at their defaults, in this order."""
        return {key: self[key] for key in keys if self.get(key, DEFAULTS[key]) != DEFAULTS[key]}

    def _group(self, group: type[Group], **absent: Any) -> Group:
        own = absent | {key: self[key] for key in _fields(group) if key in self}
        return _constructed(group, **own)


@lru_cache
def _fields(group: type[Section]) -> tuple[str, ...]:
    return tuple(group.model_fields)


@lru_cache(4096)  # a federation's jobs have the same groups
def _constructed(group: type[Group], /, **values: Any) -> Group:
    # They were checked when planned, and a job may not load the plug-in that one names.
    return group.model_construct(**values)
