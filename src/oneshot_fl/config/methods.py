"""The registry of methods, and the settings of each."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section
from oneshot_fl.config.distillation import (
    AdiSettings,
    CoBoostingSettings,
    DaflSettings,
    DenseSettings,
    FedDFSettings,
    StudentSettings,
)
from oneshot_fl.config.fusion import FuseFLSettings, ProbeSettings
from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.config.registry import PARTITION_KEYS
from oneshot_fl.config.settings import (
    DataSettings,
    EnsembleSettings,
    ModelSettings,
    OneShotSettings,
    Schedule,
    SplitSettings,
    StepSettings,
    TrainingSettings,
)


class NNSettings(Section):
    hidden: Integer = Field(80, ge=1)
    """Hidden units."""
    epochs: Integer = Field(300, ge=1)
    """Passes over the pooled hold-out."""
    batch_size: Integer = Field(16, ge=1)
    """Samples per step."""
    lr: Real = Field(5e-5, gt=0)
    """Adam's starting rate."""
    lr_decay: Real = Field(0.999, gt=0, le=1)
    """The rate is multiplied by this after each epoch."""


class ServerAdamSettings(Section):
    server_lr: Real = Field(0.01, gt=0)
    """The server's rate."""
    beta1: Real = Field(0.9, ge=0, lt=1)
    """Decay of the mean update."""
    beta2: Real = Field(0.99, ge=0, lt=1)
    """Decay of the mean squared update."""
    tau: Real = Field(1e-3, gt=0)
    """Added to the root of the mean squared update."""


class FensSettings(ServerAdamSettings):
    hidden: Integer = Field(40, ge=1)
    """Hidden units."""
    rounds: Integer = Field(500, ge=1)
    """Rounds, each of one step per client."""
    batch_size: Integer = Field(128, ge=1)
    """Hold-out samples per client and round."""
    lr: Real = Field(1.0, gt=0)
    """The clients' rate."""
    server_lr: Real = Field(1e-3, gt=0)
    """The server's rate."""


class FedAvgSettings(Section):
    rounds: Integer = Field(100, ge=1)
    """Rounds. Every client takes part in each."""
    local_epochs: Integer = Field(2, ge=1)
    """Epochs per client and round."""
    lr: Real = Field(0.01, gt=0)
    """The clients' rate."""
    schedule: Schedule = "constant"
    """The clients' schedule, over all rounds' epochs."""


class FedAdamSettings(ServerAdamSettings, FedAvgSettings):
    pass


def keys_of(*groups: type[Section]) -> frozenset[str]:
    return frozenset(key for group in groups for key in group.model_fields)


_TRAINING_KEYS = keys_of(DataSettings, SplitSettings, ModelSettings, TrainingSettings)
CLIENT_KEYS = _TRAINING_KEYS | keys_of(OneShotSettings)
_MODELS_KEYS = CLIENT_KEYS | {"checkpoint"}
_ENSEMBLE_KEYS = CLIENT_KEYS | keys_of(EnsembleSettings)
_ROUND_KEYS = keys_of(DataSettings, SplitSettings, ModelSettings, StepSettings) - {"same_init"}
_CENTRAL_KEYS = _TRAINING_KEYS - {"clients", "partition", "spurious_clients"} - PARTITION_KEYS
_CENTRAL_KEYS -= {"same_init", "keep_checkpoints"}
STAGE_KEYS = _TRAINING_KEYS - {"checkpoint_every", "keep_checkpoints"}
BACKBONE_KEYS = frozenset({"weights", "model", "stem", "width"})
HEAD_KEYS = keys_of(DataSettings, SplitSettings) | BACKBONE_KEYS | {"precision"}
FUSION_KEYS = frozenset({"fusefl.stages", "fusefl.adapter", "fusefl.width"})  # not the calibration

Rule = Literal[
    "train_aggregator",  # gets the clients' predictions, as an `Ensemble`
    "train_global_model",  # their samples, as a `Federation`
    "combine_models",  # their weights, as a `Server`
    "finish_fusion",
    "train_probes",
    "solve_head",  # the sums of their frozen features, as `Statistics`
]


@dataclass(frozen=True)
class Method:
    module: str
    """The module whose `run` function is the method. A plug-in has none."""
    settings: type[Section] | None = None
    rule: Rule = "train_aggregator"
    uses: frozenset[str] = _ENSEMBLE_KEYS
    """The settings, besides its own, that can change its result."""
    fits_holdout: bool = False
    trains_aggregator: bool = False
    """Whether a method that gets predictions needs torch and a device."""
    needs_one_architecture: bool = False
    needs_batch_statistics: bool = False
    needs_classifier: bool = False

    @property
    def distils(self) -> bool:
        return bool(self.settings and issubclass(self.settings, StudentSettings))


def _global(name: str, settings: type[Section] | None, uses: frozenset[str]) -> Method:
    module = f"oneshot_fl.methods.{name}"
    return Method(module, settings, "train_global_model", uses, needs_one_architecture=True)


def _combining(name: str, settings: type[Section] | None, **needs: bool) -> Method:
    return Method(f"oneshot_fl.methods.{name}", settings, "combine_models", _MODELS_KEYS, **needs)


def _head(name: str) -> Method:
    return Method(f"oneshot_fl.methods.{name}", HeadSettings, "solve_head", HEAD_KEYS)


METHODS = {
    "average": Method("oneshot_fl.methods.average"),
    "size_weighted": Method("oneshot_fl.methods.size_weighted"),
    "weighted_average": Method("oneshot_fl.methods.weighted_average"),
    "nn": Method("oneshot_fl.methods.nn", NNSettings, fits_holdout=True, trains_aggregator=True),
    "fens": Method(
        "oneshot_fl.methods.fens", FensSettings, fits_holdout=True, trains_aggregator=True
    ),
    "fedavg": _global("fedavg", FedAvgSettings, _ROUND_KEYS),
    "fedadam": _global("fedadam", FedAdamSettings, _ROUND_KEYS),
    "central": _global("central", None, _CENTRAL_KEYS),
    "isolated": Method("oneshot_fl.methods.isolated"),
    "fedavg_oneshot": _combining("fedavg_oneshot", None, needs_one_architecture=True),
    "feddf": _combining("feddf", FedDFSettings, needs_one_architecture=True),
    "dafl": _combining("dafl", DaflSettings, needs_classifier=True),
    "adi": _combining("adi", AdiSettings, needs_batch_statistics=True),
    "dense": _combining("dense", DenseSettings, needs_batch_statistics=True),
    "coboosting": _combining("coboosting", CoBoostingSettings),
    "fusefl": Method("oneshot_fl.methods.fusefl", FuseFLSettings, "finish_fusion", STAGE_KEYS),
    "probe": Method(
        "oneshot_fl.methods.probe", ProbeSettings, "train_probes", _MODELS_KEYS | FUSION_KEYS
    ),
    "gaussian_head": _head("gaussian_head"),
    "ridge_head": _head("ridge_head"),
}
