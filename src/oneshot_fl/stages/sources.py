"""Finds a user's dataset or weight file, and digests its content."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from posixpath import basename, join
from typing import Any

import numpy as np

from oneshot_fl.config.code import source_digest
from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.identity import digest
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import weights_file, weights_kind
from oneshot_fl.data.catalog import check_class_count
from oneshot_fl.data.depth import check_depth, depth_of_files
from oneshot_fl.data.detect import is_vectors, open_dataset
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.listing import Listing, list_by_levels
from oneshot_fl.data.parts import composed, tested_part
from oneshot_fl.data.pixels import FULL_RANGE
from oneshot_fl.data.readers import npz, text, vectors
from oneshot_fl.data.readers.folders import merged_classes
from oneshot_fl.data.readers.manifest import read_label_files
from oneshot_fl.data.samples import Samples
from oneshot_fl.data.source import Depth
from oneshot_fl.data.subset import TEST_SHARE
from oneshot_fl.data.trees import Folder, Tree, without_sidecars
from oneshot_fl.errors import UserError
from oneshot_fl.store.files import content_digest, remember

_Described = tuple[dict[str, Any], Depth]
_OF_EACH_ROW = ("labels", "train", "test")


def _source(path: Path, files: list[Path], cache: Path) -> dict[str, Any]:
    names = [str(file.absolute()) for file in files]
    content = content_digest(names, cache)
    return {"path": str(path), "files": names, "cache": str(cache), "digest": content}


def dataset_source(name: str, config: Config, cache: Path) -> dict[str, Any]:
    """Empty for a built-in dataset. Only the dataset's own files count, not their neighbours."""
    if name not in config.datasets:
        return {}
    given = config.datasets[name]
    path, reading = given.path.expanduser(), ReadOptions.of(given)
    settings = reading.model_dump(mode="json", exclude_unset=True)
    if holds_text(name, config):
        if given.format not in (None, "table"):
            raise UserError(f"{name} holds texts, which come as tables. Remove its `format`.")
        return _text_source(name, path, text.options_of(name, settings), cache)
    with open_dataset(name, path, given.format, reading, open_official=False) as (tree, layout):
        if is_vectors(path, given.format, reading):
            return _vectors_source(path, layout, cache) | {"reading": settings}
        describe = {"manifest": _manifest_source, "folders": _folders_source}
        source, depth = describe.get(layout.format, _arrays_source)(path, tree, layout, cache)
    check_depth(name, path, depth, reading.pixel_range)
    if name not in BUILT_IN:  # which stay as published
        source.setdefault("preparation", "searched for copies")
    # Only what changes the arrays renames them, so that the plain reading keeps its results.
    is_usual = reading.pixel_range == FULL_RANGE and depth.highest is not None and depth.is_integer
    changes = source.pop("changes", {}) | {
        "pixel_range": not is_usual and reading.pixel_range,
        "white is zero": depth.inverted,
    }
    if changes := {key: value for key, value in changes.items() if value}:
        source["identity"] = digest([source.get("identity", source["digest"]), changes], 64)
    return source | {"format": layout.format} | ({"reading": settings} if settings else {})


def holds_text(name: str, config: Config) -> bool:
    is_built_in = name in BUILT_IN and BUILT_IN[name].text_columns
    return bool(is_built_in or (name in config.datasets and config.datasets[name].text))


def holds_vectors(name: str, config: Config) -> bool:
    given = None if holds_text(name, config) else config.datasets.get(name)
    return bool(given and is_vectors(given.path.expanduser(), given.format, given))


def _vectors_source(path: Path, layout: Layout, cache: Path) -> dict[str, Any]:
    source, reading = _source(path, [path], cache), layout.reading

    def facts() -> dict[str, Any]:
        samples = vectors.read_samples(layout.name, path, layout.format, reading)
        arrays, info = vectors.encoded(layout.name, path, samples, reading)
        sizes = {"features": arrays["train_images"].shape[1], "classes": len(samples.classes)}
        own = {"format": layout.format, "vectors": sizes | info["available"]}
        return _of_rows(samples, info) | own

    key = [layout.name, reading.model_dump(exclude_unset=True), vectors.__name__]
    return _remembered(source, key, facts)


def _text_source(name: str, path: Path, reading: ReadOptions, cache: Path) -> dict[str, Any]:
    files, settings = text.files_in(path, reading), reading.model_dump(exclude_unset=True)

    def facts() -> dict[str, Any]:
        samples = text.read(path, reading)
        parts, _, info = text.divided_texts(name, path, samples, {})
        sizes = {"classes": len(samples.classes)} | info["available"]
        own = {"format": "text", "sizes": sizes, "text": text.likely_tokens(parts["train"])}
        return _of_rows(samples, info) | own

    source = _source(path, [*files], cache) | {"reading": settings}
    return _remembered(source, [name, [*files.values()], settings, text.__name__], facts)


def _remembered(
    source: dict[str, Any], key: list[Any], facts: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """The source with its facts, for which every row is read. `key` ends in the reader's module."""
    code = source_digest(__name__, key[-1])
    entry = Path(source["cache"]) / f"{digest([source['digest'], key, code], 64)}.rows"
    with suppress(OSError, ValueError):
        return source | dict(json.loads(entry.read_text()))
    remember(entry, json.dumps(found := facts()))
    return source | found


def _of_rows(samples: Samples, info: dict[str, Any]) -> dict[str, Any]:
    """Named by what the rows say, so that saving the file in another way re-runs nothing."""
    content = {f"column/{i}": _hashed(values) for i, values in enumerate(samples.columns.values())}
    content |= {key: _hashed(getattr(samples, key)) for key in _OF_EACH_ROW}
    content["clients"] = _hashed(
        None if samples.clients is None else samples.clients[samples.train]
    )
    named = [content, [*samples.columns], samples.classes, info.get("encoding")]
    return {
        "identity": digest(named, 64),
        "clients": len(info.get("clients", ())),
        "preparation": digest(_hashed(samples.groups)),
    }


def _hashed(values: np.ndarray | None) -> str:
    if values is None or values.dtype == object:
        return digest(values if values is None else values.tolist(), 64)
    return hashlib.sha256(values.tobytes()).hexdigest()


def _on_disk(tree: Tree, names: Iterable[str]) -> list[Path]:
    return [tree.path / name for name in names] if isinstance(tree, Folder) else [tree.path]


def _depth(tree: Tree, files: Iterable[str], key: object, cache: Path) -> Depth:
    """Remembered by `key`, since it reads the start of every file."""
    entry = cache / f"{digest(key, 64)}.depth"
    with suppress(OSError, ValueError, TypeError):
        return Depth(**json.loads(entry.read_text()))
    depth = depth_of_files(tree, list(files))
    remember(entry, json.dumps(asdict(depth)))
    return depth


def _arrays_source(path: Path, tree: Tree, layout: Layout, cache: Path) -> _Described:
    parts = [join(layout.root, part) for part in ("train", "val")]
    names = [layout.root] if layout.archived else layout.files or parts
    source = _source(path, _on_disk(tree, names), cache)
    if layout.format == "npz":
        clients, relabelled = npz.describe(path, layout.reading)
        source |= {"clients": clients, "side": npz.image_side(path)}
        source["changes"] = {"relabelled": bool(relabelled)}
        return source, npz.depth(path)
    if layout.inferred:  # an archive may hold several sets
        source["changes"] = {"files": [basename(file) for file in layout.files]}
    return source, Depth()


def _folders_source(path: Path, tree: Tree, layout: Layout, cache: Path) -> _Described:
    roles = [role for role in ("train", tested_part(layout.parts)[0]) if role]
    folders = [layout.parts[role] for role in roles]
    source, reading = _source(path, _on_disk(tree, folders), cache), layout.reading
    changes = {"parts": layout.inferred, "levels": reading.levels, "splits": reading.splits}
    if reading.levels:
        listing = _usable(layout.name, path, list_by_levels(tree, layout.parts, reading))
        source["clients"], files = _count_clients(listing), _used_files(listing)
        source["sizes"], is_merged = _listed_sizes(listing), bool(listing.notes)
    else:
        parts = [list(tree.walk(folder)) for folder in folders]
        files, counts = [*chain(*parts)], [len(without_sidecars(part)) for part in parts]
        merged = merged_classes(tree, layout)
        classes = {merged[composed(name)] for name in tree.listing(folders[0])[0]}
        source["sizes"] = _sizes(len(classes), *counts)
        is_merged = any(name != shown for name, shown in merged.items())
    depth = _depth(tree, files, [source["digest"], changes], cache)
    changes["merged"] = is_merged
    return source | {"changes": changes}, depth


def _manifest_source(path: Path, tree: Tree, layout: Layout, cache: Path) -> _Described:
    """Named by what the rows say, so that saving the file in another way re-runs nothing."""
    listing = read_label_files(tree, layout)
    images = [entry.file for entry in _usable(layout.name, path, listing).entries]
    rows = [(entry.label, entry.client, entry.role) for entry in listing.entries]
    content = content_digest(_on_disk(tree, images), cache)
    chosen = [] if isinstance(tree, Folder) else [images]
    identity = digest([content, rows, listing.problems, *chosen], 64)
    source = _source(path, _on_disk(tree, [*layout.files, *images]), cache)
    source |= {"identity": identity, "clients": _count_clients(listing)}
    source["sizes"] = _listed_sizes(listing)
    source["preparation"] = digest([entry.group for entry in listing.entries])
    return source, _depth(tree, _used_files(listing), identity, cache)


def _usable(name: str, path: Path, listing: Listing) -> Listing:
    if not listing.entries:  # otherwise `prepare_dataset` names these with the unreadable images
        problems = listing.problems or ["It lists no images."]
        raise UserError("\n  ".join([f"The dataset {name} at {path} cannot be used:", *problems]))
    check_class_count(name, list({entry.label: None for entry in listing.entries}), path)
    return listing


def _used_files(listing: Listing) -> list[str]:
    used = "train", tested_part({entry.role for entry in listing.entries})[0]
    return [entry.file for entry in listing.entries if entry.role in used]


def _sizes(classes: int, train: int, test: int = 0) -> dict[str, int]:
    """For estimates of time and memory. With no test part, one is drawn from the other."""
    drawn = 0 if test else round(TEST_SHARE * train)
    return {"classes": classes, "train": train - drawn, "test": test + drawn}


def _listed_sizes(listing: Listing) -> dict[str, int]:
    train = [entry.label for entry in listing.entries if entry.role == "train"]
    return _sizes(len(set(train)), len(train), len(_used_files(listing)) - len(train))


def _count_clients(listing: Listing) -> int:
    return len({entry.client for entry in listing.entries} - {None})


def weights_source(weights: str, cache: Path) -> dict[str, Any]:
    """Empty unless the weights are on disk. Of a folder, only what a backbone reads counts."""
    (path, choices), kind = weights_file(weights), weights_kind(weights)
    if kind == "folder":
        return _source(path, sorted([*path.glob("*.json"), *path.glob("*.safetensors")]), cache)
    if kind != "file":
        return {}
    source = _source(path, [path], cache)
    if choices:  # two networks of one file must not share results
        source["path"] = "#".join([source["path"], *choices])
        source["identity"] = "#".join([source["digest"], *choices])
    return source
