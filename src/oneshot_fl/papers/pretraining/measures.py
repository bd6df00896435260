"""The quantities behind the pre-training report's claims, each as one value per seed."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import pandas as pd

from oneshot_fl.papers.pretraining.design import DESIGN, SEEDS, WEIGHTS
from oneshot_fl.report.claims import (
    Evidence,
    NoEvidence,
    mean_by,
    per_seed,
    study_runs,
    values_between,
)
from oneshot_fl.report.csvfile import as_text, levels
from oneshot_fl.report.study import (
    CollectedStudy,
    Studies,
    curve_statistic,
    drop_from_peak,
    epochs_to_95,
    where,
)

_runs = partial(study_runs, DESIGN)
# Picks the α values that a claim is about, from those that the run has.
Alphas = Callable[[pd.DataFrame], list[str]]


def every_alpha(runs: pd.DataFrame) -> list[str]:
    return values_between(runs, "alpha", 0, math.inf)


def skewed(runs: pd.DataFrame) -> list[str]:
    return values_between(runs, "alpha", 0, 0.1)


def most_skewed(runs: pd.DataFrame) -> list[str]:
    return skewed(runs)[:1]


def most_even(runs: pd.DataFrame) -> list[str]:
    return values_between(runs, "alpha", 1, math.inf)[-1:]


def _scope(alphas: list[str]) -> str:
    return f"α = {', '.join(alphas)}"


def contrast(
    studies: Studies, name: str, axis: str, arms: tuple[str, str], alphas: Alphas, **cell: str
) -> Evidence:
    """The accuracy of the first arm of `axis` minus that of the second."""
    runs = _runs(studies, name)
    chosen = alphas(runs)
    first, second = (
        per_seed(runs, "accuracy", method="nn", alpha=chosen, **cell, **{axis: arm}) for arm in arms
    )
    return (first - second).about(_scope(chosen))


def gap_narrowing(studies: Studies, method: str) -> Evidence:
    """The accuracy lost to skew from random weights, minus that lost from pre-trained ones."""
    runs = _runs(studies, "heterogeneity")
    low, high = most_skewed(runs), most_even(runs)
    random, pretrained = (
        per_seed(runs, method=method, weights=weights, alpha=high)
        - per_seed(runs, method=method, weights=weights, alpha=low)
        for weights in WEIGHTS
    )
    return (random - pretrained).about(f"α = {high[0]} against {low[0]}")


def _with_resnet18(studies: Studies) -> str:
    """Figure 1's study has the same ResNet-18 ensembles, at fewer α."""
    return "model_size" if studies["model_size"].records else "heterogeneity"


def pretraining_gain(studies: Studies) -> Evidence:
    arms = ("imagenet", "random")
    return contrast(studies, _with_resnet18(studies), "weights", arms, skewed, model="resnet18")


def resnet50_gain(studies: Studies, weights: str, alphas: Alphas = every_alpha) -> Evidence:
    arms = ("resnet50", "resnet18")
    return contrast(studies, "model_size", "model", arms, alphas, weights=weights)


def resnet8_gain(studies: Studies) -> Evidence:
    small, large = _runs(studies, "resnet8"), _runs(studies, "model_size")
    if _data(studies["resnet8"]) != _data(studies["model_size"]):
        raise NoEvidence("Studies resnet8 and model_size split different data, so do not pair.")
    runs = pd.concat([where(small, model="resnet8"), where(large, model="resnet18")])
    for key in ("alpha", "seed"):
        runs = runs[runs[key].isin(set(small[key]) & set(large[key]))]
    alphas = skewed(runs)
    eight, eighteen = (
        per_seed(runs, method="nn", weights="random", model=model, alpha=alphas)
        for model in ("resnet8", "resnet18")
    )
    return (eight - eighteen).about(_scope(alphas))


def _data(study: CollectedStudy) -> set[tuple[str, ...]]:
    """What, with α and the seed, decides a study's splits."""
    keys = ("dataset", "clients", "train_size", "test_size", "partition")
    described = (record["settings"] | record["columns"] for record in study.records)
    return {tuple(as_text(run.get(key)) for key in keys) for run in described}


def regularizer_gain(studies: Studies, regularizer: str) -> Evidence:
    arms = (regularizer, "base")
    return contrast(studies, "regularization", "regularizer", arms, every_alpha, weights="imagenet")


def affinity_gain(studies: Studies) -> Evidence:
    runs = _runs(studies, "affinity")
    strengths = _strengths(runs)
    with_term = per_seed(runs, method="nn", weights="imagenet", affinity=strengths)
    without = per_seed(runs, method="nn", weights="imagenet", affinity="0")
    return (with_term - without).about(f"λ = {', '.join(strengths)}")


def stronger_affinity_gain(studies: Studies) -> Evidence:
    runs = _runs(studies, "affinity")
    weakest, *stronger = _strengths(runs)
    if not stronger:
        raise NoEvidence("This run has only one affinity above 0.")
    arms = (stronger[-1], weakest)
    gain = contrast(studies, "affinity", "affinity", arms, every_alpha, weights="imagenet")
    return gain.about(f"λ = {arms[0]} against {arms[1]}")


def _strengths(runs: pd.DataFrame) -> list[str]:
    if strengths := [value for value in levels(runs["affinity"]) if float(value) > 0]:
        return strengths
    raise NoEvidence("This run has no affinity above 0.")


def final_checkpoint_gain(studies: Studies) -> Evidence:
    runs = _runs(studies, "checkpoints")
    final, best_local = (
        per_seed(runs, method=["weighted_average", "nn"], checkpoint=checkpoint)
        for checkpoint in ("final", "best_local")
    )
    return (final - best_local).about(_scope(every_alpha(runs)))


def _curve_runs(studies: Studies, curve: str, statistic: Callable, points: int) -> pd.DataFrame:
    """The final weighted averages, with `statistic` of their curve as `value`."""
    runs, study = _runs(studies, "checkpoints"), studies["checkpoints"]
    runs = where(runs, method="weighted_average", checkpoint="final")
    if runs.empty:
        raise NoEvidence("This run has no weighted_average of final checkpoints.")
    lengths = curve_statistic(study, curve, len).reindex(runs.index).fillna(0)
    if (lengths[runs["accuracy"].notna()] < points).any():
        raise NoEvidence(f"It takes {points} or more points of {curve}, and this run has fewer.")
    return runs.assign(value=curve_statistic(study, curve, statistic).reindex(runs.index))


def late_decline(studies: Studies) -> Evidence:
    runs = _curve_runs(studies, "ensemble_accuracy", drop_from_peak, points=3)
    return per_seed(runs, "value").about(_scope(every_alpha(runs)))


def curve_change(
    studies: Studies, curve: str, statistic: Callable = epochs_to_95, alphas: Alphas = every_alpha
) -> Evidence:
    """A curve's statistic from pre-trained weights, minus that from random ones."""
    runs = _curve_runs(studies, curve, statistic, points=2)
    chosen = alphas(runs)
    random, pretrained = (per_seed(runs, "value", weights=w, alpha=chosen) for w in WEIGHTS)
    return (pretrained - random).about(_scope(chosen))


def speedup_by_skew(studies: Studies) -> Evidence:
    low, high = (
        curve_change(studies, "ensemble_accuracy", alphas=end) for end in (most_skewed, most_even)
    )
    return (high - low).about(f"{low.scope} against {high.scope}")


def seed_91_deficit(studies: Studies) -> Evidence:
    """This claim compares seeds, so it pairs by regularizer."""
    runs = where(_runs(studies, "regularization"), method="nn", weights="imagenet", alpha="0.05")
    if not set(SEEDS) <= set(runs["seed"]):
        raise NoEvidence("It takes pre-trained runs of seeds 90, 91 and 92 at α = 0.05.")
    others = runs[runs["seed"].isin(["90", "92"])].sort_values("accuracy", na_position="first")
    lower = mean_by(others.drop_duplicates("regularizer"), ["regularizer"])
    deficit = mean_by(where(runs, seed="91"), ["regularizer"]) - lower
    return deficit.about("α = 0.05, paired by regularizer")


def accuracy(studies: Studies, weights: str) -> Evidence:
    study = studies[_with_resnet18(studies)]
    runs = _runs(studies, study.name)
    alphas = most_skewed(runs)
    values = per_seed(runs, method="nn", model="resnet18", weights=weights, alpha=alphas)
    used = where(runs, method="nn", model="resnet18", weights=weights).index
    arm = CollectedStudy(
        study.name, study.axes, [study.records[run_id] for run_id in used], study.folder
    )
    other_setup = alphas != ["0.05"] or bool(DESIGN.setting_differences([arm]))
    return replace(values, scope=_scope(alphas), other_setup=other_setup)
