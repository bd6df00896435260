"""Solves W ΣpA = ΣpWA for each layer."""

import torch

from oneshot_fl.data.messages import Progress
from oneshot_fl.methods.merging.layers import as_matrix, set_matrix
from oneshot_fl.methods.merging.means import measured, shares, start_from_mean
from oneshot_fl.methods.merging.symmetric import from_triangle
from oneshot_fl.training.server import Server

RIDGE = 1e-6  # of the mean squared input: just above the rounding of the uploads


def solve(server: Server, off_diagonal: float) -> None:
    """It solves for the step from the mean, so weights on inputs that nobody saw stay there."""
    start_from_mean(server)
    names = measured(server, "inputs")
    progress = Progress("layer", len(names))
    for done, name in enumerate(names, 1):
        layer = server.student.get_submodule(name)
        mean = as_matrix(layer).double()
        total, pull = mean.new_zeros(mean.shape[1], mean.shape[1]), torch.zeros_like(mean)
        clients = zip(shares(server), server.uploads, server.teachers.models, strict=True)
        for share, upload, model in clients:
            gram = share * from_triangle(upload[f"inputs/{name}"]).double()
            gram = (off_diagonal * gram).diagonal_scatter(gram.diagonal())
            total += gram
            pull += (as_matrix(model.get_submodule(name)) - mean) @ gram
        total.diagonal().add_(RIDGE * (float(total.diagonal().mean()) or 1))
        set_matrix(layer, mean + torch.linalg.solve(total, pull, left=False))
        progress.update(done, name)
