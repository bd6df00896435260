"""DARE (Yu et al., 2024): task arithmetic on a random part of each client's changes."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Real
from oneshot_fl.methods.merging import TASK_VECTORS, SumSettings
from oneshot_fl.methods.register import register_method
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from torch import Tensor

    from oneshot_fl.training.server import Server


class DareSettings(SumSettings):
    drop: Real = Field(0.5, ge=0, lt=1)
    """The chance that a change is dropped. The others are divided by 1 − `drop`."""


def thinned_sum(vectors: "Tensor", drop: float) -> "Tensor":
    """Of a task vector per client, stacked along the first axis. torch's generator draws."""
    total = vectors.new_zeros(vectors.shape[1:])
    for vector in vectors:
        total += vector * total.new_full(total.shape, 1 - drop).bernoulli()
    return total / (1 - drop)


@register_method(
    "dare", revision=1, settings=DareSettings, label="DARE", look=("wine", ">"), **TASK_VECTORS
)
def run(server: "Server", settings: DareSettings) -> Outcome:
    from oneshot_fl.methods.merging.task_vectors import merge_task_vectors

    return merge_task_vectors(server, lambda each: thinned_sum(each, settings.drop), settings.scale)
