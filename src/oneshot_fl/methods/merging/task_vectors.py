"""Merges the clients' task vectors: what each one's training added to the weights they shared."""

from collections.abc import Callable

import torch
from torch import Tensor

from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.server import Server, outcome_of_student


@torch.no_grad()
def merge_task_vectors(
    server: Server, combine: Callable[[Tensor], Tensor], scale: float | None
) -> Outcome:
    """Add `scale` times what `combine` makes of each parameter's stacked task vectors to the start.

    With no `scale`, it is one over the number of clients. Running statistics take the plain mean.
    """
    models = server.teachers.models
    scale = 1 / len(models) if scale is None else scale
    server.student.load_state_dict(server.teachers.mean_weights())
    for name, start in server.start.named_parameters():
        vectors = torch.stack([model.get_parameter(name) for model in models]).sub_(start)
        step = scale * combine(vectors) if vectors.any() else 0
        server.student.get_parameter(name).copy_(start + step)
    return outcome_of_student(server)
