"""Finds the runs behind each claim, by scoring it on stand-in numbers with some runs taken away.

So a claim needs no list of its cells, which could drift from what its measure reads.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from oneshot_fl.papers import PAPER_TARGETS, curve_lengths
from oneshot_fl.papers.catalog import PAPERS
from oneshot_fl.plan.goals import Goal, missing_from
from oneshot_fl.plan.plan import Plan, PlannedStudy, Row
from oneshot_fl.report.claims import Claim, NoEvidence
from oneshot_fl.report.csvfile import IDENTITY, MEASURES, as_text
from oneshot_fl.report.design import ExtraAxisError
from oneshot_fl.report.study import CollectedStudy, Studies

_MOST_POINTS = 3  # no claim asks for a longer curve


class _StandIn:
    """A planned study as if it had finished, with random numbers for results."""

    def __init__(self, name: str, planned: PlannedStudy) -> None:
        self.rows, random = planned.rows, np.random.default_rng(0)
        keys = dict.fromkeys([*IDENTITY, *planned.axes])
        records = [
            {
                "columns": {key: as_text(row.run.columns.get(key)) for key in keys},
                "settings": row.run.settings,
                "measures": dict(zip(MEASURES, 1 + random.random(len(MEASURES)), strict=True)),
                "missing": None,
            }
            for row in self.rows
        ]
        self.study = CollectedStudy(name, planned.axes, records, Path(name))
        vars(self.study)["curves"] = pd.DataFrame(
            [
                (run_id, curve, step, 1 + random.random())
                for run_id, row in enumerate(self.rows)
                for curve, length in curve_lengths(row.run.settings).items()
                for step in range(min(length, _MOST_POINTS))
            ],
            columns=["run_id", "curve", "step", "value"],
        )
        self.slices = list(self._slices())

    def _slices(self) -> Iterator[tuple[set[int], CollectedStudy]]:
        """For each value of each axis: its runs, and the study without their results."""
        runs, curves = self.study.runs, self.study.curves
        for axis in dict.fromkeys(["method", *self.study.axes]):
            if axis == "seed" or runs[axis].nunique() == 1:
                continue
            for ids in runs.groupby(axis).groups.values():
                gaps = replace(self.study)
                vars(gaps).update(runs=runs.copy(), curves=curves[~curves["run_id"].isin(ids)])
                gaps.runs.loc[ids, MEASURES] = math.nan
                yield set(ids), gaps


class _Asked(Studies):
    def __init__(self, study: Callable[[str], CollectedStudy]) -> None:
        self._study = study

    def __missing__(self, name: str) -> CollectedStudy:
        return self.setdefault(name, self._study(name))


def claims_of(plan: Plan) -> list[Claim]:
    present = [paper for paper in PAPERS if paper.design.grids.keys() & plan.studies.keys()]
    return [claim for paper in present for claim in paper.claims()]


class ClaimGoals:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._stand_in = cache(lambda name: _StandIn(name, plan.studies[name]))

    def _study(self, name: str) -> CollectedStudy:
        return (
            self._stand_in(name).study if name in self._plan.studies else CollectedStudy.empty(name)
        )

    def of(self, claim: Claim) -> Goal:
        asked = _Asked(self._study)
        try:
            evidence = claim.measure(asked)
        except (NoEvidence, ExtraAxisError) as error:
            return Goal("claim", claim.text, [], obstacle=str(error))
        rows: list[Row] = []
        for name in [name for name in asked if name in self._plan.studies]:
            stand_in, unused = self._stand_in(name), set()
            for ids, gaps in stand_in.slices:
                if claim.measure(Studies(asked, **{name: gaps})).values.equals(evidence.values):
                    unused |= ids
            rows += [row for run_id, row in enumerate(stand_in.rows) if run_id not in unused]
        obstacle = missing_from(rows)
        if evidence.other_setup:
            obstacle = "An absolute number, from another set-up."
        elif len(evidence.values) < 2 or evidence.values.isna().any():
            obstacle = "This config has too few seeds for it."
        return Goal("claim", claim.text, rows, evidence.values.index.name != "seed", obstacle)

    def checked(self, figure: Goal) -> Goal:
        """A paper's figure is not drawn if one of its studies has an axis that the paper lacks."""
        try:
            for paper in PAPERS:
                for name in paper.design.grids.keys() & PAPER_TARGETS.get(figure.name, ()):
                    paper.design.runs(self._study(name))
        except ExtraAxisError as error:
            return replace(figure, obstacle=str(error))
        return figure
