"""What every scheme asks of the number of clients."""

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.config.datasets import MIN_CLIENT_SAMPLES
from oneshot_fl.errors import UserError


def check_clients(labels: ArrayLike, clients: int, min_size: int = MIN_CLIENT_SAMPLES) -> int:
    """Returns the number of samples."""
    samples = len(np.asarray(labels))
    if not 1 <= clients <= samples // min_size:
        raise UserError(
            f"clients is {clients}, but {samples} samples allow 1 to {samples // min_size} "
            f"clients of {min_size} samples each. Change `clients`, or use more data."
        )
    return samples


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < np.inf:
        raise UserError(f"alpha is {alpha}, but it must be greater than 0. Try 0.1 or 1.")
