"""What a prepared dataset holds, and what looks wrong with it. It changes no result."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oneshot_fl.data.encoding import Categorical, Encoding
from oneshot_fl.data.messages import some_of
from oneshot_fl.store.results import Arrays, Result

_PARTS = ("train", "test")
_DARKEST_WHITE = 64  # what 14-bit values become when they are scaled as 16-bit ones
_NEARLY_BLACK = 16  # and 12-bit ones
SHEET_CLASSES, SHEET_COLUMNS = 20, {"train": 8, "test": 4}
_TILE, _GAP, _MARGIN, _HEADING = 64, 4, 170, 22


def summarize(dataset: Result) -> dict[str, Any]:
    """A result of `prepare_dataset` as plain data.

    `counts` has the images of `train` and `test`, and `class_counts` a list for each, in the order
    of `classes`. `client_counts` has such a list for each of `clients`, which may be empty.
    """
    return summarize_arrays(dataset.under(""), dataset.info)


def summarize_arrays(arrays: Arrays, info: Mapping[str, Any]) -> dict[str, Any]:
    classes, clients = list(info["classes"]), list(info.get("clients", []))
    labels = {part: arrays[f"{part}_labels"] for part in _PARTS}
    by_client = np.zeros((len(clients), len(classes)), np.int64)
    if clients:
        np.add.at(by_client, (arrays["train_clients"], labels["train"]), 1)
    own, warnings = {"noun": "text"}, list[str]()
    if "encoding" in info:
        own = _of_vectors(info)
    elif info.get("format") != "text":
        own, warnings = _of_images([arrays[f"{part}_images"] for part in _PARTS])
    return own | {
        "classes": classes,
        "clients": clients,
        "counts": {part: len(values) for part, values in labels.items()},
        "class_counts": {
            part: np.bincount(values, minlength=len(classes)).tolist()
            for part, values in labels.items()
        },
        "client_counts": by_client.tolist(),
        "notes": list(info.get("notes", [])),
        "warnings": [*info.get("warnings", []), *warnings],
    }


def _of_images(images: list[np.ndarray]) -> tuple[dict[str, Any], list[str]]:
    darkest = min(int(part.min(initial=255)) for part in images)
    brightest = max(int(part.max(initial=0)) for part in images)
    facts = {"image_size": images[0].shape[1], "pixel_range": [darkest, brightest]}
    return facts, _copy_warnings(*images) + dark_warnings(images)


def _of_vectors(info: Mapping[str, Any]) -> dict[str, Any]:
    """`columns` has each one's name, what it holds, and how many training rows lack it."""
    encoding, columns = Encoding.from_info(info["encoding"]), []
    for column in encoding.columns:
        if isinstance(column, Categorical):
            names = [name for name in column.categories if name]
            holds = f"categories: {some_of([f'{name:.20}' for name in names], 4)}"
        else:
            holds = f"numbers: mean {column.mean:.4g}, "
            holds += f"deviation {column.deviation:.4g}" if column.deviation else "not scaled"
        columns.append([column.name, holds, info["missing"][column.name]])
    return {"noun": "sample", "features": encoding.width, "columns": columns}


def _copy_warnings(train: np.ndarray, test: np.ndarray) -> list[str]:
    """A benchmark keeps its copies, and images can become equal when they are made small."""
    known = {hashlib.sha1(image.tobytes()).digest() for image in train}
    copies = sum(hashlib.sha1(image.tobytes()).digest() in known for image in test)
    return [
        f"At {test.shape[1]} px, {copies:,} of {len(test):,} test images have the pixels of a "
        "training image. A built-in dataset is used as it was published; for another, raise "
        "`image_size`."
    ] * bool(copies)


def dark_warnings(parts: Sequence[np.ndarray]) -> list[str]:
    """For images that use so little of the range that their depth was probably misread."""
    brightest = np.concatenate([part.max(axis=(1, 2, 3)) for part in parts])
    darkest, top = min(int(part.min(initial=255)) for part in parts), int(brightest.max(initial=0))
    advice = "If their files use only part of their depth, give that part as `pixel_range`."
    if darkest == top:
        return [f"Every pixel has the value {top}, so there is nothing to learn."]
    if darkest < top <= _DARKEST_WHITE:
        return [
            f"The pixels use only {darkest} to {top} of 0 to 255, so are nearly black. {advice}"
        ]
    if (dark := int((brightest <= _NEARLY_BLACK).sum())) > len(brightest) / 100:
        return [f"{dark:,} of {len(brightest):,} images are nearly black. {advice}"]
    return []


def sample_sheet(dataset: Result) -> Image.Image:
    """A row of training and test images for each of the first 20 classes, as models see them."""
    return sheet_of(dataset.under(""), dataset.info["classes"])


def sheet_of(arrays: Arrays, classes: list[str]) -> Image.Image:
    step, shown = _TILE + _GAP, classes[:SHEET_CLASSES]
    lefts = {"train": _MARGIN, "test": _MARGIN + SHEET_COLUMNS["train"] * step + 4 * _GAP}
    size = lefts["test"] + SHEET_COLUMNS["test"] * step, _HEADING + len(shown) * step
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), _font()
    if len(shown) < len(classes):
        draw.text((_GAP, 2), f"{len(shown)} of {len(classes):,} classes", "grey", font)
    for row, name in enumerate(shown):
        text = " ".join(name.split())[:60]
        while draw.textlength(text, font) > _MARGIN - 3 * _GAP:
            text = text[:-2] + "…"
        draw.text((_GAP, _HEADING + row * step + _TILE // 2), text, "black", font, "lm")
    for part, left in lefts.items():
        labels = arrays[f"{part}_labels"]
        if len(labels):
            draw.text((left, 2), part, "black", font)
        for row in range(len(shown)):
            members = evenly(np.flatnonzero(labels == row), SHEET_COLUMNS[part])
            for column, index in enumerate(members):
                tile = Image.fromarray(arrays[f"{part}_images"][index])
                small = tile.width <= _TILE
                how = Image.Resampling.NEAREST if small else Image.Resampling.BICUBIC
                place = left + column * step, _HEADING + row * step
                sheet.paste(tile.resize((_TILE, _TILE), how), place)
    return sheet


def evenly(indices: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of them, from first to last, so that every client and folder shows."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).astype(np.int64)]


def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has only Latin letters."""
    from matplotlib import get_data_path

    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", 14)
