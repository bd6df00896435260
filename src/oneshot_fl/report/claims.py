"""Score a paper's claims against a run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
import pandas as pd

from oneshot_fl.report.csvfile import DIVERGED, levels
from oneshot_fl.report.design import Design, ExtraAxisError
from oneshot_fl.report.significance import Interval, PairedDifference, variance_of_test_set
from oneshot_fl.report.study import CollectedStudy, Studies


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not comparable"
    SAME_DIRECTION = "same direction at this scale"
    OPPOSITE_DIRECTION = "opposite direction at this scale"


Weights = Mapping[tuple[str, int], float]
"""By study and `run_id`, the factor of a run's value in a mean or a difference."""
ABOVE_ZERO = (0.0, math.inf)
BELOW_ZERO = (-math.inf, 0.0)
MARGIN = 2.0  # points of accuracy that count as no change
_AT_ANOTHER_SCALE = {
    Verdict.HOLDS: Verdict.SAME_DIRECTION,
    Verdict.FAILS: Verdict.OPPOSITE_DIRECTION,
}


class NoEvidence(Exception):
    """The run has nothing that bears on a claim. The message says why."""


@dataclass(frozen=True)
class Evidence:
    values: pd.Series  # one per seed; NaN where a run that it needs is missing or diverged
    scope: str = ""  # which cells went in
    other_setup: bool | None = None  # set for an absolute number: was its set-up not the paper's?
    weights: Weights = field(default_factory=dict)  # of the runs behind the values' mean
    is_accuracy: bool = False  # whether the values are test accuracies, or their differences

    def __sub__(self, other: "Evidence") -> "Evidence":
        """Paired by seed."""
        keys = {**self.weights, **other.weights}
        weights = {key: self.weights.get(key, 0) - other.weights.get(key, 0) for key in keys}
        return replace(self, values=self.values - other.values, weights=weights)

    def about(self, scope: str) -> "Evidence":
        return replace(self, scope=scope)


@dataclass(frozen=True)
class Claim:
    text: str
    source: str  # where the paper says it
    quantity: str
    bounds: tuple[float, float]  # the claim holds if the quantity lies strictly between these
    measure: Callable[[Studies], Evidence]
    published: float | None = None
    published_scope: str = ""
    design: Design | None = None  # the recipe away from which it can neither hold nor fail


@dataclass(frozen=True)
class Paper:
    title: str
    citation: str
    design: Design
    claims: Callable[[], list[Claim]]


@dataclass(frozen=True)
class Score:
    claim: Claim
    ours: Interval
    pairs: int
    interval_verdict: Verdict  # what the interval says, whatever the scale
    reason: str
    scope: str = ""
    at_papers_scale: bool = False

    @property
    def verdict(self) -> Verdict:
        if self.at_papers_scale:
            return self.interval_verdict
        return _AT_ANOTHER_SCALE.get(self.interval_verdict, self.interval_verdict)


class _Consulted(Studies):
    """Holds the studies that have been asked for."""

    def __init__(self, available: Studies) -> None:
        self.available = available

    def __missing__(self, name: str) -> CollectedStudy:
        return self.setdefault(name, self.available[name])


def score(claim: Claim, studies: Studies) -> Score:
    consulted = _Consulted(studies)
    try:
        evidence = claim.measure(consulted)
    except (NoEvidence, ExtraAxisError) as error:
        return Score(claim, PairedDifference.of([]).interval(), 0, Verdict.INCONCLUSIVE, str(error))
    values = evidence.values.dropna().tolist()
    runs = [
        (studies[name].records[run], weight) for (name, run), weight in evidence.weights.items()
    ]
    diverged = any(record.get("run_flag") == DIVERGED for record, _ in runs)
    scored = [run for run in runs if evidence.is_accuracy and not run[0]["missing"]]
    ours = PairedDifference.of(values, variance_of_test_set(scored)).interval()
    departs = evidence.other_setup
    if departs is None:
        departs = bool(claim.design and any(map(claim.design.is_departed_by, consulted.values())))
    verdict, reason = _verdict(claim, evidence, ours)
    if verdict is not Verdict.NOT_COMPARABLE and diverged:
        verdict, reason = (
            Verdict.INCONCLUSIVE,
            "A run that it needs diverged, and its seed is left out.",
        )
    return Score(claim, ours, len(values), verdict, reason, evidence.scope, not departs)


def _verdict(claim: Claim, evidence: Evidence, ours: Interval) -> tuple[Verdict, str]:
    values, unit = evidence.values, evidence.values.index.name
    if evidence.other_setup:
        return Verdict.NOT_COMPARABLE, "An absolute number, from another set-up."
    if values.isna().any():
        lacking = ", ".join(values.index[values.isna()])
        units = f"{unit}s" if values.isna().sum() > 1 else unit
        return Verdict.INCONCLUSIVE, f"Results are missing for {units} {lacking}."
    if len(values) < 2:
        return Verdict.INCONCLUSIVE, f"One {unit} gives no interval."
    low, high = claim.bounds
    # Two arms stuck at chance also tie exactly, so a tie supports no claim that they are close.
    if not values.round(9).any() and low > -math.inf:
        return Verdict.INCONCLUSIVE, f"Exactly 0 for every {unit}; this run cannot resolve it."
    if low < ours.low and ours.high < high:  # touching a bound decides nothing
        return Verdict.HOLDS, ""
    if ours.high < low or high < ours.low:
        return Verdict.FAILS, ""
    crossed = [f"{bound:g}" for bound in claim.bounds if ours.low <= bound <= ours.high]
    return Verdict.INCONCLUSIVE, f"The interval includes {' and '.join(crossed)}."


def study_runs(design: Design, studies: Studies, name: str) -> pd.DataFrame:
    if not studies[name].records:
        raise NoEvidence(f"Study {name} is not in this run.")
    return design.runs(studies[name])


def runs_in(runs: pd.DataFrame, cell: Mapping[str, str | Sequence[str]]) -> pd.DataFrame:
    """The runs that have one of these values in each of these columns."""
    for key, wanted in cell.items():
        wanted = [wanted] if isinstance(wanted, str) else wanted
        if absent := [option for option in wanted if option not in set(runs[key])]:
            raise NoEvidence(f"This run has no cell with {key} {', '.join(absent)}.")
        runs = runs[runs[key].isin(wanted)]
    return runs


def mean_by(runs: pd.DataFrame, keys: list[str], value: str = "accuracy") -> Evidence:
    """The mean of the runs that share all `keys`, and then of those means for each first key."""
    shares = np.full(len(runs), 1 / max(runs[keys[0]].nunique(), 1))
    shares /= runs.groupby(keys)[value].transform("size").to_numpy()
    values = runs.groupby(keys)[value].agg(lambda own: own.mean(skipna=False))
    shares /= runs[keys[0]].map(values.groupby(keys[0]).size()).to_numpy(float)
    values = values.groupby(keys[0]).agg(lambda own: own.mean(skipna=False))
    weights = dict(zip(zip(runs["study"], runs.index, strict=True), shares, strict=True))
    return Evidence(values, weights=weights, is_accuracy=value == "accuracy")


def per_seed(runs: pd.DataFrame, value: str = "accuracy", **cell: str | Sequence[str]) -> Evidence:
    """Each seed's mean over the runs in `cell`."""
    return mean_by(runs_in(runs, cell), ["seed"], value)


def values_between(runs: pd.DataFrame, key: str, low: float, high: float) -> list[str]:
    """The values of a numeric axis that the run has from `low` to `high`, ascending."""
    found = [value for value in levels(runs[key]) if low <= float(value) <= high]
    if not found:
        limit = f"at most {high:g}" if high < math.inf else f"at least {low:g}"
        raise NoEvidence(f"This run has no cell with {key} of {limit}.")
    return found
