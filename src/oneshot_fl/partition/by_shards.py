"""Few classes per client: equal runs of the class-sorted samples (McMahan et al., 2017)."""

import numpy as np
from numpy.typing import ArrayLike

from oneshot_fl.errors import UserError
from oneshot_fl.partition.sizes import check_clients


def shards(labels: ArrayLike, clients: int, shards_per_client: int, seed: int) -> list[np.ndarray]:
    """Sort the samples by class, cut them into equal runs, and deal those at random."""
    samples, count = check_clients(labels, clients), clients * shards_per_client
    if not 1 <= count <= samples:
        raise UserError(
            f"shards_per_client is {shards_per_client}, but {samples} samples allow 1 to "
            f"{samples // clients} for each of {clients} clients. Change it."
        )
    generator = np.random.default_rng(seed)
    order = generator.permutation(samples)
    runs = np.array_split(order[np.argsort(np.asarray(labels)[order], kind="stable")], count)
    hands = generator.permutation(count).reshape(clients, shards_per_client)
    return [np.sort(np.concatenate([runs[run] for run in hand])) for hand in hands]
