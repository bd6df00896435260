"""The quantities behind FuseFL's claims, each as one value per seed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from oneshot_fl.papers.fusefl.design import DESIGN
from oneshot_fl.report.claims import Evidence, NoEvidence, mean_by, runs_in, study_runs
from oneshot_fl.report.csvfile import levels
from oneshot_fl.report.study import Studies, curve_statistic

Arm = Mapping[str, str | Sequence[str]]
"""The runs that have one of these values in each of these columns."""
_runs = partial(study_runs, DESIGN)
_SPLIT = ["seed", "dataset", "alpha"]


def _on_shared_splits(runs: pd.DataFrame, first: Arm, second: Arm) -> list[pd.DataFrame]:
    arms = [runs_in(runs, arm) for arm in (first, second)]
    splits = [pd.MultiIndex.from_frame(arm[_SPLIT]) for arm in arms]
    arms = [arms[0][splits[0].isin(splits[1])], arms[1][splits[1].isin(splits[0])]]
    if arms[0].empty:
        raise NoEvidence("The two arms share no split.")
    return arms


def _scope(runs: pd.DataFrame) -> str:
    return f"{', '.join(sorted(set(runs['dataset'])))}; α = {', '.join(levels(runs['alpha']))}"


def compare(runs: pd.DataFrame, first: Arm, second: Arm, value: str = "accuracy") -> Evidence:
    """The two arms' difference on each split that both have, then its mean for each seed."""
    one, other = _on_shared_splits(runs, first, second)
    return (mean_by(one, _SPLIT, value) - mean_by(other, _SPLIT, value)).about(_scope(one))


def contrast(studies: Studies, name: str, first: Arm, second: Arm) -> Evidence:
    return compare(_runs(studies, name), first, second)


def cost_ratio(studies: Studies, columns: list[str]) -> Evidence:
    """FuseFL's total of these costs, over that of one-shot averaging on the same split."""
    runs = _runs(studies, "fusefl_costs")
    runs = runs.assign(cost=runs[columns].sum(axis=1, skipna=False))
    fused, averaged = _on_shared_splits(runs, {"method": "fusefl"}, {"method": "fedavg_oneshot"})
    base = fused.join(averaged.groupby(_SPLIT)["cost"].mean().rename("base"), on=_SPLIT)["base"]
    ratios = mean_by(fused.assign(ratio=fused["cost"] / base), _SPLIT, "ratio")
    weights = {**mean_by(averaged, _SPLIT).weights, **ratios.weights}
    return replace(ratios, scope=_scope(fused), weights=weights)


def probe_change(studies: Studies, curve: str, against: Arm) -> Evidence:
    """A probe's mean over the depths: the fused model's minus the other's."""
    runs = _runs(studies, "fusefl_probes")
    means = curve_statistic(studies["fusefl_probes"], curve, pd.Series.mean)
    runs = runs.assign(value=means.reindex(runs.index))
    return compare(runs, {**fusing(runs), "method": "probe"}, against, "value")


def fusing(runs: pd.DataFrame) -> Arm:
    if stages := [value for value in levels(runs["fusefl.stages"]) if value != "1"]:
        return {"method": "fusefl", "fusefl.stages": stages}
    raise NoEvidence("This run has no cell with fusefl.stages above 1.")


def fusion_gain(studies: Studies, calibrate: str) -> Evidence:
    runs, alike = _runs(studies, "fusefl_ablation"), {"fusefl.calibrate": calibrate}
    return compare(runs, {**fusing(runs), **alike}, {"fusefl.stages": "1", **alike})


def calibration_gain(studies: Studies) -> Evidence:
    runs = _runs(studies, "fusefl_ablation")
    with_, without = ({**fusing(runs), "fusefl.calibrate": value} for value in ("true", "false"))
    return compare(runs, with_, without)


def spurious_loss(studies: Studies, arm: Arm | None) -> Evidence:
    """Accuracy without stamps minus that with them, for this arm or else for the fused model."""
    runs = _runs(studies, "fusefl_spurious")
    stamped = [value for value in levels(runs["spurious_clients"]) if value != "0"]
    if not stamped:
        raise NoEvidence("This run has no cell with spurious_clients above 0.")
    arm = arm or fusing(runs)
    return compare(runs, {**arm, "spurious_clients": "0"}, {**arm, "spurious_clients": stamped})


def spurious_protection(studies: Studies, against: Arm) -> Evidence:
    other, fused = spurious_loss(studies, against), spurious_loss(studies, None)
    return (other - fused).about(fused.scope)
