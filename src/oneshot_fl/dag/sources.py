"""Finds a user's dataset or weight file, and digests its content."""

from pathlib import Path
from typing import Any

from oneshot_fl.config.root import Config
from oneshot_fl.config.weights import weights_kind
from oneshot_fl.data.detect import open_dataset
from oneshot_fl.data.trees import Folder
from oneshot_fl.storage.digests import content_digest


def _source(path: Path, files: list[Path], cache: Path) -> dict[str, Any]:
    names = [str(file.absolute()) for file in files]
    digest = content_digest(names, cache)
    return {"path": str(path), "files": names, "cache": str(cache), "digest": digest}


def dataset_source(name: str, config: Config, cache: Path) -> dict[str, Any]:
    """Empty for a built-in dataset. Only the dataset's own files count, not their neighbours."""
    if name not in config.datasets:
        return {}
    given = config.datasets[name]
    path = given.path.expanduser()
    with open_dataset(name, path, given.format, open_official=False) as (tree, layout):
        root = tree.path / layout.root
        if not isinstance(tree, Folder):
            files = [tree.path]
        elif layout.archived:
            files = [root]
        elif layout.files:
            files = [tree.path / file for file in layout.files]
        else:
            files = [root / "train", root / ("test" if layout.format == "folders" else "val")]
    return _source(path, files, cache) | {"format": layout.format}


def weights_source(weights: str, cache: Path) -> dict[str, Any]:
    """Empty unless the weights are on disk. Of a folder, only what a backbone reads counts."""
    path, kind = Path(weights).expanduser(), weights_kind(weights)
    if kind == "folder":
        return _source(path, sorted([*path.glob("*.json"), *path.glob("*.safetensors")]), cache)
    return _source(path, [path], cache) if kind == "file" else {}
