"""A linear head, the one system that every head solves, and its score on hold-out statistics."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads.statistics import Statistics

SHRINKAGES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6)
ROUNDING = 1e-10  # of a second moment: any less variance is what subtracting the mean left behind


@dataclass(frozen=True)
class Head:
    weight: np.ndarray
    """(classes, features)"""
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias


Fit = Callable[[Statistics, HeadSettings], Head]


def feature_units(statistics: Statistics, settings: HeadSettings) -> np.ndarray:
    """Standardising the features is the same as shrinking toward their variances."""
    squares = statistics.squares / statistics.samples
    variances = squares - statistics.mean**2
    return np.where(settings.standardize & (variances > ROUNDING * squares), variances, 1)


def solve_shrunk(
    moments: np.ndarray, targets: np.ndarray, statistics: Statistics, settings: HeadSettings
) -> np.ndarray:
    """Each row of `targets`, times the inverse of (1 − s) M + s (trace M / d) I. Overwrites M."""
    from scipy.linalg import cho_factor, cho_solve  # the clients' jobs have no need of it

    side, unit = len(moments), feature_units(statistics, settings)
    squares = statistics.squares / statistics.samples
    spread = np.mean(moments.diagonal() / unit)
    if spread <= ROUNDING * np.mean(squares / unit):  # as with one sample per class
        moments[:], spread = 0, 1
    moments *= 1 - settings.shrinkage
    moments[np.diag_indices(side)] += settings.shrinkage * spread * unit
    try:
        return cho_solve(cho_factor(moments.T, overwrite_a=True), targets.T).T
    except np.linalg.LinAlgError:
        raise UserError(
            f"shrinkage is {settings.shrinkage:g}, which leaves these features' moments without "
            "an inverse. Raise it, to 0.001 or more."
        ) from None


def gaussian(statistics: Statistics, settings: HeadSettings) -> Head:
    """Linear discriminant analysis."""
    shares = statistics.counts / statistics.samples
    means = statistics.sums / np.maximum(statistics.counts, 1)[:, None]
    within = statistics.second_moments()
    within -= (shares[:, None] * means).T @ means
    weight = solve_shrunk(within, means, statistics, settings)
    with np.errstate(divide="ignore"):  # a class that nobody holds is never predicted
        return Head(weight, np.log(shares) - np.sum(weight * means, axis=1) / 2)


def with_intercept(fit: Fit) -> Fit:
    """A regression on centred features could not otherwise learn how common each class is."""

    def centred_fit(statistics: Statistics, settings: HeadSettings) -> Head:
        head = fit(statistics.centred(), settings)
        shares = statistics.counts / statistics.samples
        return Head(head.weight, head.bias + shares - head.weight @ statistics.mean)

    return centred_fit


def holdout_score(head: Head, held: Statistics) -> float:
    """The share of the one-hot labels' variance that a regression on the head's scores explains, %.

    Unlike accuracy it follows from the statistics, and unlike a squared error it ignores scale.
    """
    shares, mean = held.counts / held.samples, head.weight @ held.mean
    covariance = head.weight @ held.second_moments() @ head.weight.T - np.outer(mean, mean)
    with_labels = held.sums @ head.weight.T / held.samples - np.outer(shares, mean)
    inverse = np.linalg.pinv(covariance, rcond=ROUNDING, hermitian=True)
    return 100 * float(np.sum(with_labels @ inverse * with_labels) / (shares @ (1 - shares)))


def score_shrinkages(
    fit: Fit, trained: Statistics, held: Statistics, settings: HeadSettings
) -> dict[float, float]:
    # With fewer samples, the regression in the score could explain any labels.
    if held.samples < 3 * len(held.counts) or np.count_nonzero(held.counts) < 2:
        raise UserError(
            f"The hold-out has {held.samples} samples of {np.count_nonzero(held.counts)} classes, "
            f"and `tune_shrinkage` needs {3 * len(held.counts)} samples of two or more. "
            "Raise `holdout`, or set `shrinkage` yourself."
        )
    return {
        value: holdout_score(fit(trained, settings.model_copy(update={"shrinkage": value})), held)
        for value in SHRINKAGES
    }
