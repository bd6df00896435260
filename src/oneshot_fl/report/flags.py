"""Whether a run diverged or ended at chance, judged from what is stored."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from oneshot_fl.errors import UserError
from oneshot_fl.report.csvfile import AT_CHANCE, DIVERGED
from oneshot_fl.stages.divergence import largest, peak_loss, peak_weight
from oneshot_fl.store.results import Result

GUESSING_LOSSES = 100
"""A cross-entropy has exploded at this many times that of guessing, which is ln(classes)."""
ANY_LOSS = 1e6
"""For a loss whose scale is unknown."""
ANY_WEIGHT = 1e3
STANDARD_ERRORS = 2

_log = logging.getLogger(__name__)


def flag_of(result: Result, inputs: Sequence[str], *, own_loss: bool) -> tuple[str, str]:
    """The flag and its reason, or two empty strings. `inputs` are those of the result's job."""
    if reason := _why_diverged(result, inputs, own_loss=own_loss):
        return DIVERGED, reason
    chance, samples = _chance(result), result.info.get("test_size") or math.inf
    margin = STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / samples)
    if (accuracy := result.info["accuracy"]) <= 100 * (chance + margin) + 1e-9:
        return AT_CHANCE, f"{accuracy:.1f}%, where guessing gives {100 * chance:.1f}%"
    return "", ""


def _chance(result: Result) -> float:
    """The accuracy of the same predictions in random order. One class for all scores just that."""
    classes = len(result.info["classes"])
    if "confusion" not in result.names:
        return 1 / classes
    *sides, count = result["confusion"].T
    true, predicted = (np.bincount(side, count, classes) / count.sum() for side in sides)
    return min(float(true @ predicted), 1)


def _why_diverged(result: Result, inputs: Sequence[str], *, own_loss: bool) -> str:
    curves = {
        name.removeprefix("curve/").removesuffix("/value"): largest([result[name]])
        for name in result.names
        if name.startswith("curve/") and name.endswith("loss/value")
    }
    clients = _recorded(result, "peak_loss", partial(_loss_of_inputs, inputs))
    guessing = math.log(max(len(result.info["classes"]), 2))
    evidence = [
        (
            "a client’s loss",
            largest([clients, curves.pop("client_loss", None)]),
            ANY_LOSS if own_loss else GUESSING_LOSSES * guessing,
        ),
        *((name, peak, ANY_LOSS) for name, peak in curves.items()),
        ("a weight", _recorded(result, "peak_weight", _final_weight), ANY_WEIGHT),
    ]
    exploded = (f"{what} reached {peak:.3g}" for what, peak, most in evidence if (peak or 0) > most)
    return next(exploded, "")


def _recorded(result: Result, key: str, work_out: Callable[[Result], float | None]) -> float | None:
    """A result from before these were recorded is judged by the files that are left around it."""
    if key in result.info:
        return result.info[key]
    try:
        return work_out(result)
    except UserError as error:
        _log.warning("The %s of %s is unknown. %s", key, result.path, error)
        return None


def _loss_of_inputs(inputs: Sequence[str], result: Result) -> float | None:
    used = set(result.info.get("made_from", {}).values())
    left = {path: Result(path).info["fingerprint"] for path in inputs if Path(path).exists()}
    return largest(_loss_in(path, found) for path, found in left.items() if found in used)


@cache
def _loss_in(path: str, _fingerprint: str) -> float | None:
    """Many runs share their clients, and reading one checks all its bytes."""
    return peak_loss([Result(path)])


def _final_weight(result: Result) -> float | None:
    path = result.path.with_name("final.safetensors")
    if "footprint" in result.info or not path.exists():  # a head is solved for, and not trained
        return None
    return peak_weight(Result(path).under(""))
