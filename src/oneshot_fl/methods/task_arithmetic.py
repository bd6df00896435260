"""Task arithmetic (Ilharco et al., 2023): the start, plus a multiple of the clients' changes."""

from typing import TYPE_CHECKING

from oneshot_fl.methods.merging import TASK_VECTORS, SumSettings
from oneshot_fl.methods.register import register_method
from oneshot_fl.training.exchange import Outcome

if TYPE_CHECKING:
    from oneshot_fl.training.server import Server


@register_method(
    "task_arithmetic",
    revision=1,
    settings=SumSettings,
    label="Task arithmetic",
    look=("sky", "^"),
    **TASK_VECTORS,
)
def run(server: "Server", settings: SumSettings) -> Outcome:
    from oneshot_fl.methods.merging.task_vectors import merge_task_vectors

    return merge_task_vectors(server, lambda vectors: vectors.sum(0), settings.scale)
