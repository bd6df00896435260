"""A stored network on the clients' logits, ready to use. It needs no torch."""

from collections.abc import Callable

import numpy as np

from oneshot_fl.storage.results import Arrays


def load_stacked(weights: Arrays) -> Callable[[np.ndarray], np.ndarray]:
    def scores(logits: np.ndarray) -> np.ndarray:
        hidden = np.maximum(np.hstack(list(logits)) @ weights["0.weight"].T + weights["0.bias"], 0)
        return hidden @ weights["2.weight"].T + weights["2.bias"]

    return scores
