"""Reads config files, merges them in order, and checks the result."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from oneshot_fl.config.base import Section, explain
from oneshot_fl.config.figures import FigureSettings
from oneshot_fl.config.keys import DEFAULTS, METHOD_GROUPS
from oneshot_fl.config.plugins import load_plugins
from oneshot_fl.config.reading import Columns
from oneshot_fl.config.root import Config, DatasetSource, SpecialCase, Study
from oneshot_fl.config.targets import Target
from oneshot_fl.config.typed_yaml import parse_yaml, read_yaml
from oneshot_fl.errors import UserError

_SECTIONS: dict[object, list[type[Section]]] = {
    "studies": [Study, SpecialCase],
    "datasets": [DatasetSource, Columns],
    "figures": [FigureSettings],
    "targets": [Target],
}


def merge(
    base: Mapping[str, Any], overlay: Mapping[str, Any], *, nests: bool = True
) -> dict[str, Any]:
    """Mappings merge deeply, anything else is replaced, and `null` removes an inherited key."""
    merged = dict(base)
    for key, value in overlay.items():
        method, dot, setting = str(key).partition(".")
        if nests and dot and key in DEFAULTS:  # `a.b: 1` and `a: {b: 1}` are one key
            if isinstance(overlay.get(method), Mapping) and setting in overlay[method]:
                raise UserError(f"`{key}` is given twice, once under `{method}`. Keep one.")
            key, value = method, {setting: value}
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, Mapping):
            inherited = merged.get(key)
            inherited = inherited if isinstance(inherited, Mapping) else {}
            # A method and its settings each have a label of their own.
            merged[key] = merge(inherited, value, nests=nests and key != "labels")
        else:
            merged[key] = value
    return merged


def _without_nulls(values: Any, depth: int) -> Any:
    if depth == 0 or not isinstance(values, dict):
        return values
    return {k: _without_nulls(v, depth - 1) for k, v in values.items() if v is not None}


def _load_plugins_of(values: Mapping[str, Any]) -> None:
    try:
        load_plugins(Config.model_validate({"plugins": values.get("plugins") or []}).plugins)
    except ValidationError as error:
        raise explain(error, "", ()) from None


def parse_config(values: Mapping[str, Any]) -> Config:
    values = _without_nulls(dict(values), 1)
    _load_plugins_of(values)
    depths = {"studies": 2, "datasets": 2, "targets": 2, "imagenet_weights": 1, "pretrained": 1}
    for key, depth in depths.items():
        values[key] = _without_nulls(values.get(key, {}), depth)
    if misplaced := [key for key in values if key in DEFAULTS or key in METHOD_GROUPS]:
        raise UserError(
            f"`{misplaced[0]}` is a setting, not a top-level key. "
            "Put it under `defaults`, `override` or a study's `set`. "
            "As a flag, a setting is written like `--config override.epochs=1`."
        )
    try:
        return Config(**values)
    except ValidationError as error:
        places = [problem["loc"] for problem in error.errors()]
        sections = {s for at in places for s in (_SECTIONS.get(at[0], []) if at[1:] else [Config])}
        known = [key for section in sections for key in section.model_fields]
        raise explain(error, "", known) from None


def read_entry(entry: str) -> dict[str, Any]:
    """A word after `--config`, as a file would have it. Dots in its key lead into mappings."""
    key, equals, text = entry.partition("=")
    if not equals or not re.fullmatch(r"[^.]+(\.[^.]+){0,9}", key):
        raise UserError(
            f"--config got {entry!r:.80}. Write KEY=VALUE, such as `override.epochs=1`. "
            "Quote a word that has spaces or braces, as in `'override.seed=[90, 91]'`."
        )
    # No YAML starts with one of these, and a path may.
    value: Any = text if text.startswith(("@", "%")) else parse_yaml(text, f"--config {entry:.80}")
    for word in reversed(key.split(".")):
        value = {word: value}
    return value


def load_config(
    files: Iterable[Path],
    overrides: Mapping[str, Any] | None = None,
    entries: Iterable[str] = (),
    narrow: Callable[[dict[str, Any]], dict[str, Any]] = dict,
) -> Config:
    """Each of these wins over those before it. `entries` are the words after `--config`.

    `narrow` may drop parts of the merged values before they are checked.
    """
    values: dict[str, Any] = {}
    files = list(files)
    layers = [*map(read_yaml, files), overrides or {}, *map(read_entry, entries)]
    if len(files) > 1 and not any(layers[1 : len(files)]):  # the first file would start both papers
        raise UserError(f"{files[1]} is empty. `oneshot-fl init` writes a config to start from.")
    # Merging has to know the plug-ins' settings.
    _load_plugins_of({key: value for layer in layers for key, value in layer.items()})
    for layer in layers:
        values = merge(values, layer)
    return parse_config(narrow(values))
