"""What a run was told, in a form that can be published: its config, and its plug-ins' source."""

import sys
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from oneshot_fl.config.plugin_imports import plugin_files
from oneshot_fl.config.root import Config
from oneshot_fl.report.sharing import HIDDEN, without_paths

_SETTINGS = {"defaults", "studies", "override", "choice", "pretrained", "imagenet_weights"}
_NAMING_FILES = {"path", "label_files", "splits"}


def published_config(config: Config) -> tuple[dict[str, Any], dict[str, str]]:
    """The merged config without local paths, and by name each file that its plug-ins run."""
    given = config.model_dump(mode="json", exclude_unset=True)
    given["studies"] = {name: given["studies"][name] for name in config.run}
    values = {"run": config.run} | without_paths({k: given[k] for k in given if k in _SETTINGS})
    values["datasets"] = {
        name: own | dict.fromkeys(own.keys() & _NAMING_FILES, HIDDEN)
        for name, own in given.get("datasets", {}).items()
    }
    listed = {s: Path(s).expanduser().resolve() for s in config.plugins if s.endswith(".py")}
    names: dict[Path, str] = {}
    files = {*listed.values(), *map(Path.resolve, plugin_files())} if config.plugins else set()
    for file in sorted(files):
        name = _import_path(file)
        names[file] = (
            f"plugins{len(names)}/{name}"
            if f"plugins/{name}" in names.values()
            else f"plugins/{name}"
        )
    values["plugins"] = [names[listed[s]] if s in listed else s for s in config.plugins]
    return values, {name: decode_source(file.read_bytes()) for file, name in names.items()}


def _import_path(file: Path) -> str:
    """As Python finds it, so that the files still import each other from one folder."""
    folders = (Path(folder).resolve() for folder in sys.path)
    roots = (folder for folder in folders if file.is_relative_to(folder))
    root = max(roots, key=lambda each: len(each.parts), default=file.parent)
    return file.relative_to(root).as_posix()
