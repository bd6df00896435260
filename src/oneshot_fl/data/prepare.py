"""Any dataset as the uint8 arrays that every job memory-maps."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from hashlib import sha1
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.catalog import check_class_count
from oneshot_fl.data.decode import UnreadableImagesError
from oneshot_fl.data.depth import check_depth, depth_of_files
from oneshot_fl.data.detect import is_vectors, open_dataset
from oneshot_fl.data.messages import Progress, note, some_of
from oneshot_fl.data.readers import cifar, digits, folders, idx, manifest, npz, svhn, tiny_imagenet
from oneshot_fl.data.source import Depth, Source, Split
from oneshot_fl.data.subset import Rows, divide
from oneshot_fl.data.units import first_equal
from oneshot_fl.errors import UserError

_READERS = {
    "folders": folders.read,
    "idx": idx.read,
    "cifar": cifar.read,
    "svhn": svhn.read,
    "manifest": manifest.read,
    "npz": npz.read,
    "tiny_imagenet": tiny_imagenet.read,
}
_COMPARED_SIZE = 64
_MOST_FILES_NAMED = 1000
_MOST_FILES_CHECKED = 2000  # for their depth; planning checks them all


def prepare(
    name: str,
    *,
    path: Path | None,
    format: str | None,
    train_size: int | None,
    test_size: int | None,
    image_size: int,
    reading: ReadOptions | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read a dataset, or a stratified subset of it, as square RGB images and int64 labels."""
    with open_source(name, path, format, reading) as (source, detected):
        copies = None if is_kept_as_given(name, detected, source) else find_copies(source)
        sizes = {"train": train_size, "test": test_size}
        splits, arrays, info = divided(name, source, copies, sizes)
        unreadable = []
        for part, split in splits.items():
            try:
                arrays[f"{part}_images"] = split.load(np.arange(len(split.labels)), image_size)
            except UnreadableImagesError as error:
                unreadable += error.failures

    problems = [f"It has no {part} images." for part, n in info["available"].items() if not n]
    if source.test is None and name in BUILT_IN:
        problems.append(f"Results on {name} need its own test images. Add them, or rename it.")
    if source.test is None and len(source.classes) == 1:
        problems.append(
            f"It has one class, {source.classes[0]}. Give the folder that holds the class folders."
        )
    refuse_problems(
        f"The dataset {name} at {path}", problems + source.problems_for_a_study(), unreadable
    )
    if info["notes"]:
        note(" ".join(info["notes"]))
    if reading and reading.pixel_range:
        info["pixel_range_given"] = reading.pixel_range
    return arrays, info | {"format": detected}


def is_kept_as_given(name: str, format: str, source: Source) -> bool:
    """Whether no copies are sought: in a benchmark, under any name, or in what will be refused."""
    sizes = len(source.train.labels), source.test and len(source.test.labels)
    is_mnist = format == "idx" and sizes == (BUILT_IN["mnist"].train, BUILT_IN["mnist"].test)
    is_benchmark = name in BUILT_IN or is_mnist or format in ("cifar", "svhn", "tiny_imagenet")
    return is_benchmark or bool(source.problems_for_a_study())


def find_copies(source: Source) -> np.ndarray:
    """The same number for images with the same pixels, the training images first.

    Files are compared at one size, so that every `image_size` has the same split.
    """
    splits = [split for split in (source.train, source.test) if split]
    digests: list[bytes | None] = []
    with Progress("Looking for copies", sum(len(split.labels) for split in splits)) as progress:
        for split in splits:
            files = {file: i for i, file in enumerate(split.stored) if isinstance(file, str)}
            found = {}
            for file in source.tree.in_reading_order(files) if source.tree else ():
                with suppress(UnreadableImagesError):  # it is named later, if it is used
                    pixels = split.load(np.array([files[file]]), _COMPARED_SIZE)
                    found[file] = sha1(pixels.tobytes()).digest()
                progress.advance()
            digests += (
                found.get(one) if files else sha1(one.tobytes()).digest() for one in split.stored
            )
    return first_equal(digests)


def divided(
    name: str, source: Source, copies: np.ndarray | None, sizes: Mapping[str, int | None]
) -> tuple[dict[str, Split], dict[str, np.ndarray], dict[str, Any]]:
    """The images of each part, with the arrays and the header that `divide` gives."""
    splits, first_test = [s for s in (source.train, source.test) if s], len(source.train.labels)
    labels = np.concatenate([split.labels for split in splits]).astype(np.int64)
    groups = [group for split in splits for group in split.groups or [""] * len(split.labels)]
    indices = np.arange(len(labels))
    rows = Rows(
        source.classes,
        labels,
        indices[:first_test],
        indices[first_test:] if source.test else None,
        indices if copies is None else copies,
        np.array(source.clients, object) if source.clients else None,
        np.array(groups, object),
        "image",
    )
    chosen, arrays, info = divide(name, rows, sizes)
    tested = chosen["test"] - (first_test if source.test else 0)
    parts = {"train": source.train.part(chosen["train"]), "test": splits[-1].part(tested)}
    return parts, arrays, info | {"notes": source.notes + info["notes"]}


def refuse_problems(what: str, problems: list[str], unreadable: list[str]) -> None:
    if unreadable:
        listed = some_of(sorted(unreadable), _MOST_FILES_NAMED, "\n    ")
        problems = [*problems, f"Unreadable images, to replace or remove:\n    {listed}"]
    if problems:
        raise UserError("\n  ".join([f"{what} cannot be used:", *problems]))


@contextmanager
def open_source(
    name: str, path: Path | None, format: str | None, reading: ReadOptions | None = None
) -> Iterator[tuple[Source, str]]:
    if path is None:
        if name != "digits":
            raise UserError(f"The dataset {name} is not embedded. Set datasets.{name}.path.")
        yield digits.read(), "embedded"
        return
    with open_dataset(name, path, format, reading) as (tree, layout):
        if is_vectors(path, layout.format, layout.reading):
            raise UserError(
                f"{path} holds vectors, and this needs images. A study can train on it: list it "
                "under `datasets`."
            )
        source = _READERS[layout.format](tree, layout)
        check_class_count(name, source.classes, path)
        depth = npz.depth(path) if layout.format == "npz" else Depth()
        if layout.format in ("folders", "manifest"):
            files = [*source.train.stored, *(source.test.stored if source.test else ())]
            depth = depth_of_files(tree, files[:: len(files) // _MOST_FILES_CHECKED + 1])
        notes = check_depth(name, path, depth, layout.reading.pixel_range)
        yield replace(source, notes=source.notes + notes, tree=tree, depth=depth), layout.format
