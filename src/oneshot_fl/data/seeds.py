"""Independent random streams, named by purpose and position.

No generator is carried from one epoch to the next, so a resumed job has no random state to
restore, and the order of jobs cannot matter.
"""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    HOLDOUT = 1
    INITIAL_WEIGHTS = 2
    BATCHES = 3
    AGGREGATOR_WEIGHTS = 4
    AGGREGATOR_BATCHES = 5


def generator(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *position)))
