"""Refuses a method's outcome whose shapes or values would be stored and scored wrongly."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from oneshot_fl.errors import DivergedError, UserError
from oneshot_fl.training.exchange import Outcome, as_array

COUNTS = ("upload_bytes", "download_bytes", "rounds")


def checked_outcome(outcome: Outcome, classes: int, test_size: int, *, own: bool) -> Outcome:
    """With plain arrays in place of tensors and lists. `own` says that a plug-in made it."""
    _check_number("accuracy", outcome.accuracy, 100)
    for name in COUNTS:
        _check_number(name, getattr(outcome, name), math.inf)
    for name in ("weights", "curves"):
        named = getattr(outcome, name) or {}
        if not isinstance(named, Mapping) or not all(isinstance(key, str) for key in named):
            raise UserError(f"`{name}` is {named!r:.60}. Give a dict whose keys are names.")
    test_curve, confusion = outcome.test_curve, outcome.confusion
    return replace(
        outcome,
        confusion=None if confusion is None else _confusion(confusion, classes, test_size),
        test_curve=None if test_curve is None else _curve("test_curve", test_curve),
        curves={name: _curve(name, curve) for name, curve in (outcome.curves or {}).items()},
        weights={name: _weight(name, w, own) for name, w in (outcome.weights or {}).items()},
    )


def _check_number(name: str, value: Any, most: float) -> None:
    number = _numbers(name, value)
    if number.ndim:
        raise UserError(f"`{name}` has shape {number.shape}, where one number, (), is needed.")
    if not (np.isfinite(number) and 0 <= number <= most):
        limits = f"from 0 to {most}" if most < math.inf else "of 0 or more"
        raise UserError(f"`{name}` is {number}. Give a finite number {limits}.")


def _numbers(name: str, value: Any) -> np.ndarray:
    if (array := as_array(value)).dtype.kind not in "biuf":
        raise UserError(f"`{name}` is {value!r:.60}. Give numbers.")
    return array


def _confusion(value: Any, classes: int, test_size: int) -> np.ndarray:
    pairs = as_array(value)
    if pairs.shape[1:] != (3,) or not len(pairs) or pairs.dtype.kind not in "iu":
        raise UserError(
            f"`confusion` is {pairs.dtype} of shape {pairs.shape}, where integers of shape "
            "(pairs, 3) are needed. `Outcome.of` counts them."
        )
    for column, verb in ((1, "predicted"), (0, "was scored against")):
        if len(outside := [each for each in pairs[:, column] if not 0 <= each < classes]):
            raise UserError(
                f"It {verb} class {max(outside)}, but the last is {classes - 1} and the first 0. "
                "Take the argmax over the classes' outputs alone."
            )
    if (scored := int(pairs[:, 2].sum())) % test_size:  # `of_each` scores the set several times
        raise UserError(
            f"It scored labels of shape {(scored,)}, but the test set's have shape "
            f"{(test_size,)}. Score every test sample, and no others."
        )
    return pairs


def _curve(name: str, curve: Any) -> tuple[np.ndarray, np.ndarray]:
    if not hasattr(curve, "__len__") or len(curve) != 2:
        raise UserError(f"The curve `{name}` is {curve!r:.60}. Give a pair: (steps, values).")
    steps, values = (_numbers(name, part) for part in curve)
    if steps.ndim != 1 or steps.shape != values.shape:
        raise UserError(
            f"The curve `{name}` has steps of shape {steps.shape}, and values of shape "
            f"{values.shape}. Give one value for each step."
        )
    if len(broken := steps[~(np.isfinite(steps) & np.isfinite(values))]):
        raise DivergedError(
            f"The curve `{name}` is NaN or infinite at step {broken[0]}. If training diverged, "
            "lower its rate. Leave out any step that was not measured."
        )
    return steps, values


def _weight(name: str, value: Any, own: bool) -> np.ndarray:
    """Minus infinity passes, as the logarithm of 0. A built-in method's run is flagged instead."""
    array = _numbers(name, value)
    if own and not (array < np.inf).all():
        raise DivergedError(
            f"The weights have NaN or infinity in `{name}`. If training diverged, lower its rate."
        )
    return array
