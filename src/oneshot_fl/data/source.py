"""What a reader returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Split:
    """Labels are known at once; images are loaded later, so a subset decodes only what it keeps."""

    labels: np.ndarray
    # (ascending indices, image size) -> uint8 images, N × size × size × 3
    load: Callable[[np.ndarray, int], np.ndarray]

    def part(self, chosen: np.ndarray) -> "Split":
        return Split(self.labels[chosen], lambda indices, size: self.load(chosen[indices], size))


@dataclass(frozen=True)
class Source:
    classes: list[str]
    train: Split
    test: Split | None
    # Collected, not raised, so that one message also covers the images that fail to decode.
    problems: list[str] = field(default_factory=list)
    # What a reader of the results must know, such as images that were not used.
    notes: list[str] = field(default_factory=list)
    # The client of each training image, where the data says.
    clients: list[str] | None = None
