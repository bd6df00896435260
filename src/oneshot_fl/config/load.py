"""Reads config files, merges them in order, and checks the result."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from oneshot_fl.config.base import explain
from oneshot_fl.config.keys import DEFAULTS, METHOD_GROUPS
from oneshot_fl.config.plugins import load_plugins
from oneshot_fl.config.root import Config, DatasetSource, SpecialCase, Study
from oneshot_fl.errors import UserError


class _Loader(yaml.SafeLoader):
    """Keeps keys as they were typed (`007`, `no`), and refuses one that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"`{key.value}` is given twice; keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader)  # bytes, so that YAML detects UTF-16
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(content, dict | None):
        raise UserError(f"{path} must hold `key: value` lines, such as `run: [mine]`.")
    return content or {}


def merge(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge deeply, anything else is replaced, and `null` removes an inherited key."""
    merged = dict(base)
    for key, value in overlay.items():
        method, dot, setting = str(key).partition(".")
        if dot and method in METHOD_GROUPS:  # `a.b: 1` and `a: {b: 1}` are one key
            key, value = method, {setting: value}
        if value is None and key in base:
            del merged[key]
        elif isinstance(value, Mapping):
            inherited = merged.get(key)
            merged[key] = merge(inherited if isinstance(inherited, Mapping) else {}, value)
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
    for key, depth in (("studies", 2), ("datasets", 2), ("imagenet_weights", 1), ("pretrained", 1)):
        values[key] = _without_nulls(values.get(key, {}), depth)
    if misplaced := [key for key in values if key in DEFAULTS or key in METHOD_GROUPS]:
        raise UserError(
            f"`{misplaced[0]}` is a setting, not a top-level key. "
            "Put it under `defaults`, `override` or a study's `set`."
        )
    try:
        return Config(**values)
    except ValidationError as error:
        known = [key for s in (Config, Study, SpecialCase, DatasetSource) for key in s.model_fields]
        raise explain(error, "", known) from None


def load_config(files: Iterable[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    values: dict[str, Any] = {}
    layers = [*map(read_yaml, files), overrides or {}]
    # Merging has to know the plug-ins' settings.
    _load_plugins_of({key: value for layer in layers for key, value in layer.items()})
    for layer in layers:
        values = merge(values, layer)
    return parse_config(values)
