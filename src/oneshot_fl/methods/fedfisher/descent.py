"""Minimises Σp(w − wᵢ)ᵀFᵢ(w − wᵢ) from the weighted mean, and keeps the best step."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.data.messages import Progress
from oneshot_fl.methods.fedfisher import FedFisherSettings
from oneshot_fl.methods.merging.layers import as_matrix, set_matrix
from oneshot_fl.methods.merging.means import diagonal_sums, measured, shares, start_from_mean
from oneshot_fl.methods.merging.statistics import from_triangle
from oneshot_fl.models.layers import linear
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Curves
from oneshot_fl.training.loop import check_finite
from oneshot_fl.training.server import Server

MOMENTUM, SQUARES_DECAY, DAMPING = 0.9, 0.99, 0.01


@dataclass(frozen=True)
class WeightGroup:
    """Weights whose part of the objective depends on no others."""

    weights: Tensor
    gradient: Callable[[Tensor], Tensor]
    put_in_model: Callable[[Tensor], object]


def _diagonal_gradient(fisher: Tensor, pull: Tensor, weights: Tensor) -> Tensor:
    return fisher * weights - pull


def _factors(sent: Tensor) -> list[Tensor]:
    """`linear` with each of these in turn multiplies by the matrix that was sent."""
    return [from_triangle(sent)] if sent.ndim == 1 else [sent, sent.T.contiguous()]


def _kronecker_block(server: Server, name: str) -> WeightGroup:
    layer = server.student.get_submodule(name)
    targets = [as_matrix(model.get_submodule(name)) for model in server.teachers.models]
    inputs = [_factors(sent[f"inputs/{name}"]) for sent in server.uploads]
    outputs = [_factors(sent[f"outputs/{name}"]) for sent in server.uploads]
    clients = list(zip(shares(server), targets, inputs, outputs, strict=True))

    def gradient(weights: Tensor) -> Tensor:
        """ΣpB(W − Wᵢ)A, with B applied where a low rank of A has made the product narrow."""
        total = torch.zeros_like(weights)
        for share, own, (narrowing, *widening), of_outputs in clients:
            narrow = reduce(linear, of_outputs, linear(narrowing, weights - own))
            total.add_(reduce(linear, widening, narrow.T), alpha=share)
        return total

    return WeightGroup(as_matrix(layer), gradient, partial(set_matrix, layer))


def blocks_of(server: Server) -> Iterator[WeightGroup]:
    """They start at the weights of the server's model."""
    for weight, fisher, pull in diagonal_sums(server):
        gradient = partial(_diagonal_gradient, fisher.to(weight), pull.to(weight))
        yield WeightGroup(weight.clone(), gradient, weight.copy_)
    for name in measured(server, "inputs"):
        yield _kronecker_block(server, name)


def _batches(server: Server, samples: Tensor) -> Iterator[Tensor]:
    if samples.ndim == 2:  # vectors, which are already encoded
        yield samples.clone()
        return
    for part in samples.permute(0, 3, 1, 2).split(2**18 // server.image_size**2):
        yield server.as_input(part / 255)


def holdout_accuracy(server: Server) -> float:
    """Each client counts by its size, however many images it sent."""
    score = 0.0
    for share, sent in zip(shares(server), server.uploads, strict=True):
        logits = torch.cat([server.predict(part) for part in _batches(server, sent["images"])])
        check_finite(float(logits.abs().max()), "the largest logit", "fedfisher.lr")
        score += share * int((logits.argmax(1) == sent["labels"]).sum()) / len(logits)
    return 100 * score


@torch.no_grad()
def descend(server: Server, settings: FedFisherSettings, resume: Resume) -> Curves:
    """Leaves the chosen weights in the server's model."""
    start_from_mean(server)
    blocks, is_kfac = list(blocks_of(server)), bool(measured(server, "inputs"))
    weights = [block.weights for block in blocks]
    best, velocities, squares = ([torch.zeros_like(w) for w in weights] for _ in range(3))
    chooses = "images" in server.uploads[0]
    scored = [*range(0, settings.steps, settings.score_every), settings.steps] if chooses else []
    scores, next_step = torch.full([len(scored)], -1.0, dtype=torch.float64), torch.tensor(0)
    state = {str(i): each for i, each in enumerate([*weights, *best, *velocities, *squares])}
    resume.track(state | {"scores": scores, "next_step": next_step})

    def put_in_model(values: list[Tensor]) -> None:
        for block, value in zip(blocks, values, strict=True):
            block.put_in_model(value)

    moving = list(zip(blocks, velocities, squares, strict=True))
    progress = Progress("step", settings.steps)
    for step in range(int(next_step), settings.steps + 1):
        resume.save_if_due()
        for block, velocity, square in moving if step else ():  # step 0 is the mean itself
            gradient = block.gradient(block.weights)
            velocity.mul_(MOMENTUM).add_(gradient)
            square.mul_(SQUARES_DECAY).addcmul_(gradient, gradient)
            scale = (square + DAMPING).sqrt_() if is_kfac else square.sqrt().add_(DAMPING)
            block.weights.addcdiv_(velocity, scale, value=-settings.lr)
        if step in scored:
            put_in_model(weights)
            scores[scored.index(step)] = holdout_accuracy(server)
            if scored[int(scores.argmax())] == step:  # the first of equals
                for kept, current in zip(best, weights, strict=True):
                    kept.copy_(current)
        next_step += 1
        progress.update(step, f"best on hold-out {scores.max():.1f}%" if chooses else "merging")
    put_in_model(best if chooses else weights)
    return {"merged_holdout_accuracy": (np.array(scored), scores.numpy())} if chooses else {}
