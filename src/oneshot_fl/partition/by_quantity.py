"""Quantity skew: clients of very different sizes, each with a random mix of the classes."""

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.config.datasets import MIN_CLIENT_SAMPLES
from oneshot_fl.partition.sizes import check_alpha, check_clients


def quantity(labels: ArrayLike, clients: int, alpha: float, seed: int) -> list[np.ndarray]:
    """Every client gets the minimum, and the rest is dealt in Dirichlet(alpha) shares."""
    check_alpha(alpha)
    samples, generator = check_clients(labels, clients), np.random.default_rng(seed)
    shares = generator.dirichlet(np.full(clients, alpha))
    spare = np.cumsum(shares)[:-1] * (samples - clients * MIN_CLIENT_SAMPLES)
    cuts = spare.astype(np.int64) + MIN_CLIENT_SAMPLES * np.arange(1, clients)
    return [np.sort(part) for part in np.split(generator.permutation(samples), cuts)]
