"""Any dataset as the uint8 arrays that every job memory-maps."""

from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.data.decode import UnreadableImagesError
from oneshot_fl.data.detect import detect_format
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.readers import digits, folders
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.subset import stratified_subset
from oneshot_fl.data.trees import Folder
from oneshot_fl.errors import UserError

Arrays = dict[str, np.ndarray]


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
    if path is None:
        source, format = digits.read(), "embedded"
    else:
        format = detect_format(name, path, format)
        source = folders.read(Folder(path), "")
    arrays = _load(name, source, {"train": train_size, "test": test_size}, image_size)
    available = {"train": len(source.train.labels), "test": len(source.test.labels)}
    return arrays, {"classes": source.classes, "format": format, "available": available}


def _load(name: str, source: Source, sizes: dict[str, int | None], image_size: int) -> Arrays:
    splits = {"train": source.train, "test": source.test}
    chosen = {part: _choose(name, part, split, sizes[part]) for part, split in splits.items()}
    arrays, unreadable = {}, []
    for part, split in splits.items():
        arrays[f"{part}_labels"] = split.labels[chosen[part]]
        try:
            arrays[f"{part}_images"] = split.load(chosen[part], image_size)
        except UnreadableImagesError as error:
            unreadable += error.failures
    problems = list(source.problems)
    if unreadable:
        problems.append("Unreadable images:\n    " + some_of(unreadable, 20, "\n    "))
    if problems:
        raise UserError("\n  ".join([f"The dataset {name} cannot be used:", *problems]))
    return arrays


def _choose(name: str, part: str, split: Split, size: int | None) -> np.ndarray:
    available = len(split.labels)
    if size is None:
        return np.arange(available)
    if size > available:
        raise UserError(f"{part}_size is {size}, but {name} has only {available} {part} images.")
    return stratified_subset(split.labels, size, keep_every_class=part == "train")
