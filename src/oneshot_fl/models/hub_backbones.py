"""Image models of the optional transformers library. No code from a repository is run."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.heads import HUB_IMAGE_SIZE, BackboneDescription
from oneshot_fl.config.weights import check_transformers_installed, weights_kind
from oneshot_fl.errors import UserError
from oneshot_fl.models.checkpoints import check_is_no_other_file
from oneshot_fl.models.hub import download_file

_PREPROCESSOR = "preprocessor_config.json"
_FILES = ("config.json", _PREPROCESSOR, "model.safetensors")


def fetch(source: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The weights, and what else a `BackboneDescription` needs."""
    check_transformers_installed(source)
    from transformers import AutoModel

    folder = Path(source).expanduser()
    if weights_kind(source) == "hub":
        *_, folder = (download_file(source, name).parent for name in _FILES)
    try:
        preprocessor = json.loads((folder / _PREPROCESSOR).read_text(encoding="utf-8-sig"))
        model, loading = AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except Exception as error:  # each architecture has its own ways to fail
        for file in sorted(folder.glob("*.safetensors")):
            check_is_no_other_file(file)
        raise UserError(
            f"transformers cannot load {source} ({str(error).splitlines()[0]}). "
            f"It needs {', '.join(_FILES)}, and an architecture that is built into transformers."
        ) from error
    if model.main_input_name != "pixel_values":
        raise UserError(f"{source} does not take images alone. Use a vision model.")
    # A classifier's file has no pooler. Features never pass through it, so it is left out.
    if missing := sorted(name for name in loading["missing_keys"] if not _is_pooler(name)):
        raise UserError(f"{source} lacks the weights {missing[0]}. Use a complete model.")
    weights = {k: v.numpy() for k, v in sorted(model.state_dict().items()) if not _is_pooler(k)}
    architecture = json.loads(model.config.to_json_string(use_diff=False), object_hook=_pathless)
    inputs = _inputs(source, preprocessor)
    _check_repeats(source, model, inputs["image_size"])
    return weights, {"architecture": architecture, **inputs}


@torch.no_grad()
def _check_repeats(source: str, model: torch.nn.Module, side: int) -> None:
    image = torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side)
    try:
        first, second = (model.eval()(pixel_values=image).last_hidden_state for _ in range(2))
    except Exception as error:
        raise UserError(
            f"{source} gives no hidden state for an RGB image ({error}). Use another model."
        ) from error
    if not torch.allclose(first, second, atol=1e-4):
        raise UserError(
            f"{source} gives other features at each call, as masked autoencoders do. "
            "Use another model."
        )


def _pathless(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "_name_or_path"}


def _is_pooler(name: str) -> bool:
    return name.startswith("pooler.")


def _inputs(source: str, preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    size = preprocessor.get("crop_size") or preprocessor.get("size") or HUB_IMAGE_SIZE
    side = min(filter(None, size.values())) if isinstance(size, dict) else size
    if not preprocessor.get("do_normalize", True):
        return {"image_size": side, "mean": (0, 0, 0), "deviation": (1, 1, 1)}
    if not {"image_mean", "image_std"} <= preprocessor.keys():
        raise UserError(f"{source}: {_PREPROCESSOR} lacks `image_mean` or `image_std`. Add them.")
    mean, deviation = preprocessor["image_mean"], preprocessor["image_std"]
    return {"image_size": side, "mean": mean, "deviation": deviation}


def build(
    description: BackboneDescription, weights: Mapping[str, Tensor]
) -> tuple[torch.nn.Module, Callable[[Tensor], list[tuple[Tensor, Tensor]]]]:
    check_transformers_installed(description.source)
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**description.architecture)
    model = AutoModel.from_config(config, trust_remote_code=False)
    missing, extra = model.load_state_dict(weights, strict=False)
    if odd := [name for name in (*missing, *extra) if not _is_pooler(name)]:
        raise UserError(
            f"The stored weights of {description.source} do not fit this version of transformers "
            f"({odd[0]}). Use the version that fetched them, or delete `store/backbones`."
        )
    options = {"output_hidden_states": True}
    if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
        options["interpolate_pos_encoding"] = True

    def depths(inputs: Tensor) -> list[tuple[Tensor, Tensor]]:
        output = model(pixel_values=inputs, **options)
        states = [output.last_hidden_state, *reversed(output.hidden_states[1:-1])]
        return [_vector_and_map(state) for state in states]

    return model, depths


def _vector_and_map(state: Tensor) -> tuple[Tensor, Tensor]:
    """The vector is the class token where there is one, and otherwise the map's mean."""
    if state.dim() == 4:
        return state.mean((2, 3)), state
    side = math.isqrt(state.shape[1])
    maps = state[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    return state[:, 0] if state.shape[1] > side**2 else maps.mean((2, 3)), maps
