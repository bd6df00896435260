"""Gets pre-trained weights from torchvision, the Hugging Face Hub or a file."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.error import URLError

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.weights import weights_file, weights_kind
from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.models.build import what_fits
from oneshot_fl.models.hub import download_file, download_weights
from oneshot_fl.models.published import PublishedWeights, read_published
from oneshot_fl.store.results import Result, fingerprint

# timm publishes torchvision's V1 weights on the Hub. These are their fingerprints, so that a
# later upload cannot pass for them.
HUB_COPIES = {
    ("resnet18", "IMAGENET1K_V1"): ("timm/resnet18.tv_in1k", "107df59c2fe75044ea328de976953e87"),
    ("resnet50", "IMAGENET1K_V1"): ("timm/resnet50.tv_in1k", "dce277a28806fc4ee16679619c1ad79f"),
}


def fetch(
    source: str,
    model: str,
    say: Callable[[str], None] = print,
    log: Callable[[str], None] = print,
) -> dict[str, Tensor]:
    """`say` gets warnings, as that a copy stood in. `log` gets what was matched and dropped."""
    match weights_kind(source):
        case "torchvision":
            return _from_torchvision(source.removeprefix("torchvision/"), model, say)
        case "hub":
            config = partial(download_file, source, "config.json")
            published = read_published(download_weights(source), config=config)
        case _:
            published = read_published(*weights_file(source))
    if not published.is_plain:
        log(" ".join([f"{source}:", *published.account]))
    for warning in published.warnings:
        say(warning)
    return _finite(source, published)


def stored_form(
    source: str, weights: dict[str, Tensor]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The weights in fp32, and the `normalize` of a file that this package trained."""
    info = {"source": source}
    if weights_kind(source) == "file":
        with suppress(DamagedFileError, KeyError):  # anyone else's file
            own = Result(weights_file(source)[0]).info
            info["normalize"] = own.get("normalize") or own["settings"]["normalize"]
    return {name: value.float().numpy() for name, value in sorted(weights.items())}, info


def _from_torchvision(name: str, model: str, say: Callable[[str], None]) -> dict[str, Tensor]:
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
        failure = f"Could not download {weights.url} ({error})."
        if (
            isinstance(error, URLError | TimeoutError | ConnectionError)
            and (model, name) in HUB_COPIES
        ):
            repository, expected = HUB_COPIES[model, name]
            try:
                copy = _checked_copy(repository, expected)
            except UserError as other:
                failure += f" Its copy on the Hub failed too: {other}"
            else:
                say(f"{failure} The same weights were taken from {repository} on the Hub.")
                return copy
        raise UserError(
            f"{failure} Fetch it on a machine with a network, and give its path as "
            f"`imagenet_weights.{model}`."
        ) from error


def _checked_copy(repository: str, expected: str) -> dict[str, Tensor]:
    weights = read_weights(download_weights(repository))
    weights = {name: value for name, value in weights.items() if "num_batches" not in name}
    if not fingerprint({k: v.float().numpy() for k, v in weights.items()}).startswith(expected):
        raise UserError(f"{repository} no longer holds the weights that were compared.")
    return weights


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read a state dict from safetensors, or from a PyTorch file without running its code."""
    return _finite(path, read_published(path))


def _finite(source: Path | str, published: PublishedWeights) -> dict[str, Tensor]:
    for name, value in published.weights.items():
        if value.is_meta or value.is_quantized or value.layout != torch.strided:
            raise UserError(f"{source} has no plain values in {name}. Use full-precision weights.")
        if not value.float().isfinite().all():
            raise UserError(f"{source} has NaN or infinite values in {name}. Use other weights.")
    return published.weights


def describe_weights(path: Path) -> list[str]:
    """Which built-in model a file fits, and which of its tensors are matched and dropped."""
    published = read_published(*weights_file(str(path)))
    warnings = [f"Warning: {warning}" for warning in published.warnings]
    return [
        *published.account[:1],
        what_fits(_finite(path, published)),
        *published.account[1:],
        *warnings,
    ]
