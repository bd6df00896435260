"""No skew: equal random shares."""

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.partition.sizes import check_clients


def iid(labels: ArrayLike, clients: int, seed: int) -> list[np.ndarray]:
    """Deal equal random shares."""
    samples = check_clients(labels, clients)
    order = np.random.default_rng(seed).permutation(samples)
    return [np.sort(part) for part in np.array_split(order, clients)]
