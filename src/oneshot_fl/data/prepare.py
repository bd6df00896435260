"""Any dataset as the uint8 arrays that every job memory-maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.data.catalog import check_class_count
from oneshot_fl.data.decode import UnreadableImagesError
from oneshot_fl.data.detect import open_dataset
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.readers import cifar, digits, folders, idx, svhn, tiny_imagenet
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.subset import stratified_subset
from oneshot_fl.errors import UserError

Arrays = dict[str, np.ndarray]

_READERS = {
    "folders": folders.read,
    "idx": idx.read,
    "cifar": cifar.read,
    "svhn": svhn.read,
    "tiny_imagenet": tiny_imagenet.read,
}
_MOST_FILES_NAMED = 50


def prepare(
    name: str,
    *,
    path: Path | None,
    format: str | None,
    train_size: int | None,
    test_size: int | None,
    image_size: int,
) -> tuple[Arrays, dict[str, Any]]:
    """Read a dataset, or a stratified subset of it, as square RGB images and int64 labels."""
    with _open_source(name, path, format) as (source, detected):
        splits = {"train": source.train, "test": source.test}
        sizes = {"train": train_size, "test": test_size}
        chosen = {part: _choose(name, part, split, sizes[part]) for part, split in splits.items()}

        arrays, unreadable = {}, []
        for part, split in splits.items():
            arrays[f"{part}_labels"] = split.labels[chosen[part]]
            try:
                arrays[f"{part}_images"] = split.load(chosen[part], image_size)
            except UnreadableImagesError as error:
                unreadable += error.failures

    available = {part: len(split.labels) for part, split in splits.items()}
    problems = [f"It has no {part} images." for part, count in available.items() if not count]
    problems += source.problems
    if unreadable:
        listed = some_of(unreadable, _MOST_FILES_NAMED, "\n    ")
        problems.append(f"Unreadable images, to replace or remove:\n    {listed}")
    if problems:
        raise UserError("\n  ".join([f"The dataset {name} at {path} cannot be used:", *problems]))
    return arrays, {"classes": source.classes, "format": detected, "available": available}


@contextmanager
def _open_source(name: str, path: Path | None, format: str | None) -> Iterator[tuple[Source, str]]:
    if path is None:
        if name != "digits":
            raise UserError(f"The dataset {name} is not embedded. Set datasets.{name}.path.")
        yield digits.read(), "embedded"
        return
    with open_dataset(name, path, format) as (tree, layout):
        source = _READERS[layout.format](tree, layout)
        check_class_count(name, source.classes, path)
        yield source, layout.format


def _choose(name: str, part: str, split: Split, size: int | None) -> np.ndarray:
    available = len(split.labels)
    if size is None or not available:  # an empty split is reported with the other problems
        return np.arange(available)
    if size > available:
        raise UserError(
            f"{part}_size is {size}, but {name} has only {available} {part} images. "
            f"Lower {part}_size, or set it to null to use them all."
        )
    keep_every_class = part == "train"
    smallest = len(np.unique(split.labels)) if keep_every_class else 1
    if size < smallest:
        reason = f"each of the {smallest} classes of {name}" if keep_every_class else "the test set"
        raise UserError(
            f"{part}_size is {size}, but {reason} needs an image. Raise it to {smallest} or more."
        )
    return stratified_subset(split.labels, size, keep_every_class=keep_every_class)
