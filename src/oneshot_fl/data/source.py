"""What a reader returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oneshot_fl.data.messages import some_of
from oneshot_fl.data.trees import Tree


@dataclass(frozen=True)
class Depth:
    """Of the images with more than 8 bits. The range is that of a sample."""

    lowest: float | None = None
    highest: float | None = None
    is_integer: bool = True
    inverted: bool = False
    """Whether one is a TIFF in which white is zero."""


@dataclass(frozen=True)
class Split:
    """Labels are known at once; images are loaded later, so a subset decodes only what it keeps."""

    labels: np.ndarray
    # (ascending indices, image size) -> uint8 images, N × size × size × 3
    load: Callable[[np.ndarray, int], np.ndarray]
    # Each image as it is stored: the name of its file, or its pixels.
    stored: Sequence[Any] | np.ndarray = ()
    # The `group`, or else the client, of each image, where the data says.
    groups: Sequence[str] = ()

    def part(self, chosen: np.ndarray) -> "Split":
        return Split(
            self.labels[chosen],
            lambda indices, size: self.load(chosen[indices], size),
            [self.stored[index] for index in chosen],
            [self.groups[index] for index in chosen] if self.groups else (),
        )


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
    # What holds its files, and the range of those with more than 8 bits.
    tree: Tree | None = None
    depth: Depth = field(default_factory=Depth)
    # Whether the brightest of all its images decides between 0 to 1 and 0 to 255.
    is_range_guessed: bool = False
    # Classes of test images alone. Their labels follow those of `classes`.
    unseen: Sequence[str] = ()

    def problems_for_a_study(self) -> list[str]:
        """A study also needs to train on every class that it tests."""
        return self.problems + [
            f"Test classes that are not among the training classes: {some_of(list(self.unseen))}. "
            "Check their spelling, or add training images."
        ] * bool(self.unseen)
