"""Writes a budget's choice as a config file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from oneshot_fl.config.root import Config
from oneshot_fl.errors import UserError
from oneshot_fl.plan.choice import entries
from oneshot_fl.plan.plan import Plan, Row
from oneshot_fl.store.files import write_text


def _changes(base: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
    """The overlay that turns `base` into `changed`."""
    changes: dict[str, Any] = dict.fromkeys(key for key in base if key not in changed)
    for key, value in changed.items():
        if key in base and base[key] == value:
            continue
        is_nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        changes[key] = _changes(base[key], value) if is_nested else value
    return changes


def overlay_text(plan: Plan, rows: list[Row], shipped: Config, hours: float) -> str:
    """It repeats the user's own settings, so that on its own it cannot start other jobs."""
    base, ours = (
        config.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"choice"})
        for config in (shipped, plan.config)
    )
    lines = [
        line
        for name, study in plan.studies.items()
        for line in entries(study.axes, (r.run for r in rows if r.run.columns["study"] == name))
    ]
    style: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": 1000}
    changes = _changes(base, ours)
    return "".join(
        [
            f"# What `oneshot-fl plan --budget {hours:g}` chose, for --configfile.\n\n",
            yaml.safe_dump(changes, default_flow_style=False, **style) + "\n" if changes else "",
            "choice:\n",
            *(f"- {yaml.safe_dump(line, default_flow_style=True, **style)}" for line in lines),
        ]
    )


def write_overlay(path: Path, text: str, *, replace: bool) -> None:
    try:
        if path.exists() and not replace and path.read_bytes() != text.encode():
            raise UserError(
                f"{path} exists and differs from this choice, so it was kept. "
                "Name another file with --out, or add --force to replace it."
            )
        write_text(path, text)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Name another with --out."
        ) from None
