"""The split that the data came with."""

import numpy as np
from numpy.typing import ArrayLike


def natural(owners: ArrayLike) -> list[np.ndarray]:
    """`owners` names each sample's client. Clients are numbered in the order of their names."""
    owners = np.asarray(owners)
    return [np.flatnonzero(owners == name) for name in np.unique(owners)]
