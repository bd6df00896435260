"""The settings of FuseFL and of its probes."""

from typing import Annotated, Literal

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section


class FuseFLSettings(Section):
    stages: Annotated[Literal[1, 2, 4, 8], NUMBER] = 4
    """Modules per client, which share `epochs` evenly. With 1, clients train in isolation."""
    adapter: Literal["conv1x1", "average"] = "conv1x1"
    """What a client puts between everyone's frozen modules and its next one."""
    width: Annotated[int, Field(ge=1, le=512), NUMBER] | None = None
    """Each client's `width`. Unset: `width` ÷ √`clients`, or `width` ÷ 2 for five clients."""
    calibrate: bool = True
    """Whether the classifier is refitted on the clients' feature statistics."""
    calibration_samples: Integer = Field(5000, ge=1, le=100_000)
    """Gaussian features drawn per class."""
    calibration_lr: Real = Field(0.001, gt=0)
    """The rate of the one SGD pass over them."""


class ProbeSettings(Section):
    of: Literal["isolated", "fused"] = "isolated"
    """The model to probe: client 0's own, or the one that the `fusefl` settings fuse."""
    epochs: Integer = Field(160, ge=1)
    """Epochs of the two information probes."""
    linear_epochs: Integer = Field(10, ge=1)
    """Epochs of the linear probe."""
    lr: Real = Field(0.01, gt=0)
    """The probes' rate."""
    batch_size: Integer = Field(128, ge=1)
    """Samples per step."""
    images: Annotated[int, Field(ge=1), NUMBER] | None = None
    """Training images that the probes learn from, drawn at random. Unset: all of them."""
