"""Ranks a study's methods under each condition, and tests each against the best."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import pandas as pd

from oneshot_fl.report.csvfile import SUMMARY, levels
from oneshot_fl.report.significance import (
    LEVEL,
    PairedDifference,
    holm,
    p_values,
    variance_of_test_set,
)
from oneshot_fl.report.study import CollectedStudy, summarize

LEAST_SEEDS = 3
BEST, TIED, WORSE, TOO_FEW = "best", "not told apart", "worse", "too few seeds"
COSTS = ["upload_bytes", "download_bytes", "rounds"]
_TESTS = ["standing", "paired_seeds", "p_value", "p_holm"]


Cell = dict[str, Any]
Runs = Mapping[str, Mapping[str, Any]]
"""The records of a cell's runs, by seed."""
Rival = tuple[Cell, Runs]


def row_and_column_axes(study: CollectedStudy) -> tuple[list[str], list[str]]:
    """An axis of a method's own setting makes variants of it. Any other is a condition."""
    axes = study.factors[:-1]
    own = [axis for axis in axes if "." in axis and axis.partition(".")[0] in study.methods]
    return ["method", *own], [axis for axis in axes if axis not in own]


def compare(study: CollectedStudy) -> pd.DataFrame:
    """A row for each method and condition. A method that ignores an axis meets all its values."""
    names, axes = row_and_column_axes(study)
    rows, columns = [], []
    for condition in _conditions(study.runs, axes):
        runs = study.runs
        for axis, value in condition.items():
            runs = runs[runs[axis].isin([value, ""])]
        rivals: list[Rival] = []
        cells = summarize(runs, names).to_dict("records")
        for cell, (_, own) in zip(cells, runs.groupby(names, sort=False), strict=True):
            cell |= own[COSTS].mean().to_dict() | condition | {"standing": ""}
            competes = study.methods[cell["method"]].competes and own["clients"].any()
            if competes and cell["seeds"] and not cell["seeds_diverged"]:
                seeds = own["seed"][own["accuracy"].notna()]
                rivals.append((cell, {seed: study.records[run] for run, seed in seeds.items()}))
        rows += cells
        columns.append(rivals)
    rank(columns)
    return pd.DataFrame(rows, columns=[*names, *axes, *SUMMARY, *_TESTS, *COSTS])


def rank(columns: list[list[Rival]]) -> None:
    """Set the `standing` of each cell of a table.

    The data pick the best, so any pair might have been tested, and Holm's correction covers all
    pairs of all columns.
    """
    tests: list[tuple[Cell | None, PairedDifference]] = []
    for rivals in (column for column in columns if len(column) > 1):
        # One that lacks a seed is not best: that may be the hard one.
        merits = [(len(runs), round(cell["mean"], 9)) for cell, runs in rivals]
        best, best_runs = rivals[merits.index(max(merits))]
        for (cell, runs), merit in zip(rivals, merits, strict=True):
            cell["standing"] = BEST if merit == max(merits) else TOO_FEW
            cell["paired_seeds"] = len(runs.keys() & best_runs.keys())
        for pair in combinations(rivals, 2):
            (first, first_runs), (second, second_runs) = sorted(
                pair, key=lambda r: r[0] is not best
            )
            if len(first_runs.keys() & second_runs.keys()) >= LEAST_SEEDS:
                shown = second if first is best else None
                tests.append((shown, _difference(first_runs, second_runs)))
    plain = p_values([difference for _, difference in tests])
    for (shown, difference), p_value, adjusted in zip(tests, plain, holm(plain), strict=True):
        if shown is not None:
            shown |= {"p_value": p_value, "p_holm": adjusted}
            if shown["standing"] != BEST:
                shown["standing"] = WORSE if adjusted < LEVEL and difference.mean > 0 else TIED


def _difference(first: Runs, second: Runs) -> PairedDifference:
    pairs = [(run, second[seed]) for seed, run in first.items() if seed in second]
    weighted = [
        (run, sign / len(pairs)) for pair in pairs for run, sign in zip(pair, (1, -1), strict=True)
    ]
    by_seed = [one["measures"]["accuracy"] - other["measures"]["accuracy"] for one, other in pairs]
    return PairedDifference.of(by_seed, variance_of_test_set(weighted))


def _conditions(runs: pd.DataFrame, axes: list[str]) -> Iterator[dict[str, str]]:
    """Those that occur, except where one only leaves out axes of another."""
    found = {tuple(row) for row in runs[axes].to_numpy()}
    ranks = [{v: rank for rank, v in enumerate([*levels(runs[axis]), ""])} for axis in axes]
    for values in sorted(found, key=lambda row: [r[v] for r, v in zip(ranks, row, strict=True)]):
        others = found - {values} if "" in values else ()
        if not any(all(a in (b, "") for a, b in zip(values, o, strict=True)) for o in others):
            yield dict(zip(axes, values, strict=True))
