"""From a declared target to its numbers: the runs that it picks, and their means over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from oneshot_fl.config.targets import Target
from oneshot_fl.report.appearance import MEASURE_LABELS
from oneshot_fl.report.csvfile import DIVERGED, as_text, levels
from oneshot_fl.report.design import ExtraAxisError
from oneshot_fl.report.study import CollectedStudy, curve_points, summarize

Key = tuple[str, ...]
"""A value for each of some settings. It is empty where a method ignores the setting."""


def spelt(value: object) -> str:
    """A declaration's value, as a study's columns have it."""
    return "unset" if value is None else as_text(value)


def keys_in(frame: pd.DataFrame, axes: Sequence[str]) -> list[Key]:
    return [tuple(row) for row in frame[list(axes)].to_numpy()]


def _fits(key: Key, other: Key) -> bool:
    return all(value in (theirs, "") for value, theirs in zip(key, other, strict=True))


def ordered_keys(
    runs: pd.DataFrame, axes: Sequence[str], first: Mapping | None = None
) -> list[Key]:
    """The values that these settings take together, without the incomplete ones.

    Those that `first` lists lead. Then numbers ascend, and names are in order of appearance.
    """
    found, orders = set(keys_in(runs, axes)), []
    whole = [k for k in found if "" not in k or not any(_fits(k, o) for o in found - {k})]
    for axis in axes:
        chosen = map(spelt, (first or {}).get(axis, ()))
        orders.append([*chosen, *levels(runs[axis][runs[axis] != "unset"]), "unset", ""])
    return sorted(whole, key=lambda key: list(map(list.index, orders, key)))


def of_methods(study: CollectedStudy, axes: Sequence[str]) -> list[str]:
    """`method` and the methods' own settings, which make variants of them."""
    return [a for a in axes if a == "method" or ("." in a and a.split(".")[0] in study.methods)]


def _whole_mean(values: pd.Series) -> float:
    return values.mean(skipna=False)


@dataclass(frozen=True)
class View:
    """One measure of a target. A heatmap's settings are on `x` and `hue` here."""

    target: Target
    study: CollectedStudy
    runs: pd.DataFrame
    """The study's, indexed by `run_id`."""
    measure: str = "accuracy"
    costs: tuple[str, ...] = ()
    """Further measures of each cell, such as the one that a scatter has on `x`."""

    @property
    def channels(self) -> dict[str, list[str]]:
        target = self.target
        x = [] if target.kind in ("scatter", "curve") else target.x
        return {"row": target.row, "col": target.col, "hue": target.hue, "x": x}

    @property
    def axes(self) -> list[str]:
        return [axis for channel in self.channels.values() for axis in channel]

    @cached_property
    def picked(self) -> pd.DataFrame:
        """The runs that `where` leaves. It keeps a method that ignores the setting."""
        runs = self.runs
        for axis, values in self.target.where.items():
            runs = runs[runs[axis].isin([*map(spelt, values), ""])]
        return runs

    def keys(self, axes: Sequence[str], runs: pd.DataFrame | None = None) -> list[Key]:
        return ordered_keys(self.picked if runs is None else runs, axes, self.target.where)

    @cached_property
    def placed(self) -> pd.DataFrame:
        """The picked runs in order. One that ignores a shown setting stands under each value."""
        runs = self.picked
        for name in ("hue", "col", "row"):
            axes = self.channels[name]
            if self.target.is_table:  # it is ranked under each condition, also beside `method`
                runs = self._repeated(
                    runs, [a for a in axes if a not in of_methods(self.study, axes)]
                )
            runs = self._repeated(runs, axes)
        self._refuse_averaging(whole := self._repeated(runs, self.channels["x"]))
        # A line draws a level instead, but a change has another baseline at each value.
        runs = runs if self.target.kind == "line" and self.measure != "change" else whole
        ranks = [
            [order.get(key, len(order)) for key in keys_in(runs, axes)]
            for axes in reversed(self.channels.values())
            for order in [{key: rank for rank, key in enumerate(self.keys(axes, runs))}]
        ]
        return runs.iloc[np.lexsort(ranks)]

    def _repeated(self, runs: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
        if not axes:
            return runs
        keys, own = self.keys(axes, runs), keys_in(runs, axes)
        fitting = {one: [key for key in keys if _fits(one, key)] for one in set(own)}
        runs = runs.iloc[[row for row, one in enumerate(own) for _ in fitting[one]]].copy()
        runs[axes] = pd.DataFrame(
            [key for one in own for key in fitting[one]], runs.index, axes, object
        )
        return runs

    def _refuse_averaging(self, runs: pd.DataFrame) -> None:
        cells, allowed = runs.groupby(["study", *self.axes]), (*self.axes, *self.target.average)
        for axis in self.study.factors:
            if axis not in allowed and (cells[axis].nunique() > 1).any():
                values = levels(runs[axis])
                places = "`row` or `col`" if self.target.is_table else "`hue`, `row` or `col`"
                raise ExtraAxisError(
                    f"Study {self.study.name} also varies {axis} ({', '.join(values)}), and a "
                    f"mean over that would mislead. Put it on {places}, pick one value with "
                    f"`where: {{{axis}: {values[0]}}}`, or ask for the mean with `average: {axis}`."
                )

    def _is_baseline(self, runs: pd.DataFrame) -> pd.Series:
        baseline = self.target.baseline
        return (runs[list(baseline)] == [*map(spelt, baseline.values())]).all(axis=1)

    def bases(self, runs: pd.DataFrame) -> pd.Series:
        """For each run, the `run_id` of the baseline with its seed and its other settings."""
        bases = self.runs[self._is_baseline(self.runs)]
        others = (axis for axis in self.study.factors if axis not in self.target.baseline)
        pairing = ["seed", *(axis for axis in others if bases[axis].any())]
        found = dict(zip(keys_in(bases, pairing), bases.index, strict=True))
        return pd.Series([found.get(key, -1) for key in keys_in(runs, pairing)], runs.index, int)

    @cached_property
    def measured(self) -> pd.DataFrame:
        """The placed runs with their `value`, except finished ones that have no such measure."""
        runs, study = self.placed, self.study
        if "total_bytes" in (self.measure, *self.costs):
            runs = runs.assign(total_bytes=runs["upload_bytes"] + runs["download_bytes"])
        if self.measure == "change":
            runs = runs[~self._is_baseline(runs)]
            runs = runs[(self.bases(runs) >= 0).to_numpy()]
            base = self.runs.loc[self.bases(runs)].set_index(runs.index)
            flags = runs["run_flag"].mask(base["run_flag"] == DIVERGED, DIVERGED)
            return runs.assign(value=runs["accuracy"] - base["accuracy"], run_flag=flags)
        if self.target.kind == "curve":
            having = study.curves.loc[study.curves["curve"] == self.measure, "run_id"]
            return runs[runs.index.isin([*set(having), *study.left_out])]
        runs = runs.assign(value=runs[self.measure])
        return runs[runs["value"].notna() | runs.index.isin(study.left_out)]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """What is drawn, and what the CSV file holds."""
        runs, keys = self.measured, ["study", *self.axes]
        if self.target.kind == "curve":
            runs, keys = curve_points(self.study, runs, self.measure), [*keys, "step"]
        if self.target.average:  # a seed that lacks one of its runs has no mean
            means = dict.fromkeys(["value", *self.costs], _whole_mean) | {"run_flag": "max"}
            seeds = runs.groupby([*dict.fromkeys([*keys, "seed"])], sort=False)
            runs = seeds.agg(means).reset_index()
        cells, grouped = summarize(runs, keys, "value"), runs.groupby(keys, sort=False)
        for cost in self.costs:
            cells[[cost, f"{cost}_std"]] = grouped[cost].agg(["mean", "std"]).to_numpy()
        return cells.drop(columns="study")


def views_of(target: Target, study: CollectedStudy, runs: pd.DataFrame | None = None) -> list[View]:
    """A view for each measure. `runs` stand in for the study's own."""
    runs = study.runs if runs is None else runs
    if target.kind == "heatmap":
        target = target.model_copy(update=_as_matrix(target))
    across = [(x,) for x in target.x] if target.kind == "scatter" else [()]
    return [View(target, study, runs, *each) for each in product(target.y or ["accuracy"], across)]


def _as_matrix(target: Target) -> Mapping[str, list[str]]:
    """A heatmap is declared with settings on `x` and `y`, or as a table is."""
    if target.y and target.y[0] not in MEASURE_LABELS:
        return {"hue": target.y, "y": target.hue}
    across = {} if target.x else {"x": target.col, "col": []}
    return across | ({} if target.hue else {"hue": target.row, "row": []})


def run_ids(views: Sequence[View]) -> list[int]:
    """Of the runs that they rest on, with the baselines."""
    used = {run for view in views for run in view.picked.index}
    used |= {run for view in views if view.measure == "change" for run in view.bases(view.picked)}
    return sorted(used - {-1})


def shown_runs(views: Sequence[View]) -> CollectedStudy:
    """Their study with just those runs, for captions and notes."""
    study = views[0].study
    return replace(study, records=[study.records[run] for run in run_ids(views)])


def numbers_of(views: Sequence[View], cells: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
    """Their cells, or these in their place, with each row's measure as its `quantity`."""
    name = "measure" if "quantity" in views[0].study.axes else "quantity"
    parts, measures = cells or [view.cells for view in views], [view.measure for view in views]
    return pd.concat(parts, keys=measures, names=[name]).reset_index(0).reset_index(drop=True)
