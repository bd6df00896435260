"""From a backbone's pooled outputs to the vector that a head sees. Each image counts alone."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from oneshot_fl.config.heads import FeatureSettings, HeadSettings
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Arrays

BATCH_SIZE = 4096
MAX_FEATURES = 24_000  # Σxxᵀ then takes 4.6 GB


@lru_cache(maxsize=1)
def projection(inputs: int, outputs: int, seed: int) -> np.ndarray:
    # NumPy freezes this stream between versions, so sites with different ones draw the same matrix.
    return np.random.RandomState(seed).standard_normal((inputs, outputs))


def direction(block: np.ndarray) -> np.ndarray:
    """Evens out the depths with no statistics of the data, which would cost a second round."""
    centred = block - block.mean(axis=1, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)


def head_features(
    views: Sequence[Arrays],
    settings: FeatureSettings,
    seed: int,
    rows: np.ndarray | slice,
    *,
    unit_length: bool = False,
) -> np.ndarray:
    """`views` has the pooled outputs of the images and, with `flips`, of their mirror images."""

    def pooled(name: str) -> np.ndarray:
        if name not in views[0]:
            raise UserError(f"This backbone has no `{name}` features. Lower `depths`.")
        return np.array([view[name][rows] for view in views], np.float64).mean(axis=0)

    blocks = whole = [pooled(f"whole{depth}") for depth in range(settings.depths)]
    if settings.quadrants:
        blocks = [whole[0], *(pooled(f"quadrants{depth}") for depth in range(1, settings.depths))]
    if (total := sum(block.shape[1] for block in blocks) + settings.random_features) > MAX_FEATURES:
        raise UserError(
            f"The head would have {total:,} features, and the limit is {MAX_FEATURES:,}. "
            "Lower `random_features` or `depths`."
        )
    if settings.random_features:
        directions = np.hstack([direction(block) for block in whole])
        projected = directions @ projection(directions.shape[1], settings.random_features, seed)
        blocks = [*blocks, np.maximum(projected, 0, out=projected)]
    return direction(np.hstack(blocks)) if unit_length else np.hstack(blocks)


def labelled_batches(
    views: Sequence[Arrays],
    labels: np.ndarray,
    rows: np.ndarray,
    settings: HeadSettings,
    seed: int,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """These rows' features and labels, in at least one batch."""
    for chosen in np.array_split(rows, len(rows) // BATCH_SIZE + 1):
        features = head_features(views, settings, seed, chosen, unit_length=bool(settings.epsilon))
        yield features, labels[chosen]
