"""Linear discriminant analysis on frozen features: a Gaussian per class, with one covariance."""

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods.heads import as_head
from oneshot_fl.methods.heads.linear import Head, gaussian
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
    return gaussian(statistics, settings)
