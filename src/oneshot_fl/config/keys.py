"""Every setting under one flat name, such as `alpha` or `method.field`."""

from typing import Any

from pydantic import ValidationError

from oneshot_fl.config.base import Section, explain, suggest
from oneshot_fl.config.settings import (
    DataSettings,
    EnsembleSettings,
    ExecutionSettings,
    ModelSettings,
    OneShotSettings,
    SplitSettings,
    TrainingSettings,
)
from oneshot_fl.errors import UserError

Values = dict[str, Any]

SHARED_GROUPS: dict[str, type[Section]] = {
    "data": DataSettings,
    "split": SplitSettings,
    "model": ModelSettings,
    "training": TrainingSettings,
    "one-shot training": OneShotSettings,
    "ensemble": EnsembleSettings,
    "execution": ExecutionSettings,
}
METHOD_GROUPS: dict[str, type[Section]] = {}

_OWNERS = {key: (group, key) for group in SHARED_GROUPS.values() for key in group.model_fields}
DEFAULTS: Values = {key: group.model_fields[name].default for key, (group, name) in _OWNERS.items()}
BUILT_IN_DEFAULTS = dict(DEFAULTS)


def add_method_settings(method: str, group: type[Section] | None, *, built_in: bool) -> None:
    """They replace those of an earlier version of the method."""
    for key in [key for key in _OWNERS if key.startswith(f"{method}.")]:
        del _OWNERS[key], DEFAULTS[key]
    METHOD_GROUPS.pop(method, None)
    if group:
        METHOD_GROUPS[method] = group
        defaults = {f"{method}.{name}": value for name, value in group().model_dump().items()}
        _OWNERS.update({key: (group, key.partition(".")[2]) for key in defaults})
        DEFAULTS.update(defaults)
        BUILT_IN_DEFAULTS.update(defaults if built_in else {})


def flatten(values: Values) -> Values:
    """Spell `method: {field: 1}` as `method.field: 1`."""
    flat: Values = {}
    for key, value in values.items():
        if key in METHOD_GROUPS and isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        elif not (key in METHOD_GROUPS and value is None):
            flat[key] = value
    return flat


def check_key(key: str, where: str) -> None:
    if key not in DEFAULTS:
        raise UserError(f"{where}.{key} is not a known setting. {suggest(key, DEFAULTS)}")


def checked(key: str, value: Any, where: str) -> Any:
    """The one spelling of a setting's value, or an error that says what is wrong with it."""
    check_key(key, where)
    if isinstance(value, list):
        raise UserError(f"{where}.{key} is {value}, but takes one value. Lists go under `vary`.")
    group, name = _OWNERS[key]
    try:
        return getattr(group(**{name: value}), name)
    except ValidationError as error:
        raise explain(error, f"{where}.{key}".removesuffix(f".{name}"), ()) from None


def is_unset(key: str, value: Any) -> bool:
    """Whether `value` is a `null` that only asks to remove `key`, rather than a value of it."""
    return value is None and key in DEFAULTS and DEFAULTS[key] is not None


def checked_all(values: Values, where: str) -> Values:
    return {
        key: checked(key, value, where)
        for key, value in flatten(values).items()
        if not is_unset(key, value)
    }
