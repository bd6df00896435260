"""A collected study, read back: its runs, their curves, and means over seeds."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from oneshot_fl.methods import METHODS
from oneshot_fl.report.csvfile import (
    DIVERGED,
    FLAG_COUNTS,
    IDENTITY,
    MEASURES,
    OUTCOMES,
    levels,
    read_csv,
)
from oneshot_fl.report.study_file import INPUTS, Traits, checked, read_study_file


@dataclass(frozen=True)
class CollectedStudy:
    name: str
    axes: list[str]
    records: list[dict[str, Any]]  # the runs as study.json lists them, missing ones included
    folder: Path
    digests: dict[str, str] = field(default_factory=dict)  # of its other files, by name
    traits: dict[str, dict[str, Any]] = field(default_factory=dict)  # of its methods, if stored
    tuned: list[str] = field(default_factory=list)  # the axes of `tune`, which are no factors
    grid: dict[str, Any] = field(default_factory=dict)  # what its config sets, and in what order

    @classmethod
    def load(cls, folder: Path) -> "CollectedStudy":
        stored = read_study_file(folder)
        later = stored.get("files", {}), stored.get("methods", {}), stored.get("tuned", [])
        grid = stored.get("grid") or {}
        return cls(stored["study"], stored["axes"], stored["runs"], folder, *later, grid)

    @classmethod
    def empty(cls, name: str) -> "CollectedStudy":
        return cls(name, [], [], Path(name))

    def read(self, name: str, numbers: Sequence[str]) -> pd.DataFrame:
        """One of the study's CSV files. One that has changed since it was collected is refused."""
        return read_csv(checked(self.folder / name, self.digests), numbers)

    @cached_property
    def inputs(self) -> dict[str, list[dict[str, Any]]]:
        """Descriptions of its `datasets` and its starting `weights`."""
        if INPUTS not in self.digests:
            return {"datasets": [], "weights": []}
        return json.loads(checked(self.folder / INPUTS, self.digests).read_bytes())

    @cached_property
    def methods(self) -> dict[str, Traits]:
        names = levels(record["columns"]["method"] for record in self.records)
        known = {name: Traits.of(METHODS.get(name)) for name in names}
        return known | {name: Traits(**traits) for name, traits in self.traits.items()}

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row per planned run, indexed by `run_id`.

        A run that is missing or diverged has NaN for its measures, so it is in no mean.
        """
        rows = [record["columns"] | record.get("measures", {}) for record in self.records]
        frame = pd.DataFrame(rows, columns=[*dict.fromkeys(IDENTITY + self.axes), *MEASURES])
        flags = pd.Series([record.get("run_flag", "") for record in self.records], dtype=object)
        frame = frame.astype(dict.fromkeys(MEASURES, float)).assign(run_flag=flags)
        frame.loc[self.left_out, OUTCOMES] = float("nan")
        return frame

    @cached_property
    def left_out(self) -> list[int]:
        """The `run_id` of each run that is missing or diverged."""
        numbered = enumerate(self.records)
        return [n for n, run in numbered if run["missing"] or run.get("run_flag") == DIVERGED]

    @cached_property
    def curves(self) -> pd.DataFrame:
        types = {"run_id": int, "curve": object, "step": int, "value": float}
        if not self.records:
            return pd.DataFrame(columns=list(types)).astype(types)
        curves = self.read("curves.csv", numbers=["run_id", "step", "value"])
        return curves.loc[~curves["run_id"].isin(self.left_out), list(types)].astype(types)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """Test samples by cell, dataset, true class and predicted class, summed over the seeds."""
        keys = [*dict.fromkeys(["dataset", *self.factors]), "true class", "predicted class"]
        if not self.records or not (
            "confusion.csv" in self.digests or (self.folder / "confusion.csv").exists()
        ):
            return pd.DataFrame(columns=[*keys, "test samples"])
        pairs = self.read("confusion.csv", numbers=["run_id", "count"])
        pairs = pairs[~pairs["run_id"].isin(self.left_out)]
        pairs.columns = ["run_id", *keys[-2:], "test samples"]
        pairs = pairs.astype({"run_id": int}).join(self.runs[keys[:-2]], on="run_id")
        return pairs.groupby(keys, sort=False)["test samples"].sum().reset_index()

    @cached_property
    def factors(self) -> list[str]:
        """The columns that tell runs apart, other than the seed. It ends with `method`."""
        runs = self.runs
        axes = [axis for axis in self.axes if axis not in ("seed", "method")]
        varied = [axis for axis in axes if len(levels(runs[axis])) > 1]
        return [*varied, "method"]


class Studies(dict[str, CollectedStudy]):
    """Studies by name. One that this run lacks is a study with no runs."""

    def __missing__(self, name: str) -> CollectedStudy:
        return CollectedStudy.empty(name)


def load_studies(results: Path, names: Sequence[str]) -> Studies:
    """Read the named studies and no others. One that is not collected yet has no runs."""
    studies = Studies()
    for name in names:
        collected = (results / name / "study.json").exists()
        studies[name] = (
            CollectedStudy.load(results / name) if collected else CollectedStudy.empty(name)
        )
    return studies


def summarize(runs: pd.DataFrame, by: Sequence[str], value: str = "accuracy") -> pd.DataFrame:
    """Per cell: the mean, the sample deviation, and the seeds in them, planned and flagged."""
    flags = {name: runs["run_flag"] == flag for flag, name in FLAG_COUNTS.items()}
    cells = runs.assign(**flags).groupby(list(by), sort=False)
    summary = cells[value].agg(mean="mean", std="std", seeds="count", planned="size")
    return summary.assign(**{name: cells[name].sum() for name in flags}).reset_index()


def where(frame: pd.DataFrame, **values: str) -> pd.DataFrame:
    for key, value in values.items():
        frame = frame[frame[key] == value]
    return frame


def epochs_to_95(curve: pd.Series) -> float:
    """The first step at which a curve, indexed by step, has 95% of its own best value."""
    return float(curve.index[curve >= 0.95 * curve.max()].min())


def drop_from_peak(curve: pd.Series) -> float:
    return float(curve.max() - curve.iloc[-1])


def curve_statistic(
    study: CollectedStudy, name: str, statistic: Callable[[pd.Series], float]
) -> pd.Series:
    """`statistic` of each run's curve `name`, indexed by `run_id`."""
    points = study.curves[study.curves["curve"] == name].set_index("step").sort_index()
    values = {run_id: statistic(run["value"]) for run_id, run in points.groupby("run_id")}
    return pd.Series(values, dtype=float)


def curve_points(study: CollectedStudy, runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """`runs`, each repeated at every step. `value` is NaN for a run that lacks the curve."""
    points = study.curves[study.curves["curve"] == name]
    points = points[points["run_id"].isin(runs.index)]
    steps = pd.DataFrame({"step": sorted(set(points["step"]))}, dtype=int)
    grid = runs.rename_axis("run_id").reset_index().merge(steps, how="cross")
    return grid.merge(points, how="left", on=["run_id", "step"])
