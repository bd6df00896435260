"""Arrays in one .npz file: MedMNIST's layout, Keras's, or just `images` and `labels`."""

import math
import re
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from oneshot_fl.config.reading import PixelRange, ReadOptions
from oneshot_fl.data.damage import as_damage
from oneshot_fl.data.decode import array_split
from oneshot_fl.data.depth import depth_of_values
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import merge_notes, merged_names
from oneshot_fl.data.parts import composed, role_of, tested_part
from oneshot_fl.data.pixels import fits_8_bits, scaled
from oneshot_fl.data.samples import Samples, check_width
from oneshot_fl.data.source import Depth, Source
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError

MAX_BYTES = 64 * 10**9
_SAMPLE_BYTES = 2**26
_WITH_OWN_RANGE = ("bool", "uint8", "uint16")
_CONTENTS = {"images": "images", "x": "images", "labels": "labels", "y": "labels"}
_CONTENTS |= {"clients": "clients", "groups": "groups"}
_KINDS = {"labels": "classes", "clients": "clients", "groups": "groups"}
_ALL = ("images", *_KINDS)
_MOST_OVERSHOOT = 1.25  # resizing leaves pixels of 0 to 1 a little above 1
_NEARLY_BLACK = 16
_VECTOR_NAMES = dict.fromkeys(["features", "embeddings", "vectors"], "images")


@dataclass(frozen=True)
class _Part:
    """The labelled samples of one part. The names are arrays of strings."""

    samples: np.ndarray | None
    labels: np.ndarray
    clients: np.ndarray | None
    groups: np.ndarray
    """Each one's group, or else its client, or else no name."""


@dataclass(frozen=True)
class _Content:
    parts: list[_Part]
    """That for training, and any that is tested on."""
    classes: list[str]
    """Those of the training samples come first."""
    notes: list[str]
    changes: list[str]
    """Notes on the names that were joined, and the samples that were left out."""


def read(tree: Tree, layout: Layout) -> Source:
    path, limits = tree.path / layout.files[0], layout.reading.pixel_range
    content = _content(path, layout.reading, "images", needs_training=False)
    stored, train = [np.asarray(part.samples) for part in content.parts], content.parts[0]
    pixels, clipped = _pixels(path, [_channels_last(path, images) for images in stored], limits)
    splits = [
        replace(array_split(images, part.labels), groups=part.groups.tolist() * any(part.groups))
        for images, part in zip(pixels, content.parts, strict=True)
    ]
    trained = len(np.unique(train.labels))
    return Source(
        content.classes[:trained],
        splits[0],
        splits[1] if splits[1:] else None,
        notes=content.notes + content.changes + clipped,
        clients=None if train.clients is None else train.clients.tolist(),
        is_range_guessed=not (limits or stored[0].dtype.name in _WITH_OWN_RANGE),
        unseen=content.classes[trained:],
    )


@contextmanager
def _opened(path: Path) -> Iterator[tuple[zipfile.ZipFile, dict[str, str]]]:
    """The archive, and the member that holds each array."""
    with as_damage(path), zipfile.ZipFile(path) as archive:
        yield archive, {name.removesuffix(".npy"): name for name in archive.namelist()}


def holds_vectors(path: Path) -> bool:
    """From the headers alone. If they are damaged, whoever reads the file says so."""
    with suppress(UserError), _opened(path) as (archive, members):
        return _is_flat(_header(archive, members[_first_images(members)])[0])
    return False


def _is_flat(shape: tuple[int, ...]) -> bool:
    """Pooled features keep axes of length one, as in (samples, 1, 1, width)."""
    return len(shape) > 1 and math.prod(shape[1:]) == max(shape[1:])


def _flattened(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), max(values.shape[1:])) if _is_flat(values.shape) else values


def read_vectors(path: Path, reading: ReadOptions) -> Samples:
    content = _content(path, reading, "vectors")
    vectors = [_flattened(np.asarray(part.samples)) for part in content.parts]
    trained, width = vectors[0].shape
    check_width(path, width)
    for values in vectors:
        _check_vectors(path, values, width)
    kind = np.result_type(np.float32, *vectors)
    by_column = np.concatenate([values.T for values in vectors], axis=1, dtype=kind)
    labels = np.concatenate([part.labels for part in content.parts])
    groups = np.concatenate([part.groups for part in content.parts])
    return Samples(
        {str(index): values for index, values in enumerate(np.ascontiguousarray(by_column))},
        content.classes,
        labels,
        np.arange(trained),
        np.arange(trained, len(labels)) if vectors[1:] else None,
        content.parts[0].clients,
        groups if any(groups) else None,
        content.notes + content.changes,
        width,
    )


def vectors_to_label(path: Path, width: int) -> tuple[np.ndarray, list[str] | None]:
    """Those for testing if it has parts, and their labels if it has any."""
    parts = _load(path, required=("images",), needs_training=False)[0]
    part = parts[tested_part(parts)[0] or "train"]
    _check_vectors(path, vectors := _flattened(part["images"]), width)
    labels = _names(_one_each(path, part, "labels")).tolist() if "labels" in part else None
    return vectors.astype(np.float64), labels


def _content(
    path: Path,
    reading: ReadOptions,
    things: str,
    wanted: Collection[str] = _ALL,
    needs_training: bool = True,
) -> _Content:
    stored, unused = _load(path, wanted, needs_training=needs_training)
    tested, notes = tested_part(stored, things)
    notes += [f"Its arrays {some_of(unused)} are not used."] * bool(unused)
    if tested:  # a file of test images alone can still be scored
        stored.setdefault("train", {key: values[:0] for key, values in stored[tested].items()})
    used, exact = [stored[role] for role in ("train", tested) if role], bool(reading.exact_labels)
    named = [{key: _one_each(path, part, key) for key in part if key != "images"} for part in used]
    # In the order of the stored values, so that 10 comes after 9.
    in_order = [name for part in named for name in _names(np.unique(part["labels"]))]
    named, changes = [{key: _names(own) for key, own in part.items()} for part in named], []
    for key, kind in _KINDS.items():
        having = [part for part in named if key in part]
        merged = merged_names((name for part in having for name in part[key]), exact)
        changes += merge_notes(kind, merged)
        for part in having:
            part[key] = np.array([merged[name] for name in part[key]], object)

    found = {name for part in named for name in part["labels"]}
    found -= no_label(found, exact)
    trained = set(named[0]["labels"])
    classes = sorted(
        dict.fromkeys(filter(found.__contains__, in_order)), key=lambda c: c not in trained
    )
    numbers, parts, lacking = {name: number for number, name in enumerate(classes)}, [], 0
    for part, names in zip(used, named, strict=True):
        labels = np.array([numbers.get(name, -1) for name in names["labels"]], np.int64)
        lacking += int((labels < 0).sum())
        kept = labels >= 0 if (labels < 0).any() else slice(None)  # which copies nothing
        own = {key: values[kept] for key, values in (part | names).items()}
        groups = own.get("groups", own.get("clients", np.full(len(own["labels"]), "", object)))
        parts.append(_Part(own.get("images"), labels[kept], own.get("clients"), groups))
    if parts[0].clients is not None and not all(parts[0].clients):
        raise UserError(f"{path} has empty clients. Fill them in, or remove those {things}.")
    changes += [
        f"{lacking:,} of its {things} have no label (-1, or an empty one), and are left out. "
        "If -1 is a class, set `exact_labels`."
    ] * bool(lacking)
    return _Content(parts, classes, notes, changes)


def no_label(names: Collection[str], exact: bool) -> set[str]:
    """The labels that stand for none. -1 is a class beside 1 alone, or beside other negatives."""
    others = set(names) - {"", "-1"}
    is_class = exact or others == {"1"} or any(re.fullmatch(r"-[\d.]+", name) for name in others)
    return {""} if is_class else {"", "-1"}


def _check_vectors(path: Path, values: np.ndarray, width: int) -> None:
    if values.shape[1:] != (width,) or values.dtype.kind not in "biuf" or not values.size:
        raise UserError(
            f"{path} has vectors of shape {values.shape} and type {values.dtype}. Give rows of "
            f"{width} numbers, as in the training set. For categories, use a CSV file."
        )
    if len(infinite := np.argwhere(np.isinf(values))):
        raise UserError(
            f"{path} has an infinite value at {infinite[0].tolist()}. Correct it, or write NaN "
            "for a value that is missing."
        )


def describe(path: Path, reading: ReadOptions) -> tuple[int, list[str]]:
    """The number of clients, and what is not read as it is stored. It reads no image."""
    content = _content(path, reading, "images", tuple(_KINDS))
    clients = content.parts[0].clients
    return 0 if clients is None else len(set(clients)), content.changes


def image_side(path: Path) -> int | None:
    """That of its images if all are one square, from the headers alone."""
    with _opened(path) as (archive, members):
        images = [name for key, name in members.items() if "images" in (_meaning(key) or ())]
        shapes = [_header(archive, name)[0] for name in images]
    sides = {side for shape in shapes for side in shape[1:] if side > 4}
    return sides.pop() if len(sides) == 1 else None


def depth(path: Path) -> Depth:
    """That of its first images, if they have 16 bits."""
    with _opened(path) as (archive, members):
        if key := _first_images(members):
            with archive.open(members[key]) as stream:
                dtype = _read_header(stream)[1]
                if dtype.kind == "u" and dtype.itemsize == 2:
                    return depth_of_values(np.frombuffer(stream.read(_SAMPLE_BYTES), dtype))
    return Depth()


def _first_images(keys: Collection[str]) -> str:
    """The name of the training images, or else of those that are tested on."""
    named = {role: key for key, (role, content) in _meanings(keys).items() if content == "images"}
    return named.get("train") or named.get(tested_part(named)[0] or "", "")


def _meanings(keys: Collection[str]) -> dict[str, tuple[str, str]]:
    """Beside images, an array of features is not used."""
    found = {key: meaning for key in keys if (meaning := _meaning(key))}
    if ("train", "images") in found.values():
        return found
    return {key: meaning for key in keys if (meaning := _meaning(key, _CONTENTS | _VECTOR_NAMES))}


def _meaning(key: str, names: dict[str, str] = _CONTENTS) -> tuple[str, str] | None:
    """(role, content) for `train_images`, `x_train` or `images`."""
    words = key.casefold().split("_")
    roles = [role for word in words if (role := role_of(word))] or ["train"]
    contents = [names.get(word) for word in words if not role_of(word)]
    return (roles[0], contents[0]) if len(contents) == 1 and contents[0] else None


def _load(
    path: Path,
    wanted: Collection[str] = _ALL,
    required: Collection[str] = ("images", "labels"),
    needs_training: bool = True,
) -> tuple[dict[str, dict[str, np.ndarray]], list[str]]:
    """The arrays by role and content, and the names of the others."""
    parts: dict[str, dict[str, np.ndarray]] = {}
    with _opened(path) as (archive, members):
        meanings = _meanings(members)
        if len(set(meanings.values())) < len(meanings):
            raise UserError(f"{path} has two names for one array: {some_of([*meanings])}.")
        _check_headers(path, archive, [members[key] for key in meanings])
        for key, (role, content) in meanings.items():
            part = parts.setdefault(role, {})
            if content in wanted:
                with archive.open(members[key]) as stream:
                    part[content] = npy.read_array(stream, allow_pickle=False)
    roles = {"train", *parts} if needs_training or not parts else parts
    needed = {(role, content) for role in roles for content in required}
    if needed - set(meanings.values()):
        raise UserError(
            f"{path} holds {some_of([*members]) or 'nothing'}. It needs `images` and `labels`, or "
            "`train_images`, `train_labels`, `test_images` and `test_labels`. For vectors, write "
            "`features` in place of `images`."
        )
    return parts, [key for key in members if key not in meanings]


def _header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as stream:
        return _read_header(stream)


def _read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    first = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, dtype


def _check_headers(path: Path, archive: zipfile.ZipFile, members: list[str]) -> None:
    total = 0
    for member in members:
        shape, dtype = _header(archive, member)
        if dtype.hasobject:
            raise UserError(
                f"{member} in {path} holds Python objects, and loading those could run code. "
                "Save text with `.astype(str)`, and images as one array of one size."
            )
        total += math.prod(shape) * dtype.itemsize
    if total > MAX_BYTES:
        raise UserError(
            f"{path} unpacks to {total / 1e9:,.0f} GB, and the limit is {MAX_BYTES // 10**9} GB. "
            "Save the images as files, which are read one at a time."
        )


def _one_each(path: Path, part: dict[str, np.ndarray], key: str) -> np.ndarray:
    """A part's labels, clients or groups, which may be a column or one-hot rows."""
    values, shape = part[key], part.get("images", part["labels"]).shape
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != shape[:1] or not values.ndim:
        raise UserError(
            f"{path} has {shape[0] if shape else 0:,} samples, and {key} of shape {values.shape}. "
            "Give each sample exactly one."
        )
    return values


def _names(values: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([_name(value) for value in distinct], object)[places]


def _name(value: np.generic) -> str:
    item = value.item()
    if isinstance(item, float):
        return "" if math.isnan(item) else str(item).removesuffix(".0")
    return composed(item.decode(errors="replace") if isinstance(item, bytes) else str(item)).strip()


def _channels_last(path: Path, images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[3] > 4 and images.shape[1] <= 4:
        images = np.moveaxis(images, 1, 3)
    if images.ndim == 4 and images.shape[3] == 1:
        images = images[..., 0]
    if not (images.ndim == 3 or images.shape[3:] in ((3,), (4,))) or 0 in images.shape[1:]:
        raise UserError(
            f"{path} has images of shape {images.shape}. Use (N, H, W), or add 1, 3 or 4 channels. "
            "Volumes have to be cut into slices."
        )
    return images


def _pixels(
    path: Path, parts: list[np.ndarray], limits: PixelRange
) -> tuple[list[np.ndarray], list[str]]:
    """Each part as uint8, and a note if values are clipped."""
    pixels, whites, notes = [], set(), []
    for images in parts:
        if not images.size or (images.dtype == np.uint8 and not fits_8_bits(limits)):
            pixels.append(images)
        elif images.dtype.kind not in "biuf" or not np.isfinite(images).all():
            raise UserError(
                f"{path} has pixels of type {images.dtype} that are not all finite numbers. "
                "Save them as uint8, between 0 and 255."
            )
        elif limits:
            pixels.append(np.stack([scaled(image, limits) for image in images]))
        elif images.dtype.kind == "u" and images.dtype.itemsize == 2:
            pixels.append(np.rint(images / np.float32(257)).astype(np.uint8))
        else:
            whites.add(white := _white(path, images))
            if (top := images.max()) > white:
                notes.append(
                    f"Its pixels are taken as 0 to 1, and those up to {top:g} are clipped."
                )
                images = images.clip(0, 1)
            pixels.append(np.rint(images * np.float32(255 // white)).astype(np.uint8))
    if len(whites) > 1:
        raise UserError(
            f"{path} has pixels from 0 to 1 in one part, and up to 255 in the other. Save both "
            "alike or, if they are, give `pixel_range: [0, 255]`."
        )
    return pixels, notes[:1]


def _white(path: Path, images: np.ndarray) -> int:
    """1 or 255, for images whose type does not say. Where neither fits, it asks."""
    low, top = float(images.min()), float(images.max())
    found = f"{path} has pixels of type {images.dtype} from {low:g} to {top:g}"
    if low < 0 or top > 255:
        raise UserError(
            f"{found}, which are not between 0 and 255. Save them as uint8, without normalising "
            "them, or give their range as `pixel_range`, outside which they are clipped."
        )
    if top <= _MOST_OVERSHOOT:
        return 1
    usual = float(np.median(images.max(axis=tuple(range(1, images.ndim)))))
    if usual <= _NEARLY_BLACK and any((image % 1).any() for image in images):
        raise UserError(
            f"{found}, and half of its images stay below {usual:.3g}, so as 0 to 255 they would be "
            f"nearly black. Give their range, as in `pixel_range: [0, {round(usual) or 1}]`. "
            "Values outside it are clipped."
        )
    return 255
