"""What a method is given, and what it returns. Imports no torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oneshot_fl.errors import UserError
from oneshot_fl.models.sizes import Size
from oneshot_fl.store.results import Arrays

COUNT_BYTES = 8
Curves = dict[str, tuple[np.ndarray, np.ndarray]]
"""By name: the steps, and the value at each."""


@dataclass(frozen=True)
class Ensemble:
    """The trained clients, as their predictions. Logits are (clients, samples, classes)."""

    holdout_logits: np.ndarray
    """Of every model, on the pooled hold-outs."""
    holdout_labels: np.ndarray
    """The class of each held-out sample."""
    holdout_owners: np.ndarray
    """The client of each held-out sample."""
    test_logits: np.ndarray
    """Of every model, on the test set."""
    test_labels: np.ndarray
    """For scoring only. Nothing may be chosen by them."""
    train_counts: np.ndarray
    """Training samples per client and class. Hold-outs do not count."""
    model_bytes: float
    """The mean over the clients, whose models may differ."""
    seed: int
    """The run's seed."""
    uploads: Sequence[Mapping[str, np.ndarray]] = ()
    """What the method's `upload` returned, for each client."""

    @property
    def clients(self) -> int:
        """The number of clients."""
        return len(self.test_logits)

    @property
    def upload_bytes(self) -> int:
        """Every client sends its model, and what the method's `upload` returned."""
        extra = sum(value.nbytes for upload in self.uploads for value in upload.values())
        return round(self.clients * self.model_bytes) + extra

    @property
    def exchange_bytes(self) -> int:
        """To run all the models on its hold-out, each client downloads the others'."""
        return (self.clients - 1) * round(self.clients * self.model_bytes)


@dataclass(frozen=True)
class Outcome:
    """A method's result. `Outcome.of` and `Server.outcome` make one."""

    accuracy: float
    """On the test set, in %."""
    upload_bytes: int
    """What all the clients sent."""
    download_bytes: int = 0
    """What they received."""
    rounds: int = 1
    """How often they uploaded."""
    test_curve: tuple[np.ndarray, np.ndarray] | None = None
    """Epochs or rounds, and the test accuracy after each."""
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    """The trained model or aggregator, if there is one."""
    curves: Curves = field(default_factory=dict)
    """Whatever else goes into `curves.csv`."""
    confusion: np.ndarray | None = None
    """A row of (true class, predicted class, count) for each pair that occurs."""
    size: Size | None = None
    """Of the deployed model, where it was measured."""
    scored: tuple[np.ndarray, np.ndarray] | None = None
    """The predicted and the true class of each test sample, for one model after another."""

    @classmethod
    def of(
        cls, predictions: np.ndarray, labels: np.ndarray, upload_bytes: int, **rest: Any
    ) -> "Outcome":
        """Score the class predicted for each test sample."""
        predictions, labels = as_array(predictions), as_array(labels)
        if predictions.shape != labels.shape or labels.ndim != 1 or not len(labels):
            raise UserError(
                f"The predictions have shape {predictions.shape}, and the labels {labels.shape}. "
                "Take the argmax of the combined scores, so that there is one class number for "
                "each test sample. `Outcome.of_each` gives the mean accuracy of several models."
            )
        if predictions.dtype.kind not in "iu":
            raise UserError(
                f"Predictions must be class numbers, not {predictions.dtype}. Take the argmax."
            )
        accuracy = 100 * int((predictions == labels).sum()) / predictions.size
        confusion, scored = count_confusion(predictions, labels), (predictions, labels)
        return cls(accuracy, upload_bytes, confusion=confusion, scored=scored, **rest)

    @classmethod
    def of_each(
        cls, predictions: np.ndarray, labels: np.ndarray, upload_bytes: int, **rest: Any
    ) -> "Outcome":
        """The mean score of several models, from a row of predictions for each."""
        predictions, labels = as_array(predictions), as_array(labels)
        if predictions.shape[1:] != labels.shape:
            raise UserError(
                f"The predictions have shape {predictions.shape}, and the labels {labels.shape}. "
                "Give a row for each model, with a class number for each test sample."
            )
        return cls.of(predictions.ravel(), np.tile(labels, len(predictions)), upload_bytes, **rest)


def as_array(value: Any) -> np.ndarray:
    """Of a tensor on any device, a list or an array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if str(value.dtype).endswith("bfloat16") else value
    try:
        return np.asarray(value)
    except ValueError:
        shapes = dict.fromkeys(str(np.shape(part)) for part in map(as_array, value))
        raise UserError(
            f"Parts of shapes {' and '.join(shapes)} do not make one array. Give them one shape."
        ) from None


def checked_scores(scores: Any, samples: int, classes: int) -> Any:
    """The columns of a model's output that belong to the classes. Extra outputs come after them."""
    shape = tuple(scores.shape) if hasattr(scores, "shape") else type(scores).__name__
    if isinstance(shape, str) or len(shape) != 2 or shape[0] != samples or shape[1] < classes:
        raise UserError(
            f"The model gave {shape} for {samples} images, where shape {(samples, classes)} is "
            "needed. Return one score for each image and class."
        )
    return scores[:, :classes]


def count_confusion(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A row of (true class, predicted class, count) for each pair that occurs."""
    pairs = np.stack(np.broadcast_arrays(labels, predictions), axis=-1).reshape(-1, 2)
    return np.column_stack(np.unique(pairs, axis=0, return_counts=True)).astype(np.int64)


def numbered(accuracies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(1, len(accuracies) + 1), accuracies


def class_shares(counts: np.ndarray) -> np.ndarray:
    """Each client's share of each class. Where no client has one, the shares are equal."""
    totals = counts.sum(axis=0)
    return np.where(totals > 0, counts / np.maximum(totals, 1), 1 / len(counts))


def weighted_logits(weights: np.ndarray, logits: np.ndarray) -> np.ndarray:
    """The clients' logits, summed with a weight per client and class."""
    return np.einsum("mc,mnc->nc", weights, logits, dtype=np.float64)


def load_stacked(weights: Arrays) -> Callable[[np.ndarray], np.ndarray]:
    """A stored network on the clients' concatenated logits, ready to use without torch."""

    def scores(logits: np.ndarray) -> np.ndarray:
        hidden = np.maximum(np.hstack(list(logits)) @ weights["0.weight"].T + weights["0.bias"], 0)
        return hidden @ weights["2.weight"].T + weights["2.bias"]

    return scores
