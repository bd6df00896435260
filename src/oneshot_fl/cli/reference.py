"""Generates the JSON schema and the reference page from the models. Run by `make reference`."""

import json
import re
from pathlib import Path
from typing import Any

from oneshot_fl.config.base import Section
from oneshot_fl.config.keys import METHOD_GROUPS, SHARED_GROUPS
from oneshot_fl.config.root import Config, DatasetSource, SpecialCase, Study
from oneshot_fl.methods import METHODS

SCHEMA, PAGE = Path("config/schema.json"), Path("docs/settings.md")
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _properties(group: type[Section]) -> dict[str, Any]:
    return dict(group.model_json_schema()["properties"])


def _mapping(properties: dict[str, Any], others: Any = False) -> dict[str, Any]:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": others}


def _settings_schema(*, lists: bool, others: Any = False) -> dict[str, Any]:
    def spellings(field: dict[str, Any]) -> dict[str, Any]:
        forms = [field, {"type": "null"}]
        if field.get("anyOf", [field])[0].get("type") == "number":  # YAML 1.1 reads 5e-5 as text
            forms.append({"type": "string", "pattern": r"^[0-9.]+[eE][-+]?[0-9]+$"})
        if lists:
            forms.append({"type": "array", "items": {"anyOf": list(forms)}})
        return {"description": field.get("description", ""), "anyOf": forms}

    fields = {k: spellings(v) for g in SHARED_GROUPS.values() for k, v in _properties(g).items()}
    for method, group in METHOD_GROUPS.items():
        own = {key: spellings(field) for key, field in _properties(group).items()}
        fields |= {method: _mapping(own), **{f"{method}.{k}": v for k, v in own.items()}}
    return _mapping(fields, others)


def schema() -> str:
    """A schema for editors. It fits overlays too, in which any key may be absent or null."""
    root = Config.model_json_schema()
    single = {"$ref": "#/$defs/Settings"}
    bundles = _mapping({}, single)
    root["$defs"]["Settings"] = _settings_schema(lists=False)
    root["$defs"]["Axes"] = _settings_schema(
        lists=True, others={"anyOf": [bundles, {"type": "array"}]}
    )
    axes = {"$ref": "#/$defs/Axes"}
    methods = {"type": "array", "items": {"enum": list(METHODS)}}
    root["$defs"]["SpecialCase"] = _mapping({"where": {"type": "object"}, "set": single})
    cases = {"type": ["array", "null"], "items": {"$ref": "#/$defs/SpecialCase"}}
    study = {"set": single, "vary": axes, "special_cases": cases, "methods": methods}
    root["$defs"]["Study"] = _mapping(study)
    root["properties"] |= {"defaults": single, "override": axes}
    root["properties"]["pretrained"] |= {"additionalProperties": single}
    return json.dumps(root, ensure_ascii=False, separators=(",", ":")) + "\n"


def _values(field: dict[str, Any]) -> str:
    form = field.get("anyOf", [field])[0]
    if choices := form.get("enum") or ("const" in form and [form["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = [f"{sign} {form[key]:,}" for key, sign in _BOUNDS.items() if key in form]
    names = {"array": "list", "object": "mapping", "string": "text"}
    return " ".join([names.get(form["type"], form["type"]), " and ".join(bounds)]).strip()


def _table(title: str, group: type[Section], prefix: str = "") -> str:
    lines = [f"## {title}", "", "| Key | Default | Values | Meaning |", "|---|---|---|---|"]
    for key, field in _properties(group).items():
        default = field.get("default")
        shown = "" if default in (None, {}, []) else f"`{json.dumps(default)}`".replace('"', "")
        meaning = re.sub(r"\s+", " ", field["description"])
        lines.append(f"| `{prefix}{key}` | {shown} | {_values(field)} | {meaning} |")
    return "\n".join(lines)


def page() -> str:
    sections = [
        "# Settings\n\nGenerated from the config's models by `make reference`. "
        "[Config](config.md) explains how files and studies combine.",
        _table("Top level", Config),
        _table("A dataset on disk", DatasetSource, "datasets.NAME."),
        _table("A study", Study, "studies.NAME."),
        _table("A special case", SpecialCase),
        *(_table(name.capitalize(), group) for name, group in SHARED_GROUPS.items()),
        *(_table(f"Method `{name}`", group, f"{name}.") for name, group in METHOD_GROUPS.items()),
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    SCHEMA.write_text(schema(), encoding="utf-8")
    PAGE.write_text(page(), encoding="utf-8")
