"""Fetches and builds the networks of transformers and timm. No code from a repository is run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.heads import HUB_IMAGE_SIZE, BackboneDescription
from oneshot_fl.config.weights import check_installed, model_config, weights_kind
from oneshot_fl.data.tokens import TOKENIZER
from oneshot_fl.errors import UserError
from oneshot_fl.models.checkpoints import check_is_no_other_file
from oneshot_fl.models.encoders import Encoder, ImageEncoder, TextEncoder, TimmEncoder
from oneshot_fl.models.hub import download_folder

_PREPROCESSOR = "preprocessor_config.json"
_TIMM_INPUTS = ("input_size", "fixed_input_size")  # they can shape the network
_MOST_TOKENS = 512  # for a model that states no limit
# A config may name kernels on the Hub for these, which transformers would download and run.
_BUILT_IN_CODE: dict[str, Any] = {
    "trust_remote_code": False,
    "attn_implementation": None,
    "experts_implementation": None,
}
Fetched = tuple[dict[str, np.ndarray], dict[str, Any]]


def fetch(source: str) -> Fetched:
    """The weights, and what to store with them, from which `describe` makes their description."""
    is_hub = weights_kind(source) == "hub"
    folder = download_folder(source) if is_hub else Path(source).expanduser()
    config = model_config(source, folder)
    library = "timm" if "pretrained_cfg" in config else "transformers"
    check_installed(library, source)
    if not (files := sorted(folder.glob("*.safetensors"))):
        raise UserError(
            f"{source} has no model.safetensors, and pickled weights are not opened. Load it with "
            f"{library}, save it as safetensors, and give that folder."
        )
    try:
        with torch.random.fork_rng(devices=[]):
            is_timm = library == "timm"
            weights, own = _from_timm(folder, config) if is_timm else _from_transformers(folder)
    except UserError as error:
        raise UserError(f"{source} {error}") from None
    except Exception as error:  # each architecture has its own ways to fail
        for file in files:
            check_is_no_other_file(file)
        raise UserError(
            f"{library} cannot load {source} ({str(error).strip().partition(chr(10))[0]}). It "
            f"needs config.json, model.safetensors, the files of its preprocessor or tokenizer, "
            f"and an architecture that is built into {library}."
        ) from error
    info = {"source": source, library: own} | ({"revision": folder.name} if is_hub else {})
    description = describe(info, None)
    assert description
    check_runs(build(description, {k: torch.from_numpy(v) for k, v in weights.items()}))
    return weights, info


def describe(info: Mapping[str, Any], image_size: int | None) -> BackboneDescription | None:
    """Of what `fetch` gave, at this size or its own. None for any other weights."""
    for kind in info.keys() & {"transformers", "timm"}:
        own = {"kind": kind, "source": info["source"], "digest": info.get("fingerprint")}
        size = {"image_size": image_size} if image_size and "image_size" in info[kind] else {}
        return BackboneDescription(**own | info[kind] | size)
    return None


def check_inputs(description: BackboneDescription, is_text: bool) -> None:
    if description.is_text != is_text:
        takes, holds = ("images", "text") if is_text else ("text", "images")
        raise UserError(
            f"{description.source} is a model of {takes}, but the dataset holds {holds}. "
            f"Set `weights` to a model of {holds}."
        )


@torch.no_grad()
def check_runs(encoder: Encoder) -> int:
    """The number of its features, after checking that it gives the same ones twice."""
    source, sample = encoder.description.source, encoder.sample()
    try:
        first, second = (encoder.eval()(sample) for _ in range(2))
    except Exception as error:
        side = encoder.description.image_size
        raise UserError(
            f"{source} gives no features for {f'an RGB image of {side} px' if side else 'a text'} "
            f"({error}). Use an encoder of images alone or of text alone, at a size that it takes."
        ) from error
    if not torch.allclose(first, second, atol=1e-4):
        raise UserError(
            f"{source} gives other features at each call, as masked autoencoders do. "
            "Use another model."
        )
    return first.shape[1]


def _from_timm(folder: Path, config: Mapping[str, Any]) -> Fetched:
    import timm

    model: Any = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
    inputs = timm.data.resolve_model_data_config(model)
    arguments = config.get("model_args", {}) | {"num_classes": 0}
    if hasattr(model, "dynamic_img_size"):
        arguments["dynamic_img_size"] = True
    architecture = {"model_name": config["architecture"], **arguments}
    architecture["pretrained_cfg"] = {key: model.pretrained_cfg.get(key) for key in _TIMM_INPUTS}
    colours = {"mean": inputs["mean"], "deviation": inputs["std"]}
    own = {"architecture": architecture, "image_size": inputs["input_size"][-1], **colours}
    return _arrays(model), own


def _from_transformers(folder: Path) -> Fetched:
    from transformers import AutoModel, AutoTokenizer

    model, loading = AutoModel.from_pretrained(
        folder,
        use_safetensors=True,
        dtype=torch.float32,
        output_loading_info=True,
        **_BUILT_IN_CODE,
    )
    # A classifier's file has no pooler. Features never pass through it, so it is left out.
    if missing := sorted(name for name in loading["missing_keys"] if not _is_pooler(name)):
        raise UserError(f"lacks the weights {missing[0]}. Use a complete model.")
    config = json.loads(model.config.to_json_string(use_diff=False), object_hook=_pathless)
    if model.main_input_name == "pixel_values":
        preprocessor = json.loads((folder / _PREPROCESSOR).read_text(encoding="utf-8-sig"))
        return _arrays(model), {"architecture": config, **_image_inputs(preprocessor)}
    if model.main_input_name != "input_ids" or "vision_config" in config:
        raise UserError("takes neither images alone nor text alone. Use an encoder that does.")
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers made an empty one
        raise UserError(f"has no tokenizer. Add its {TOKENIZER}.")
    rules = tokenizer.backend_tokenizer
    rules.no_padding()
    rules.no_truncation()
    positions = getattr(model.config, "max_position_embeddings", None) or _MOST_TOKENS
    own = {"architecture": config, "max_tokens": min(tokenizer.model_max_length, positions)}
    return _arrays(model) | {
        TOKENIZER: np.frombuffer(bytearray(rules.to_str(), "utf-8"), "u1")
    }, own


def _arrays(model: torch.nn.Module) -> dict[str, np.ndarray]:
    return {k: v.numpy() for k, v in sorted(model.state_dict().items()) if not _is_pooler(k)}


def _pathless(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "_name_or_path"}


def _is_pooler(name: str) -> bool:
    return name.startswith("pooler.")


def _image_inputs(preprocessor: Mapping[str, Any]) -> dict[str, Any]:
    size = preprocessor.get("crop_size") or preprocessor.get("size") or HUB_IMAGE_SIZE
    side = min(filter(None, size.values())) if isinstance(size, dict) else size
    if not preprocessor.get("do_normalize", True):
        return {"image_size": side, "mean": (0, 0, 0), "deviation": (1, 1, 1)}
    if not {"image_mean", "image_std"} <= preprocessor.keys():
        raise UserError(f"lacks `image_mean` or `image_std` in {_PREPROCESSOR}. Add them.")
    mean, deviation = preprocessor["image_mean"], preprocessor["image_std"]
    return {"image_size": side, "mean": mean, "deviation": deviation}


def build(description: BackboneDescription, weights: Mapping[str, Tensor]) -> Encoder:
    check_installed(description.kind, description.source)
    with torch.random.fork_rng(devices=[]):
        encoder = _blank(description)
    given = {name: value for name, value in weights.items() if name != TOKENIZER}
    missing, extra = encoder.model.load_state_dict(given, strict=False)
    if odd := [name for name in (*missing, *extra) if not _is_pooler(name)]:
        raise UserError(
            f"The stored weights of {description.source} do not fit this version of "
            f"{description.kind} ({odd[0]}). Use the version that fetched them, or delete "
            "`store/backbones`."
        )
    for name in missing:  # unused, but a random one would keep stored models from repeating
        encoder.model.get_parameter(name).requires_grad_(False).zero_()
    return encoder


def _blank(description: BackboneDescription) -> Encoder:
    if description.kind == "timm":
        import timm

        # The description may come from another site, and must not name a file to read.
        arguments = description.architecture.copy()
        arguments.update(pretrained=False, checkpoint_path=None)
        if not timm.is_model(name := arguments["model_name"]) or ":" in name:
            raise UserError(f"This version of timm has no {name}. Upgrade it.")
        return TimmEncoder(timm.create_model(**arguments), description)
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**description.architecture)
    model = AutoModel.from_config(config, **_BUILT_IN_CODE)
    return (TextEncoder if description.is_text else ImageEncoder)(model, description)
