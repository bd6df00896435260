"""What a study found, in sentences."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.report.appearance import axis_label, cell_label, method_label, value_label
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.notes import listed
from oneshot_fl.report.significance import (
    LEVEL,
    PairedDifference,
    holm,
    p_values,
    variance_of_test_set,
)
from oneshot_fl.report.study import CollectedStudy

MOST_METHODS, MOST_AXES, MOST_VALUES = 4, 3, 5
_REFERENCES = ("base", "default", "random", "final", "iid")


def findings(study: CollectedStudy) -> list[str]:
    """What each axis changes, and the methods' means. One that lacks a sound run is left out."""
    means = study.runs.groupby("method")["accuracy"].agg(lambda each: each.mean(skipna=False))
    methods = list(means.dropna().sort_values(ascending=False, kind="stable").index)
    axes = sorted(study.factors[:-1], key=lambda axis: (axis != "weights", axis != "alpha"))
    found = [each for axis in axes[:MOST_AXES] for each in _changes(study, axis, methods)]
    changes = _sentences(found)
    ranked = [method for method in methods if study.methods[method].competes]
    return changes + ([_ranking(study, ranked)] if len(ranked) > bool(changes) else [])


def _ranking(study: CollectedStudy, methods: list[str]) -> str:
    """An axis that only some methods have may hold a control, so it gives a range and no mean."""
    runs, axes, parts = study.runs, study.factors[:-1], []
    own = [axis for axis in axes if axis != "alpha" and (runs[axis] == "").any()]
    for method in methods:
        means = runs[runs["method"] == method].groupby(["method", *own])["accuracy"].mean()
        span = dict.fromkeys(f"{value:.1f}%" for value in (means.min(), means.max()))
        parts.append(f"{' to '.join(span)} for {method_label(method)}")
    shared = [axis_label(axis) for axis in axes if axis not in own]
    start = f"On average over {listed(shared)}, test" if shared else "Test"
    return f"{start} accuracy is {listed(parts)}."


def _comparisons(runs: pd.DataFrame, axis: str) -> Iterator[tuple[str, str, str]]:
    """A number's two ends, or each name against the reference, with the words for that step."""
    values = levels(runs[axis])
    if axis == "alpha":
        ends = f"{cell_label({axis: values[-1]})} to {value_label(axis, values[0])}"
        yield values[-1], values[0], f"As skew grows from {ends}"
        return
    references = (*_REFERENCES, DEFAULTS.get(axis) if "." in axis else None)  # a method's own
    first = next((value for value in values if value in references), values[0])
    others = [value for value in values if value != first]
    is_number = axis in DEFAULTS and others[-1][0].isdigit()
    for other in others[-1:] if is_number else others[:MOST_VALUES]:
        new, old = value_label(axis, other), value_label(axis, first)
        step = f"{new} weights" if axis == "weights" else f"{axis_label(axis)} {new}"
        yield first, other, f"With {step} in place of {old}"


@dataclass(frozen=True)
class _Change:
    step: str  # the words that start its sentence
    span: str
    difference: PairedDifference


def _changes(study: CollectedStudy, axis: str, methods: list[str]) -> Iterator[_Change]:
    for before, after, words in _comparisons(study.runs, axis):
        for method in methods:
            runs = study.runs[study.runs["method"] == method].reset_index(names="run_id")
            arms = [runs[runs[axis] == value] for value in (before, after)]
            # An arm that ignores an axis pairs with each of the other arm's values.
            shared = [f for f in study.factors if f != axis and all(all(arm[f]) for arm in arms)]
            if (pairs := pd.merge(*arms, on=["seed", *shared])).empty:
                continue
            old, new = (pairs.groupby("seed")[f"accuracy_{side}"].mean() for side in "xy")
            shares = 1 / len(old) / pairs.groupby("seed")["seed"].transform("size")
            variance = variance_of_test_set(
                (study.records[run_id], sign * share)
                for side, sign in (("x", -1), ("y", 1))
                for run_id, share in zip(pairs[f"run_id_{side}"], shares, strict=True)
            )
            span = f"{method_label(method)} goes from {old.mean():.1f}% to {new.mean():.1f}%"
            yield _Change(words, span, PairedDifference.of((new - old).tolist(), variance))


def _sentences(changes: list[_Change]) -> list[str]:
    """The data pick the methods that are named, so the correction covers all of the changes."""
    tested = [change for change in changes if change.difference.seeds > 1]
    adjusted = iter(holm(p_values([change.difference for change in tested])))
    parts = defaultdict(list)
    for change in changes:
        points = f"{change.difference.mean:+z.1f} points".replace("-", "−")
        if change.difference.seeds == 1:
            points += ", one seed"
        elif next(adjusted) >= LEVEL:
            points += ", within the noise"
        parts[change.step].append(f"{change.span} ({points})")
    return [f"{step}, {listed(own[:MOST_METHODS])}." for step, own in parts.items()]
