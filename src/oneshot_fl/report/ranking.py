"""Ranks a study's methods under each condition, and tests each against the best."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from oneshot_fl.report.significance import (
    LEVEL,
    PairedDifference,
    holm,
    p_values,
    variance_of_test_set,
)
from oneshot_fl.report.view import View, keys_in

LEAST_SEEDS = 3
BEST, TIED, WORSE, TOO_FEW = "best", "not told apart", "worse", "too few seeds"
TESTS = ["standing", "paired_seeds", "p_value", "p_holm"]


Cell = dict[str, Any]
Runs = Mapping[str, Sequence[Mapping[str, Any]]]
"""The records of a cell's runs, by seed. A seed has several only where a table averages."""
Rival = tuple[Cell, Runs]


def ranked(view: View, rivalry: Sequence[str]) -> pd.DataFrame:
    """The view's cells, each with its standing among those that differ only in `rivalry`."""
    study, cells = view.study, view.cells.assign(standing="").to_dict("records")
    conditions = keys_in(view.cells, [axis for axis in view.axes if axis not in rivalry])
    groups = view.measured.groupby(["study", *view.axes], sort=False)
    columns: dict[object, list[Rival]] = {}
    for cell, condition, (_, own) in zip(cells, conditions, groups, strict=True):
        competes = all(study.methods[m].competes for m in own["method"]) and own["clients"].all()
        if rivalry and competes and cell["seeds"] and not cell["seeds_diverged"]:
            whole = ((s, runs) for s, runs in own.groupby("seed") if runs["value"].notna().all())
            records = {seed: [study.records[run] for run in runs.index] for seed, runs in whole}
            columns.setdefault(condition, []).append((cell, records))
    rank(list(columns.values()))
    return pd.DataFrame(cells, columns=[*view.cells.columns, *TESTS])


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
    seeds = [
        [
            (run, sign / len(side[seed]))
            for side, sign in ((first, 1), (second, -1))
            for run in side[seed]
        ]
        for seed in first
        if seed in second
    ]
    by_seed = [sum(run["measures"]["accuracy"] * share for run, share in own) for own in seeds]
    weighted = [(run, share / len(seeds)) for own in seeds for run, share in own]
    return PairedDifference.of(by_seed, variance_of_test_set(weighted))
