"""Gets pre-trained weights from torchvision, the Hugging Face Hub or a file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from oneshot_fl.config.weights import weights_kind
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.runtime.hub import download_weights
from oneshot_fl.storage.results import Result


def fetch(source: str, model: str) -> dict[str, Tensor]:
    match weights_kind(source):
        case "torchvision":
            return _from_torchvision(source.removeprefix("torchvision/"), model)
        case "hub":
            return read_weights(download_weights(source))
        case _:
            return read_weights(Path(source).expanduser())


def stored_form(
    source: str, weights: dict[str, Tensor]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The weights in fp32, and the `normalize` of a file that this package trained."""
    info = {"source": source}
    if weights_kind(source) == "file":
        with suppress(DamagedFileError, KeyError):  # anyone else's file
            own = Result(Path(source).expanduser()).info
            info["normalize"] = own.get("normalize") or own["settings"]["normalize"]
    return {name: value.float().numpy() for name, value in sorted(weights.items())}, info


def _from_torchvision(name: str, model: str) -> dict[str, Tensor]:
    from torchvision.models import get_model_weights  # takes seconds to import

    try:
        weights = get_model_weights(model)[name]
    except (KeyError, ValueError):
        raise UserError(
            f"torchvision has no {name} weights for {model}. Change `imagenet_weights`."
        ) from None
    try:
        return dict(weights.get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Could not download {weights.url} ({error}). Fetch it on a machine with a network, "
            f"and give its path as `imagenet_weights.{model}`."
        ) from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a state dict from safetensors, or from a PyTorch file without running its code."""
    with path.open("rb") as stream:
        is_safetensors = stream.read(9).endswith(b"{")
    try:
        content: Any = (
            safetensors.torch.load_file(path)
            if is_safetensors
            else torch.load(path, map_location="cpu", weights_only=True)
        )
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}). "
            "Save `model.state_dict()` with safetensors or `torch.save`."
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(wrapper), dict):
            content = content[wrapper]
    if not isinstance(content, dict) or not all(isinstance(v, Tensor) for v in content.values()):
        raise UserError(f"{path} is not a state dict. Save `model.state_dict()` in it.")
    if broken := [name for name, value in content.items() if not value.isfinite().all()]:
        raise UserError(f"{path} has NaN or infinite values in {broken[0]}. Use other weights.")
    return {  # DataParallel and torch.compile add these prefixes
        name.removeprefix("_orig_mod.").removeprefix("module."): value.detach()
        for name, value in content.items()
    }
