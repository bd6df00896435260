"""Score a paper's claims against a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.design import Design, ExtraAxisError
from oneshot_fl.report.significance import Interval, Verdict, judge, t_interval
from oneshot_fl.report.study import CollectedStudy, Studies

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
    values: pd.Series  # one per seed; NaN where a run that it needs is missing
    scope: str = ""  # which cells went in
    other_setup: bool | None = None  # set for an absolute number: was its set-up not the paper's?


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
        return Score(claim, t_interval([]), 0, Verdict.INCONCLUSIVE, str(error))
    values = evidence.values.dropna().tolist()
    ours, departs = t_interval(values), evidence.other_setup
    if departs is None:
        departs = bool(claim.design and any(map(claim.design.is_departed_by, consulted.values())))
    verdict, reason = _verdict(claim, evidence, ours)
    if verdict is not Verdict.NOT_COMPARABLE and _rests_on_divergence(claim, evidence, consulted):
        verdict, reason = Verdict.INCONCLUSIVE, "It rests on a run that diverged."
    return Score(claim, ours, len(values), verdict, reason, evidence.scope, not departs)


def _rests_on_divergence(claim: Claim, evidence: Evidence, consulted: Studies) -> bool:
    """Whether the evidence changes when the runs that diverged are taken away."""
    if all(study.without_diverged is study for study in consulted.values()):
        return False
    sound = Studies({name: study.without_diverged for name, study in consulted.items()})
    try:
        return not claim.measure(sound).values.equals(evidence.values)
    except NoEvidence:
        return True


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
    if ours.low == ours.high == 0 and low > -math.inf:
        return Verdict.INCONCLUSIVE, f"Exactly 0 for every {unit}; this run cannot resolve it."
    verdict = judge(ours, low, high)
    if verdict is not Verdict.INCONCLUSIVE:
        return verdict, ""
    crossed = [f"{bound:g}" for bound in claim.bounds if ours.low <= bound <= ours.high]
    return verdict, f"The interval includes {' and '.join(crossed)}."


def study_runs(design: Design, studies: Studies, name: str) -> pd.DataFrame:
    if not studies[name].records:
        raise NoEvidence(f"Study {name} is not in this run.")
    return design.runs(studies[name])


def per_seed(runs: pd.DataFrame, value: str = "accuracy", **cell: str | Sequence[str]) -> pd.Series:
    """Each seed's mean over the runs in `cell`. Subtracting two of these pairs them by seed."""
    for key, wanted in cell.items():
        wanted = [wanted] if isinstance(wanted, str) else wanted
        if absent := [option for option in wanted if option not in set(runs[key])]:
            raise NoEvidence(f"This run has no cell with {key} {', '.join(absent)}.")
        runs = runs[runs[key].isin(wanted)]
    return runs.groupby("seed")[value].agg(lambda values: values.mean(skipna=False))


def values_between(runs: pd.DataFrame, key: str, low: float, high: float) -> list[str]:
    """The values of a numeric axis that the run has from `low` to `high`, ascending."""
    found = [value for value in levels(runs[key]) if low <= float(value) <= high]
    if not found:
        limit = f"at most {high:g}" if high < math.inf else f"at least {low:g}"
        raise NoEvidence(f"This run has no cell with {key} of {limit}.")
    return found
