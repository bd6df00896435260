"""The JSON schema of a config, from which editors complete and check its keys."""

import json
from typing import Any

from oneshot_fl.config.base import Section
from oneshot_fl.config.keys import METHOD_GROUPS, SHARED_GROUPS
from oneshot_fl.config.root import Config
from oneshot_fl.methods import METHODS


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
    root["$defs"]["SpecialCase"] = _mapping(
        {"where": {"type": "object"}, "set": single, "optional": {"type": "boolean"}}
    )
    cases = {"type": ["array", "null"], "items": {"$ref": "#/$defs/SpecialCase"}}
    study = {"set": single, "vary": axes, "special_cases": cases, "methods": methods}
    root["$defs"]["Study"] = _mapping(study | {"tune": axes, "recipe": single})
    target = root["$defs"].pop("Target")["properties"]
    loose = {key: {"description": field["description"]} for key, field in target.items()}
    root["properties"]["targets"] = _mapping({}, _mapping(loose))  # each takes one name or a list
    root["properties"] |= {"defaults": single, "override": axes}
    root["properties"]["pretrained"] |= {"additionalProperties": single}
    return json.dumps(root, ensure_ascii=False, separators=(",", ":")) + "\n"
