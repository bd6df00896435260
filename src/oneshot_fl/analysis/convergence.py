"""What a run's curves say about how fast it learnt."""

from collections.abc import Callable

import pandas as pd

from oneshot_fl.analysis.study import Study


def epochs_to_95(curve: pd.Series) -> float:
    """The first step at which a curve, indexed by step, has 95% of its own best value."""
    return float(curve.index[curve >= 0.95 * curve.max()].min())


def drop_from_peak(curve: pd.Series) -> float:
    return float(curve.max() - curve.iloc[-1])


def curve_statistic(study: Study, name: str, statistic: Callable[[pd.Series], float]) -> pd.Series:
    """`statistic` of each run's curve `name`, indexed by `run_id`."""
    points = study.curves[study.curves["curve"] == name].set_index("step").sort_index()
    values = {run_id: statistic(run["value"]) for run_id, run in points.groupby("run_id")}
    return pd.Series(values, dtype=float)


def curve_points(study: Study, runs: pd.DataFrame, name: str) -> pd.DataFrame:
    """`runs`, each repeated at every step. `value` is NaN for a run that lacks the curve."""
    points = study.curves[study.curves["curve"] == name]
    points = points[points["run_id"].isin(runs.index)]
    steps = pd.DataFrame({"step": sorted(set(points["step"]))}, dtype=int)
    grid = runs.rename_axis("run_id").reset_index().merge(steps, how="cross")
    return grid.merge(points, how="left", on=["run_id", "step"])
