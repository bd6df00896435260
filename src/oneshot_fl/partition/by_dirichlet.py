"""Label skew, drawn as FENS draws it (Allouah et al., 2024), so that the splits are the same."""

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.config.datasets import MIN_CLIENT_SAMPLES
from oneshot_fl.errors import UserError
from oneshot_fl.partition.sizes import check_alpha, check_clients

MAX_DRAWS = 30_000  # CIFAR-10 with 20 clients at α = 0.01 can take over 8,000


def dirichlet(
    labels: ArrayLike,
    clients: int,
    alpha: float,
    seed: int,
    *,
    min_size: int = MIN_CLIENT_SAMPLES,
    max_draws: int = MAX_DRAWS,
) -> list[np.ndarray]:
    """Deal each class by Dirichlet(alpha) shares, until every client has `min_size` samples.

    For example, `dirichlet(labels, clients=20, alpha=0.1, seed=90)` gives 20 arrays of indices.
    """
    labels = np.asarray(labels)
    check_alpha(alpha)
    check_clients(labels, clients, min_size)
    generator = np.random.default_rng(seed)
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    for _ in range(max_draws):
        owners = _draw_owners(classes, clients, alpha, min_size, generator)
        if owners is not None:
            return [np.flatnonzero(owners == client) for client in range(clients)]
    raise UserError(
        f"No split gave each of {clients} clients {min_size} samples in {max_draws:,} draws "
        f"at alpha {alpha}. Raise `alpha`, lower `clients`, or use more data."
    )


def _draw_owners(
    classes: list[np.ndarray],
    clients: int,
    alpha: float,
    min_size: int,
    generator: np.random.Generator,
) -> np.ndarray | None:
    """Each sample's client, or None if this draw has to be redone."""
    total = sum(len(members) for members in classes)
    sizes = np.zeros(clients, dtype=np.int64)
    dealt = []
    for members in classes:
        shuffled = generator.permutation(members)
        shares = generator.dirichlet(np.full(clients, alpha)) * (sizes < total / clients)
        if not shares.any():  # at a tiny alpha, the whole class can fall to full clients
            continue
        cuts = (np.cumsum(shares / shares.sum()) * len(members)).astype(np.int64)[:-1]
        counts = np.diff(cuts, prepend=0, append=len(members))
        sizes += counts
        dealt.append((shuffled, counts))
    if len(dealt) < len(classes) or sizes.min() < min_size:
        return None
    owners = np.empty(total, dtype=np.int64)
    for shuffled, counts in dealt:
        owners[shuffled] = np.repeat(np.arange(clients), counts)
    return owners
