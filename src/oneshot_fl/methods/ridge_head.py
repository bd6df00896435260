"""Ridge regression from frozen features to one-hot labels: (Σxxᵀ + λI) W = Σxyᵀ.

With shrinkage s, λ is s / (1 − s) times the mean eigenvalue of Σxxᵀ.
"""

import numpy as np

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods.heads import as_head
from oneshot_fl.methods.heads.linear import Head, solve_shrunk
from oneshot_fl.methods.heads.statistics import Statistics
from oneshot_fl.methods.register import register_method


@register_method(
    "ridge_head",
    revision=1,
    **as_head("ridge_head"),
    has_logits=False,
    label="Ridge head",
    look=("sky", "D"),
)
def run(statistics: Statistics, settings: HeadSettings) -> Head:
    targets = (1 - settings.shrinkage) * statistics.sums / statistics.samples
    weight = solve_shrunk(statistics.second_moments(), targets, statistics, settings)
    return Head(weight, np.where(statistics.counts, 0, -np.inf))
