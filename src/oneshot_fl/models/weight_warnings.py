"""What a user must be told about a run's starting weights. Imports no torch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from oneshot_fl.storage.results import Result

# torchvision's ResNets have a median of 0.4 to 0.8, and timm's `a1_in1k` of 4 to 6.
LARGEST_SCALE = 2


def scale(weights: Result) -> float:
    """The median over the convolutions of their norm, as a multiple of a fresh one's."""
    kernels = [kernel for kernel in weights.under("").values() if kernel.ndim == 4]
    # Kaiming's fan-out rule gives a kernel a squared norm of twice its input channels.
    return float(np.median([np.linalg.norm(k) / np.sqrt(2 * k.shape[1]) for k in kernels]))


def weight_warnings(weights: Result, settings: Mapping[str, Any]) -> list[str]:
    warnings = list(weights.info.get("notes", []))
    resets_norms = settings.get("norm") == "group" and "bn1.running_var" in weights.names
    if resets_norms and not settings["rescale"] and (found := scale(weights)) > LARGEST_SCALE:
        warnings.append(
            f"The convolutions of {weights.info['source']} are {found:.1f} times as large as fresh "
            "ones. Behind a reset GroupNorm such weights learn slowly, and may end below random "
            "ones. Use torchvision's weights, `rescale: 1` or `norm: frozen_batch`."
        )
    return warnings
