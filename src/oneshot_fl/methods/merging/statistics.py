"""One pass of a client over its samples, which measures how much each weight matters to it."""

import math
from collections.abc import Callable, Iterator, Set

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.data.messages import Progress
from oneshot_fl.methods.merging import layers as of_layer
from oneshot_fl.models.layers import linear
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.client import Client

_BATCH_VALUES = 2**18  # patches are up to 50 times as large as the maps that they come from
_ADDED_VALUES = 2**22


def measure(
    client: Client, resume: Resume, factored: Callable[[nn.Module], bool], backward_passes: int = 0
) -> dict[str, Tensor]:
    """Means over the client's samples, without augmentation or autocast.

    A layer that is `factored` gets `inputs/LAYER`: the outer product of its inputs, summed over
    positions. With backward passes it also gets `outputs/LAYER`: that of the gradients at its
    outputs, averaged over positions. The other layers then get `fisher/PARAMETER`, the diagonal.
    """
    untrained: Set[str] = getattr(client.model, "untrained", frozenset())
    model, first = client.model.requires_grad_(False), client.samples.first()
    layers = of_layer.measurable_layers(model, torch.cat([first, first]))
    layers = {name: each for name, each in layers.items() if f"{name}.weight" not in untrained}
    layers = {name: each for name, each in layers.items() if backward_passes or factored(each)}
    _name_the_rest(model, layers, untrained)

    shapes: dict[str, tuple[int, ...]] = {}
    for name, layer in layers.items():
        if factored(layer):
            outputs, inputs = of_layer.as_matrix(layer).shape
            shapes[f"inputs/{name}"] = inputs, inputs
            shapes |= {f"outputs/{name}": (outputs, outputs)} if backward_passes else {}
        else:
            shapes |= {f"fisher/{k}": v.shape for k, v in layer.named_parameters(name, False)}
    sums = {key: first.new_zeros(shape, dtype=torch.float64) for key, shape in shapes.items()}
    done, seen = torch.tensor(0), 0
    resume.track(sums | {"samples_done": done})

    progress, size = Progress("sample", len(client.samples)), _BATCH_VALUES // first.numel() + 1
    for batch in (part for large in client.samples.in_order() for part in large.split(size)):
        if (seen := seen + len(batch)) <= done:
            continue
        resume.save_if_due()
        client.seed_torch(f"signs up to {seen}")
        for key, value in _terms(model, layers, batch, factored, backward_passes):
            _add(sums[key], value)
        done.fill_(seen)
        progress.update(seen, "measured")
    return {key: sums.pop(key).div_(seen).to(next(model.parameters()).dtype) for key in shapes}


def _add(total: Tensor, value: Tensor) -> None:
    """In parts, since a CPU would first copy the whole of `value` to float64."""
    parts = total.view(-1).split(_ADDED_VALUES), value.flatten().split(_ADDED_VALUES)
    for part, more in zip(*parts, strict=True):
        part.add_(more)


def _name_the_rest(model: nn.Module, layers: dict[str, nn.Module], untrained: Set[str]) -> None:
    trained = (name for name, _ in model.named_parameters() if name not in untrained)
    rest = [name for name in trained if name.rpartition(".")[0] not in layers]
    if rest:
        print(f"These get no statistics, and so the weighted mean: {', '.join(rest)}.", flush=True)


def _terms(
    model: nn.Module,
    layers: dict[str, nn.Module],
    batch: Tensor,
    factored: Callable[[nn.Module], bool],
    backward_passes: int,
) -> Iterator[tuple[str, Tensor]]:
    """What one batch adds to each sum."""
    is_text = not batch.is_floating_point()
    # With no gradients, an encoder of text would sort the batch by length, and split it.
    with torch.set_grad_enabled(backward_passes > 0 or is_text):
        logits, calls = of_layer.traced(model, layers, batch)
    for name, own in calls.items():
        if factored(layer := layers[name]):
            inputs = of_layer.multiplied(layer, own.inputs, len(batch))
            inputs = inputs if layer.bias is None else F.pad(inputs, (0, 0, 0, 1), value=1)
            if is_text and inputs.shape[2] == batch.shape[1]:
                inputs = inputs * (batch >= 0)[:, None]  # a text's padding is no input
            yield f"inputs/{name}", _outer_products(inputs)
    outputs = [output for own in calls.values() for output in own.outputs]
    for direction in _directions(logits.detach(), backward_passes) if outputs else ():
        found = iter(
            torch.autograd.grad(
                logits, outputs, direction, retain_graph=True, materialize_grads=True
            )
        )
        for name, own in calls.items():
            layer = layers[name]
            slopes = of_layer.by_position(layer, [next(found) for _ in own.outputs], len(batch))
            if factored(layer) and is_text and slopes.shape[2] == batch.shape[1]:
                lengths = (batch >= 0).sum(1)[:, None, None]
                yield f"outputs/{name}", _outer_products(slopes / lengths.sqrt())
            elif factored(layer):
                yield f"outputs/{name}", _outer_products(slopes) / slopes.shape[2]
            else:
                inputs = of_layer.multiplied(layer, own.inputs, len(batch))
                for part, value in of_layer.squared_gradients(layer, inputs, slopes):
                    yield f"fisher/{name}.{part}", value


def _outer_products(values: Tensor) -> Tensor:
    rows = values.transpose(0, 1).flatten(1).contiguous()
    return linear(rows, rows)


def _directions(logits: Tensor, passes: int) -> Iterator[Tensor]:
    """Gradients at the logits whose outer products add up, on average, to the Fisher there.

    Class c contributes √p(c) × (one-hot − p). Where a pass has several classes, random signs make
    their cross terms cancel. Drawing labels would learn almost nothing from a confident model.
    """
    chances, classes = logits.softmax(1), torch.arange(logits.shape[1], device=logits.device)
    roots = chances.sqrt() * (2 * torch.randint(2, chances.shape) - 1).to(logits.device)
    for index in range(min(passes, len(classes))):
        own = roots * (classes % passes == index)
        yield own - chances * own.sum(1, keepdim=True)


def packed(matrix: Tensor, rank: int = 0) -> Tensor:
    """The upper triangle or, if that is larger, `rank` rows R with RᵀR nearest to the matrix."""
    if not 0 < 2 * rank <= len(matrix):
        return torch.cat([row[index:] for index, row in enumerate(matrix)])
    values, vectors = torch.linalg.eigh(matrix.double())
    return (vectors[:, -rank:] * values[-rank:].clamp(min=0).sqrt()).T.to(matrix).contiguous()


def from_triangle(triangle: Tensor) -> Tensor:
    side = math.isqrt(2 * len(triangle))
    upper = torch.ones(side, side, dtype=torch.bool, device=triangle.device).triu_()
    matrix = triangle.new_zeros(side, side).masked_scatter_(upper, triangle)
    return matrix.add_(matrix.triu(1).T)
