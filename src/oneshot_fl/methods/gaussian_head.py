"""Linear discriminant analysis on frozen features: a Gaussian per class, with one covariance."""

import numpy as np

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods.heads import as_head
from oneshot_fl.methods.heads.linear import Head, solve_shrunk
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.methods.register import register_method


@register_method(
    "gaussian_head",
    revision=1,
    **as_head("gaussian_head"),
    label="Gaussian head",
    look=("wine", "s"),
)
def run(statistics: Statistics, settings: HeadSettings) -> Head:
    shares = statistics.counts / statistics.samples
    means = statistics.sums / np.maximum(statistics.counts, 1)[:, None]
    within = statistics.second_moments()
    within -= (shares[:, None] * means).T @ means
    weight = solve_shrunk(within, means, statistics, settings)
    with np.errstate(divide="ignore"):  # a class that nobody holds is never predicted
        return Head(weight, np.log(shares) - np.sum(weight * means, axis=1) / 2)
