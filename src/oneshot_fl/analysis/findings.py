"""What a study found, in sentences."""

import pandas as pd

from oneshot_fl.analysis.columns import levels
from oneshot_fl.analysis.intervals import t_interval
from oneshot_fl.analysis.study import Study

MOST_METHODS, MOST_AXES = 4, 3


def findings(study: Study) -> list[str]:
    """How the methods rank, and what each axis changes. Nothing is said across a missing run."""
    runs, axes = study.runs, study.factors[:-1]
    means = runs.groupby("method", sort=False)["accuracy"].agg(lambda v: v.mean(skipna=False))
    if (means := means.dropna().sort_values(ascending=False, kind="stable")).empty:
        return []
    methods = list(means.index[:MOST_METHODS])
    axes = sorted(axes, key=lambda axis: (axis != "weights", axis != "alpha"))
    changes = (_changes(study, axis, methods) for axis in axes[:MOST_AXES])
    return [*filter(None, changes), _ranking(means, averaged=bool(axes))]


def _ranking(means: pd.Series, *, averaged: bool) -> str:
    start = "On average over the study, test" if averaged else "Test"
    parts = [f"{value:.1f}% for {method}" for method, value in means.items()]
    return f"{start} accuracy is {_listed(parts)}."


def _ends(runs: pd.DataFrame, axis: str) -> tuple[str, str, str]:
    """The two values to compare, and the words for going from one to the other."""
    first, *_, last = values = levels(runs[axis])
    if axis == "alpha":
        return last, first, f"As skew grows from α = {last} to {first}"
    if axis == "weights" and "random" in values:
        last = next(value for value in values if value != "random")
        return "random", last, f"With pre-trained weights ({last}) in place of random ones"
    return first, last, f"With {axis} {last} in place of {first}"


def _changes(study: Study, axis: str, methods: list[str]) -> str:
    before, after, words = _ends(study.runs, axis)
    pairing, parts = ["seed", *(factor for factor in study.factors if factor != axis)], []
    for method in methods:
        runs = study.runs[study.runs["method"] == method]
        pairs = runs[runs[axis] == before].merge(runs[runs[axis] == after], on=pairing)
        if pairs.empty:  # the method ignores this axis
            continue
        old, new = (pairs.groupby("seed")[f"accuracy_{side}"].mean() for side in "xy")
        change = _change((new - old).tolist())
        parts.append(f"{method} goes from {old.mean():.1f}% to {new.mean():.1f}% ({change})")
    return f"{words}, {_listed(parts)}." if parts else ""


def _change(by_seed: list[float]) -> str:
    interval = t_interval(by_seed)
    points = f"{interval.mean:+.1f} points"
    if len(by_seed) == 1:
        points += ", one seed"
    elif interval.low <= 0 <= interval.high:
        points += ", within the noise"
    return points.replace("-", "−")


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
