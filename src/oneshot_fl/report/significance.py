"""Student's t-intervals, and the verdicts that follow from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import stdtrit


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    INCONCLUSIVE = "inconclusive"
    NOT_COMPARABLE = "not comparable"
    SAME_DIRECTION = "same direction at this scale"
    OPPOSITE_DIRECTION = "opposite direction at this scale"


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float


def t_interval(values: Sequence[float]) -> Interval:
    """The mean and its two-sided 95% interval. What too few values cannot give is NaN."""
    if len(values) < 2:
        return Interval(values[0] if len(values) else math.nan, math.nan, math.nan)
    sample = np.round(values, 9)  # or 0.1 + 0.2 - 0.3 on every seed would prove a direction
    mean = float(sample.mean())
    half = float(stdtrit(len(sample) - 1, 0.975) * sample.std(ddof=1) / math.sqrt(len(sample)))
    return Interval(mean, mean - half, mean + half)


def judge(interval: Interval, low: float, high: float) -> Verdict:
    """Whether the true mean lies between `low` and `high`. Touching a bound decides nothing."""
    if low < interval.low and interval.high < high:
        return Verdict.HOLDS
    if interval.high < low or high < interval.low:
        return Verdict.FAILS
    return Verdict.INCONCLUSIVE
