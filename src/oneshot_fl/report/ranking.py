"""Ranks a study's methods under each condition, and tests each against the best."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from oneshot_fl.report.csvfile import SUMMARY, levels
from oneshot_fl.report.study import CollectedStudy, summarize

LEVEL, LEAST_SEEDS = 0.05, 3
BEST, TIED, WORSE, TOO_FEW = "best", "not told apart", "worse", "too few seeds"
COSTS = ["upload_bytes", "download_bytes", "rounds"]
_TESTS = ["standing", "paired_seeds", "p_value", "p_holm"]


def paired_p_value(differences: np.ndarray) -> float:
    """Of the two-sided t-test that their mean is 0."""
    sample = np.round(differences, 9)  # or rounding alone would prove a difference
    error = sample.std(ddof=1) / np.sqrt(len(sample))
    if not error:
        return 0.0 if sample.any() else 1.0
    return float(2 * stdtr(len(sample) - 1, -abs(sample.mean()) / error))


def holm(p_values: np.ndarray) -> np.ndarray:
    """The p-values, adjusted so that the level holds for all of them together."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def row_and_column_axes(study: CollectedStudy) -> tuple[list[str], list[str]]:
    """An axis of a method's own setting makes variants of it. Any other is a condition."""
    axes = study.factors[:-1]
    own = [axis for axis in axes if "." in axis and axis.partition(".")[0] in study.methods]
    return ["method", *own], [axis for axis in axes if axis not in own]


def compare(study: CollectedStudy) -> pd.DataFrame:
    """A row for each method and condition. A method that ignores an axis meets all its values."""
    names, axes = row_and_column_axes(study)
    rows = []
    for condition in _conditions(study.runs, axes):
        runs = study.runs
        for axis, value in condition.items():
            runs = runs[runs[axis].isin([value, ""])]
        rows += [cell | condition for cell in _ranked(study, runs, names)]
    return pd.DataFrame(rows, columns=[*names, *axes, *SUMMARY, *_TESTS, *COSTS])


def _conditions(runs: pd.DataFrame, axes: list[str]) -> Iterator[dict[str, str]]:
    """Those that occur, except where one only leaves out axes of another."""
    found = {tuple(row) for row in runs[axes].to_numpy()}
    ranks = [{v: rank for rank, v in enumerate([*levels(runs[axis]), ""])} for axis in axes]
    for values in sorted(found, key=lambda row: [r[v] for r, v in zip(ranks, row, strict=True)]):
        others = found - {values} if "" in values else ()
        if not any(all(a in (b, "") for a, b in zip(values, o, strict=True)) for o in others):
            yield dict(zip(axes, values, strict=True))


def _ranked(study: CollectedStudy, runs: pd.DataFrame, names: list[str]) -> list[dict[str, Any]]:
    cells = summarize(runs, names).to_dict("records")
    rivals = []
    for cell, (_, own) in zip(cells, runs.groupby(names, sort=False), strict=True):
        cell |= own[COSTS].mean().to_dict() | {"standing": ""}
        is_pooled = not own["clients"].any()
        if cell["seeds"] and study.methods[cell["method"]].competes and not is_pooled:
            rivals.append((cell, own.groupby("seed")["accuracy"].mean()))
    if len(rivals) > 1:
        _judge(rivals)
    return cells


def _judge(rivals: list[tuple[dict[str, Any], pd.Series]]) -> None:
    """Sets each cell's `standing`. One that lacks a seed is not best: that may be the hard one."""

    def merit(cell: dict[str, Any]) -> tuple[bool, float]:
        return cell["seeds"] == most_seeds, round(cell["mean"], 9)

    most_seeds = max(cell["seeds"] for cell, _ in rivals)
    best, its_scores = max(rivals, key=lambda rival: merit(rival[0]))
    tested = []
    for cell, scores in rivals:
        differences = (its_scores - scores).dropna().to_numpy()
        cell |= {"standing": TOO_FEW, "paired_seeds": len(differences)}
        if cell is not best and len(differences) >= LEAST_SEEDS:
            cell["p_value"] = paired_p_value(differences)
            tested.append(cell)
    for cell, adjusted in zip(tested, holm(np.array([c["p_value"] for c in tested])), strict=True):
        cell |= {"p_holm": adjusted, "standing": WORSE if adjusted < LEVEL else TIED}
    for cell, _ in rivals:
        if merit(cell) == merit(best):
            cell["standing"] = BEST
