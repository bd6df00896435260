"""Writes the reference pages and the editor schema from the code. Run by `make reference`."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from typer.main import get_command

from oneshot_fl import api
from oneshot_fl.cli import app
from oneshot_fl.cli.schema import schema
from oneshot_fl.config.base import Section
from oneshot_fl.config.figures import FigureSettings
from oneshot_fl.config.identity import first_defaults
from oneshot_fl.config.keys import BUILT_IN_DEFAULTS, METHOD_GROUPS, SHARED_GROUPS
from oneshot_fl.config.reading import Columns
from oneshot_fl.config.root import Config, DatasetSource, SpecialCase, Study
from oneshot_fl.config.targets import Target
from oneshot_fl.data.images import Images
from oneshot_fl.models.networks import Network
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.combine import Combined
from oneshot_fl.sites.files import Contribution
from oneshot_fl.stages.method import Method
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.loop import Trainer
from oneshot_fl.training.server import Teachers

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_GIVEN = (Trainer, Images, Teachers, Resume, Method)
_RETURNED = (Network, *_GIVEN, Contribution, Combined, Classifier)
_IN_PART = (*_GIVEN, api.Adam, api.Pool)
"""Only their members that have a docstring are public."""


def _values(field: dict[str, Any]) -> str:
    form = field.get("anyOf", [field])[0]
    if choices := form.get("enum") or ("const" in form and [form["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    bounds = [f"{sign} {form[key]:,}" for key, sign in _BOUNDS.items() if key in form]
    names = {"array": "list", "object": "mapping", "string": "text"}
    kind = form.get("type", "object")  # a nested section has only a reference
    return " ".join([names.get(kind, kind), " and ".join(bounds)]).strip()


def _table(title: str, group: type[Section], prefix: str = "") -> str:
    lines = [f"## {title}", "", "| Key | Default | Values | Meaning |", "|---|---|---|---|"]
    for key, field in group.model_json_schema()["properties"].items():
        default = field.get("default")
        shown = "" if default in (None, {}, []) else f"`{json.dumps(default)}`".replace('"', "")
        meaning = re.sub(r"\s+", " ", field["description"])
        lines.append(f"| `{prefix}{key}` | {shown} | {_values(field)} | {meaning} |")
    return "\n".join(lines)


def settings_page() -> str:
    sections = [
        "# Settings\n\nGenerated from the config's models by `make reference`. "
        "[Config](config.md) explains how files and studies combine.",
        _table("Top level", Config),
        _table("A dataset on disk", DatasetSource, "datasets.NAME."),
        _table("A label file's columns", Columns, "datasets.NAME.columns."),
        _table("A study", Study, "studies.NAME."),
        _table("A special case", SpecialCase),
        _table("A target", Target, "targets.NAME."),
        _table("Figures", FigureSettings, "figures."),
        *(_table(name.capitalize(), group) for name, group in SHARED_GROUPS.items()),
        *(_table(f"Method `{name}`", group, f"{name}.") for name, group in METHOD_GROUPS.items()),
    ]
    return "\n\n".join(sections) + "\n"


def _docstring(name: str, thing: Any) -> str:
    if not (thing.__doc__ or "").strip() or thing.__doc__.startswith(f"{name}("):
        raise SystemExit(f"`{name}` is public, so it needs a docstring.")
    text, _, arguments = inspect.cleandoc(thing.__doc__).partition("Args:\n")
    return (text + re.sub(r"(?m)^    (\w+):", r"- `\1`:", arguments)).strip()


def _call(name: str, function: Any) -> str:
    given = inspect.signature(function).parameters.values()
    bare = [
        each.replace(annotation=each.empty) for each in given if each.name not in ("self", "cls")
    ]
    return re.sub(r"<function .*? at 0x\w+>", "…", f"`{name}{inspect.Signature(bare)}`")


def _members(owner: type) -> Iterator[tuple[str, str]]:
    (definition,) = ast.parse(inspect.getsource(owner)).body
    for node, after in pairwise([*definition.body, None]):
        if isinstance(node, ast.AnnAssign) and isinstance(after, ast.Expr):
            if not node.target.id.startswith("_"):
                yield f"`{node.target.id}`", after.value.value
        elif isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
            member = getattr(owner, node.name)
            is_setter = any(ast.unparse(each).endswith(".setter") for each in node.decorator_list)
            if is_setter or (owner in _IN_PART and not member.__doc__):
                continue
            shown = _call(node.name, member) if callable(member) else f"`{node.name}`"
            yield shown, _docstring(node.name, member)


def _entry(name: str, thing: Any) -> str:
    text = _docstring(name, thing)
    if not isinstance(thing, type):
        return f"### {name}\n\n{_call(name, thing)}\n\n{text}"
    members = () if thing is Section else _members(thing)
    items = (f"- {shown}: {' '.join(about.split())}" for shown, about in members)
    return f"### {name}\n\n{text}\n\n" + "\n".join(items)


def _command(name: str, command: Any) -> str:
    lines = [f"### oneshot-fl {name}", "", command.help, ""]
    for each in (each for each in command.params if each.help):
        word = each.opts[0] if each.param_type_name == "option" else each.name.upper()
        default = f" The default is `{each.default}`." if each.default else ""
        lines.append(f"- `{word}`: {each.help}{default}")
    return "\n".join(lines)


def _rules() -> list[str]:
    files = (Path(__file__).parents[1] / "workflow/rules").glob("*.smk")
    return sorted(re.findall(r"use rule \w+ as (\w+)", "".join(f.read_text() for f in files)))


def _hooks_first(name: str) -> tuple[bool, bool]:
    return not name.startswith("register"), name.islower()


def api_page() -> str:
    sections = [
        "# Commands and Python\n\nGenerated from the code by `make reference`.\n\n## Commands",
        *(_command(*each) for each in get_command(app).commands.items()),
        "## Rules\n\n`--forcerun` and `--set-resources` take these names: "
        + f"{', '.join(f'`{rule}`' for rule in _rules())}.",
        "## oneshot_fl.api",
        *(_entry(name, getattr(api, name)) for name in sorted(api.__all__, key=_hooks_first)),
        "## Objects that you are given",
        *(_entry(each.__name__, each) for each in _RETURNED),
    ]
    return "\n\n".join(section.strip() for section in sections) + "\n"


def defaults_as_first_shipped() -> str:
    return json.dumps(BUILT_IN_DEFAULTS | first_defaults(), indent=1) + "\n"


FILES = {
    "config/schema.json": schema,
    "docs/settings.md": settings_page,
    "docs/api.md": api_page,
    "src/oneshot_fl/config/first_defaults.json": defaults_as_first_shipped,
}

if __name__ == "__main__":
    for path, text in FILES.items():
        Path(path).write_text(text(), encoding="utf-8")
