"""Settings that several methods build on."""

from pydantic import Field

from oneshot_fl.config.base import Integer, Real, Section
from oneshot_fl.config.settings import (
    DataSettings,
    ModelSettings,
    Schedule,
    SplitSettings,
    StepSettings,
    StudentSettings,
    keys_of,
)

ROUND_KEYS = keys_of(DataSettings, SplitSettings, ModelSettings, StepSettings) - {"same_init"}
ROUND_KEYS |= {"absent_clients"}


class ServerAdamSettings(Section):
    server_lr: Real = Field(0.01, gt=0)
    """The server's rate."""
    beta1: Real = Field(0.9, ge=0, lt=1)
    """Decay of the mean update."""
    beta2: Real = Field(0.99, ge=0, lt=1)
    """Decay of the mean squared update."""
    tau: Real = Field(1e-3, gt=0)
    """Added to the root of the mean squared update."""


class RoundSettings(Section):
    """What `train_in_rounds` needs. A method with rounds adds its own to these."""

    rounds: Integer = Field(100, ge=1)
    """Rounds. Every client that is not absent takes part in each."""
    local_epochs: Integer = Field(2, ge=1)
    """Epochs per client and round."""
    lr: Real = Field(0.01, gt=0)
    """The clients' rate."""
    schedule: Schedule = "constant"
    """The clients' schedule, over all rounds' epochs."""


class GeneratorSettings(StudentSettings):
    noise: Integer = Field(256, ge=1)
    """Length of the generator's input."""
    generator_width: Integer = Field(128, ge=2, le=1024)
    """Channels of the generator's first two maps. Its third has half as many."""
    generator_lr: Real = Field(1e-3, gt=0)
    """The generator's rate, for Adam."""


class PoolSettings(GeneratorSettings):
    lr: Real = Field(0.005, gt=0)
    """The student's rate."""
    generator_steps: Integer = Field(30, ge=1)
    """Steps of each epoch's new generator."""
    passes: Integer = Field(1, ge=1)
    """The student's passes over the pool in each epoch."""
