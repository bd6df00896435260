"""Models as torch functions of uint8 images or encoded rows, which `export` can trace."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from oneshot_fl.config.heads import FeatureSettings
from oneshot_fl.data.images import PIXEL_STATISTICS
from oneshot_fl.methods.heads.features import projection
from oneshot_fl.methods.heads.linear import Head
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.models.backbones import Backbone
from oneshot_fl.store.results import Arrays

Graph = Callable[[Tensor], Tensor]


def _constant(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def network_graph(network: torch.nn.Module, normalize: str) -> Graph:
    mean, deviation = 255 * torch.tensor(PIXEL_STATISTICS[normalize])
    return lambda pixels: network(((pixels.float() - mean) / deviation).permute(0, 3, 1, 2))


def weighted_graph(members: Sequence[Graph], weights: np.ndarray) -> Graph:
    shares = _constant(weights)[:, None]
    return lambda pixels: (shares * torch.stack([member(pixels) for member in members])).sum(0)


def stacked_graph(members: Sequence[Graph], weights: Arrays) -> Graph:
    hidden, last = ([_constant(weights[f"{n}.{p}"]) for p in ("weight", "bias")] for n in "02")

    def scores(pixels: Tensor) -> Tensor:
        logits = torch.cat([member(pixels) for member in members], 1)
        return F.linear(F.linear(logits, *hidden).relu(), *last)

    return scores


def voted_graph(members: Sequence[Graph]) -> Graph:
    return lambda pixels: torch.stack([each(pixels).log_softmax(1) for each in members]).logsumexp(
        0
    )


def outputs_of(graph: Graph, chosen: np.ndarray) -> Graph:
    columns = torch.tensor(chosen)
    return lambda pixels: graph(pixels).index_select(1, columns)


def _resizing(side: int, new_side: int) -> Graph:
    """Pillow's bicubic filter: along the rows and then the columns, rounding after each."""
    unit = Image.fromarray(np.eye(side, dtype=np.float32))
    taps = _constant(np.asarray(unit.resize((new_side, side), Image.Resampling.BICUBIC)))

    def along_rows(maps: Tensor) -> Tensor:
        return (maps @ taps + 0.5).floor().clamp(0, 255)

    def resized(pixels: Tensor) -> Tensor:
        return along_rows(along_rows(pixels.permute(0, 3, 1, 2)).mT).permute(0, 3, 2, 1)

    return resized if side != new_side else lambda pixels: pixels


def _direction(block: Tensor) -> Tensor:
    return F.normalize(block - block.mean(1, keepdim=True))


def head_graph(backbone: Backbone, recipe: Recipe, head: Head) -> Graph:
    """It repeats `head_features` in torch, and `export` checks that the two agree."""
    settings, last = (
        recipe.features,
        linear_graph(head, recipe.features, recipe.seed, recipe.unit_length),
    )
    resized = _resizing(recipe.stored_size, recipe.backbone.image_size)

    def scores(pixels: Tensor) -> Tensor:
        images = resized(pixels.float())
        views = [backbone.pooled(view) for view in [images, images.flip(2)][: 1 + settings.flips]]
        pooled = {name: torch.stack([view[name] for view in views]).mean(0) for name in views[0]}
        blocks = whole = [pooled[f"whole{depth}"] for depth in range(settings.depths)]
        if settings.quadrants:
            blocks = [whole[0], *(pooled[f"quadrants{n}"] for n in range(1, settings.depths))]
        return last(blocks, whole)

    return scores


def linear_graph(
    head: Head, settings: FeatureSettings, seed: int, unit_length: bool
) -> Callable[[list[Tensor], list[Tensor]], Tensor]:
    """From blocks of features, and those that the random features are made of."""
    weight, bias = _constant(head.weight), _constant(head.bias)

    def scores(blocks: list[Tensor], whole: list[Tensor]) -> Tensor:
        if count := settings.random_features:
            directions = torch.cat([_direction(block) for block in whole], 1)
            matrix = _constant(projection(directions.shape[1], count, seed))
            blocks = [*blocks, (directions @ matrix).relu()]
        features = torch.cat(blocks, 1)
        return F.linear(_direction(features) if unit_length else features, weight, bias)

    return scores
