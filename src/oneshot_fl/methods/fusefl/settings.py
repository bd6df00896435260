"""FuseFL's settings, and how they are checked and filled in."""

import math
from typing import Annotated, Literal

from pydantic import Field

from oneshot_fl.config.base import NUMBER, Integer, Real, Section
from oneshot_fl.config.keys import DEFAULTS, Values
from oneshot_fl.config.resolve import resolve_training
from oneshot_fl.config.root import Config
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


def resolve_fusion(values: Values, config: Config) -> set[str]:
    stages, clients = values["fusefl.stages"], values["clients"]
    if values["epochs"] < stages:
        raise UserError(
            f"fusefl.stages is {stages}, but epochs is {values['epochs']}, and each stage needs "
            "one. Raise `epochs`, or use fewer stages."
        )
    # These give the paper's widths, at which the fused model is about as large as one plain model.
    narrowed = max(1, round(values["width"] / (2 if clients == 5 else math.sqrt(clients))))
    values["fusefl.width"] = values["fusefl.width"] or narrowed
    idle = ["fusefl.adapter"] if stages == 1 else []
    if not values["fusefl.calibrate"]:
        idle += ["fusefl.calibration_samples", "fusefl.calibration_lr"]
    values |= {key: DEFAULTS[key] for key in idle}
    return resolve_training(values, config, WIDTH)


def check_can_be_cut(method: str, values: Values) -> None:
    if values["model"] == "resnet8":
        raise UserError(
            f"`{method}` cuts a network at each of four groups of blocks, and resnet8 has three. "
            "Use resnet10 or a deeper model."
        )
