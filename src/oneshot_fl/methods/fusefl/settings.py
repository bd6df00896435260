"""FuseFL's settings, and how they are checked and filled in."""

import math
from typing import Annotated, Literal

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import TRAINING_KEYS
from oneshot_fl.errors import UserError

WIDTH = "fusefl.width"
STAGE_KEYS = TRAINING_KEYS - {"checkpoint_every", "keep_checkpoints"}
FUSION_KEYS = {"fusefl.stages", "fusefl.adapter", WIDTH}  # not the calibration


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


def fusion_of(run: RunSettings) -> FuseFLSettings:
    return run.of("fusefl", FuseFLSettings)


def resolve_fusion(run: RunSettings, config: Config) -> RunSettings:
    own, clients, epochs = fusion_of(run), run.split.clients, run.training.epochs
    if epochs < own.stages:
        raise UserError(
            f"fusefl.stages is {own.stages}, but epochs is {epochs}, and each stage needs "
            "one. Raise `epochs`, or use fewer stages."
        )
    # These give the paper's widths, at which the fused model is about as large as one plain model.
    width = max(1, round(run.model.width / (2 if clients == 5 else math.sqrt(clients))))
    idle = ["fusefl.adapter"] if own.stages == 1 else []
    if not own.calibrate:
        idle += ["fusefl.calibration_samples", "fusefl.calibration_lr"]
    run = run.changed("fusefl", width=own.width or width).reset(idle)
    return resolve_training(run, config, WIDTH)


def narrowed(run: RunSettings) -> RunSettings:
    """With each client's width as the `width`."""
    return run.changed(width=fusion_of(run).width)


def check_can_be_cut(method: str, run: RunSettings) -> None:
    if run.model.model == "resnet8":
        raise UserError(
            f"`{method}` cuts a network at each of four groups of blocks, and resnet8 has three. "
            "Use resnet10 or a deeper model."
        )
