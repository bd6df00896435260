"""What a `weights` value points to."""

import re
from pathlib import Path
from typing import Literal

from oneshot_fl.errors import UserError

_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


def weights_kind(source: str) -> Literal["random", "torchvision", "hub", "file"]:
    if source == "random":
        return "random"
    if Path(source).expanduser().is_file():
        return "file"
    if re.fullmatch(r"torchvision/IMAGENET1K_V\d", source):
        return "torchvision"
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(@[\w.-]+)?", source) and not source.endswith(
        _FILE_SUFFIXES
    ):
        return "hub"
    raise UserError(
        f"weights is {source!r}, but there is no such file. Give the path of an existing file, "
        "`random`, `imagenet`, or a Hub id such as `timm/resnet18.a1_in1k`."
    )
