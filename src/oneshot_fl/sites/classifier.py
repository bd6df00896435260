"""Any stored model, as one thing that gives probabilities for samples."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from oneshot_fl.config.reading import PixelRange
from oneshot_fl.data.encoding import Encoding
from oneshot_fl.data.images import Images
from oneshot_fl.data.names import matched_names
from oneshot_fl.data.parts import composed
from oneshot_fl.errors import UserError
from oneshot_fl.sites.graphs import Graph
from oneshot_fl.store.results import Result
from oneshot_fl.training.exchange import checked_scores
from oneshot_fl.training.loop import placed, predict

Scores = Callable[[np.ndarray], np.ndarray]
SITE_NORMALIZE = "imagenet"  # of the models that sites train


@dataclass(frozen=True)
class Classifier:
    """A stored model, as `load_model` returns it."""

    classes: list[str]
    """The name of each output."""
    image_size: int
    """The side of the images that it takes, in pixels. It is 0 for rows and texts."""
    scores: Scores
    """From the inputs of `probabilities`, a score per sample and class."""
    has_logits: bool = True
    """Whether the scores are logits, and not regressions on one-hot labels."""
    vectors: Mapping[str, Any] | None = None
    """For a model of a table or of vectors: how columns are encoded."""
    temperature: float = 1
    """What the logits are divided by, so that confidence matches accuracy."""
    contributions: Sequence[Mapping[str, Any]] = ()
    """For a model from `combine`, the digests of each site's file."""
    graph: Graph | None = None
    """`scores` as a function of torch tensors on the CPU, if it has one."""
    pixel_ranges: Sequence[PixelRange] = ()
    """Each `pixel_range` that its images were read with."""
    dataset: Result | None = None
    """For a model of the workflow, its prepared dataset, if that is still in its store."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The settings by which it reads a table, such as `label` and `text`."""
    tokenizer: Callable[[np.ndarray], tuple[np.ndarray, int]] | None = None
    """For a model of texts: gives their tokens, and how many of them lost their end."""

    @property
    def noun(self) -> str:
        """What it takes: an `image`, a `row` or a `text`."""
        return "row" if self.vectors else "text" if self.tokenizer else "image"

    @property
    def form(self) -> Any:
        """The encoding of its rows, its `tokenizer`, or else `image_size`."""
        if self.vectors:
            return Encoding.from_info(self.vectors["encoding"])
        return self.tokenizer or self.image_size

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """A probability per class for uint8 images of shape (N, image_size, image_size, 3), for
        float32 rows in its encoding, or for tokens."""
        scores = checked_scores(self.scores(pixels), len(pixels), len(self.classes))
        scores = scores.astype(np.float64)
        if np.isnan(scores).any() or not np.isfinite(scores.max(axis=1)).all():
            raise UserError("The model gives NaN or infinite scores. Make it again.")
        if self.has_logits:
            return softmax(scores / self.temperature, axis=1)
        # Scores below 0 all count as next to nothing, and keep their order.
        positive = np.maximum(scores, 0) + 1e-9 * softmax(scores, axis=1)
        return positive / positive.sum(axis=1, keepdims=True)

    def spellings(self, names: Iterable[str], exact: bool = False) -> dict[str, str]:
        """Its own name for each of these that is one of its classes."""
        own = {composed(name): name for name in self.classes}
        matched = matched_names(names, own, exact)
        return {name: own[match] for name, match in matched.items() if match in own}


def network_scores(network: torch.nn.Module, normalize: str, device: torch.device) -> Scores:
    placed(network, device).eval()

    def scores(pixels: np.ndarray) -> np.ndarray:
        images = Images(pixels, np.zeros(len(pixels), np.int64), normalize, device)
        return predict(network, images, "fp32").cpu().numpy()

    return scores
