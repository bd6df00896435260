"""A dataset's summary and sheet from its files, in seconds. Of a large one it decodes a sample."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from oneshot_fl.data.decode import UnreadableImagesError
from oneshot_fl.data.messages import track
from oneshot_fl.data.prepare import divided, find_copies, is_kept_as_given, refuse_problems
from oneshot_fl.data.source import Source
from oneshot_fl.data.summary import SHEET_CLASSES, SHEET_COLUMNS, evenly, sheet_of, summarize_arrays
from oneshot_fl.data.units import first_equal

_SIZE = 64
_FEWEST_DECODED, _MOST_DECODED, _MOST_BYTES = 60, 3000, 50 * 10**6
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class Preview:
    summary: dict[str, Any]
    sheet: Image.Image
    decoded: int
    """How many of the images the pixel range comes from."""


def preview(name: str, what: str, source: Source, format: str) -> Preview:
    if source.test is None and len(source.classes) < 2:  # one class is enough for a site
        source = replace(source, test=source.train.part(np.arange(0)))
    total = len(source.train.labels) + (len(source.test.labels) if source.test else 0)
    share, copies = min(1, _affordable(source) / max(total, 1)), None
    if not is_kept_as_given(name, format, source):
        copies = find_copies(source) if share == 1 else _stored_copies(source)
    splits, arrays, info = divided(name, source, copies, {})
    sample, unreadable = {}, []
    for part, split in splits.items():
        chosen = _sample(split.labels, share, SHEET_COLUMNS[part])
        sample[f"{part}_labels"] = split.labels[chosen]
        try:
            sample[f"{part}_images"] = split.load(chosen, _SIZE)
        except UnreadableImagesError as error:
            unreadable += error.failures
    empty = ["It has no training images."] * (not len(source.train.labels))
    refuse_problems(what, empty + source.problems_for_a_study(), unreadable)

    decoded = sum(len(sample[f"{part}_labels"]) for part in splits)
    summary = summarize_arrays(sample | arrays, info)
    return Preview(summary, sheet_of(sample, source.classes), decoded)


def _affordable(source: Source) -> int:
    some = [source.train.stored[i] for i in evenly(np.arange(len(source.train.labels)), 8)]
    tree = source.tree
    sizes = [len(tree.read(one)) if tree and isinstance(one, str) else one.size for one in some]
    return min(max(_MOST_BYTES // max([1, *sizes]), _FEWEST_DECODED), _MOST_DECODED)


def _sample(labels: np.ndarray, share: float, columns: int) -> np.ndarray:
    """Spread over all the images, with a few of each class on the sheet."""
    spread = evenly(np.arange(len(labels)), round(share * len(labels)))
    rows = [np.flatnonzero(labels == label) for label in range(SHEET_CLASSES)]
    return np.unique(np.concatenate([spread, *(evenly(row, columns // 4) for row in rows)]))


def _stored_copies(source: Source) -> np.ndarray:
    """As `find_copies`, but of files only those with the same bytes. Few are read whole."""
    tree, files = source.tree, [*source.train.stored, *(source.test.stored if source.test else ())]
    if not (tree and isinstance(files[0], str)):
        return find_copies(source)

    def equal(among: list[str], read: Callable[[str], bytes]) -> np.ndarray:
        digests = {}
        for file in track(tree.in_reading_order(among), "Looking for copies"):
            digests[file] = hashlib.sha1(read(file)).digest()
        return first_equal(map(digests.get, files))

    heads = equal(files, lambda file: tree.head(file, _HEAD_BYTES))
    return equal([files[i] for i in np.flatnonzero(np.bincount(heads)[heads] > 1)], tree.read)
