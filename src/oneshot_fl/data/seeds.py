"""Independent random streams, named by purpose and position.

No generator is carried from one epoch to the next, so a resumed job has no random state to
restore, and the order of jobs cannot matter.
"""

import zlib
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    HOLDOUT = 1
    INITIAL_WEIGHTS = 2
    BATCHES = 3
    AGGREGATOR_WEIGHTS = 4
    AGGREGATOR_BATCHES = 5


def generator(seed: int, stream: Stream | str, *position: int) -> np.random.Generator:
    """A new method names its streams by text. Editing this file would retrain every client."""
    number = zlib.crc32(stream.encode()) if isinstance(stream, str) else stream
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number, *position)))
