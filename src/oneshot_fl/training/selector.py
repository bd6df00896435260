"""A small network that picks each client's checkpoint from what the client alone knows.

It learns, on other federations, what a checkpoint adds to the ensemble's hold-out accuracy.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr

from oneshot_fl.data.seeds import generator
from oneshot_fl.store.results import Result

HIDDEN, PENALTY, LARGEST_SHARES = 16, 0.01, 3


def describe_checkpoints(client: Result, counts: np.ndarray, mean_size: float) -> np.ndarray:
    """A row per checkpoint: the client's label distribution, and its learning curve up to there."""
    shares = np.sort(counts / counts.sum())[::-1]
    labels = [
        np.log(counts.sum() / mean_size),
        np.mean(shares > 0),
        entr(shares).sum(),
        *np.pad(shares, (0, LARGEST_SHARES))[:LARGEST_SHARES],
    ]
    epochs, accuracy = client["checkpoint_epochs"], client["holdout_accuracy"] / 100
    loss, at = np.log(client["loss"] + 1e-4), epochs - 1
    curve = [
        epochs / epochs[-1],
        accuracy[at],
        accuracy[at] - accuracy.max(),
        accuracy[at] - accuracy[-1],
        loss[at],
        loss[at] - loss[-1],
    ]
    return np.column_stack([np.tile(labels, (len(epochs), 1)), *curve])


def train_selector(
    features: np.ndarray, gains: np.ndarray, seed: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Least squares with one tanh layer. Both arrays start with (clients, checkpoints).

    Only the order of one client's checkpoints matters, so errors count from each client's mean.
    """
    mean, deviation = features.mean((0, 1)), features.std((0, 1)) + 1e-9
    inputs = _with_bias((features - mean) / deviation)
    targets = _centred(gains) / (_centred(gains).std() + 1e-9)

    def layers(vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vector[HIDDEN:].reshape(-1, HIDDEN), vector[:HIDDEN]

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        first, second = layers(vector)
        hidden = np.tanh(inputs @ first)
        errors = _centred(hidden @ second) - targets
        slope = 2 * errors[..., None] / errors.size
        of_first = np.einsum("mki,mkh->ih", inputs, slope * second * (1 - hidden**2))
        gradient = np.concatenate([np.sum(slope * hidden, axis=(0, 1)), of_first.ravel()])
        return np.mean(errors**2) + PENALTY * vector @ vector, gradient + 2 * PENALTY * vector

    width = inputs.shape[-1]
    start = generator(seed, "selector").normal(0, width**-0.5, (width + 1) * HIDDEN)
    first, second = layers(minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x)
    return lambda rows: np.tanh(_with_bias((rows - mean) / deviation) @ first) @ second


def _with_bias(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.ones_like(rows[..., :1])], axis=-1)


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean(axis=1, keepdims=True)
