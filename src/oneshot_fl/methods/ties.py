"""TIES (Yadav et al., 2023): the mean of the clients' largest changes that agree in sign."""

from typing import TYPE_CHECKING

from pydantic import Field

from oneshot_fl.config.base import Real, Section
from oneshot_fl.methods.merging import TASK_VECTORS
from oneshot_fl.methods.register import register_method
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from torch import Tensor

    from oneshot_fl.training.server import Server


class TiesSettings(Section):
    keep: Real = Field(0.2, gt=0, le=1)
    """The share of a client's changes to each tensor that is kept, from the largest down."""
    scale: Real = Field(1.0, gt=0)
    """The multiple of the merged change that is added to the start."""


def agreed_mean(vectors: "Tensor", keep: float) -> "Tensor":
    """Of a task vector per client, stacked along the first axis."""
    rows = vectors.reshape(len(vectors), -1)
    largest = rows.abs().topk(int(keep * rows.shape[1]), sorted=False).indices
    kept = rows.new_zeros(rows.shape).scatter_(1, largest, rows.gather(1, largest))
    agrees = (kept > 0).where(kept.sum(0) >= 0, kept < 0)
    return ((kept * agrees).sum(0) / agrees.sum(0).clamp(min=1)).view(vectors.shape[1:])


@register_method(
    "ties", revision=1, settings=TiesSettings, label="TIES", look=("blue", "v"), **TASK_VECTORS
)
def run(server: "Server", settings: TiesSettings) -> Outcome:
    from oneshot_fl.methods.merging.task_vectors import merge_task_vectors

    return merge_task_vectors(server, lambda each: agreed_mean(each, settings.keep), settings.scale)
