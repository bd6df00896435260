"""What a model costs, counted from its shape. Imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Self

from oneshot_fl.models.architectures import (
    ARCHITECTURES,
    SMALL_ARCHITECTURES,
    SMALL_KERNEL,
    client_model,
    mlp_units,
    module_spans,
    strided,
)

FORWARD_AND_BACK = 3  # a backward pass costs about two forward ones


@dataclass(frozen=True)
class Size:
    """Multiply-adds and activations are per image, over the convolutions and linear maps."""

    parameters: int = 0
    multiply_adds: int = 0
    activations: int = 0
    layers: int = 0

    def __add__(self, other: "Size") -> "Size":
        return Size(**{name: value + vars(other)[name] for name, value in vars(self).items()})


@dataclass(frozen=True)
class Shape:
    model: str
    stem: str
    width: int
    image_size: int
    classes: int
    features: int = 0
    """The length of a vector, which has no `image_size`."""

    @classmethod
    def of(cls, settings: Mapping[str, Any], classes: int, client: int | None = None) -> Self:
        model = client_model(settings["model"], client)
        side, features = settings.get("image_size") or 0, settings.get("features", 0)
        return cls(model, settings["stem"], settings["width"], side, classes, features)


@dataclass(frozen=True)
class _Unit:
    size: Size
    channels: int
    side: int


def linear(inputs: int, outputs: int, side: int = 1) -> Size:
    """A linear map with a bias, at each pixel of a map."""
    return Size((inputs + 1) * outputs, inputs * outputs * side**2, outputs * side**2, 1)


def _conv(fan_in: int, outputs: int, side: int, layers: int = 1) -> Size:
    """A convolution with its norm's scale and shift."""
    return Size((fan_in + 2) * outputs, fan_in * outputs * side**2, outputs * side**2, layers)


def _units(shape: Shape) -> list[_Unit]:
    architecture = ARCHITECTURES[shape.model]
    channels, side = shape.width * architecture.width_factor, shape.image_size
    stem = _conv(3 * 3 * 3, channels, side)
    if shape.stem == "imagenet":
        stem, side = _conv(3 * 7 * 7, channels, strided(side, 2)), strided(side, 4)
    units = [_Unit(stem, channels, side)]
    for _, inputs, channels, stride in architecture.block_shapes(shape.width):
        outputs, before, side = channels * architecture.expansion, side, strided(side, stride)
        size = _conv(9 * inputs, channels, side) + _conv(9 * channels, outputs, side)
        if architecture.expansion > 1:
            size = _conv(inputs, channels, before) + _conv(9 * channels, channels, side)
            size += _conv(channels, outputs, side)
        if stride > 1 or inputs != outputs:
            size += _conv(inputs, outputs, side, layers=0)
        units.append(_Unit(size, outputs, side))
    return units


@cache
def classifier_size(shape: Shape) -> Size:
    last, pool = _units(shape)[-1], ARCHITECTURES[shape.model].pool
    return linear(last.channels * ((last.side // pool) ** 2 if pool else 1), shape.classes)


def _small_size(shape: Shape) -> Size:
    small = SMALL_ARCHITECTURES[shape.model]
    convs = zip(pairwise(small.channels), small.sides(shape.image_size), strict=True)
    sizes = [linear(SMALL_KERNEL**2 * inputs, outputs, side) for (inputs, outputs), side in convs]
    sizes += [linear(*pair) for pair in pairwise([*small.units(shape.image_size), shape.classes])]
    return sum(sizes, Size(parameters=2 * sum(small.channels[1:]) * small.batch_norm))


@cache
def model_size(shape: Shape) -> Size:
    if shape.model == "mlp":
        units = mlp_units(shape.features or 3 * shape.image_size**2, shape.width)
        return sum((linear(*pair) for pair in pairwise([*units, shape.classes])), Size())
    if shape.model in SMALL_ARCHITECTURES:
        return _small_size(shape)
    return sum((unit.size for unit in _units(shape)), classifier_size(shape))


@cache
def module_sizes(shape: Shape, stages: int, adapted: int) -> list[tuple[Size, Size]]:
    """Each FuseFL module's (adapter, units). An adapter mixes `adapted` clients; 0 is none."""
    units, sizes = _units(shape), []
    for span in module_spans(shape.model, stages):
        before, adapter = units[span.start - 1], Size()
        if span.start and adapted:
            adapter = linear(adapted * before.channels, before.channels, before.side)
        sizes.append((adapter, sum((unit.size for unit in units[span]), Size())))
    return sizes


@dataclass(frozen=True)
class ModelSizes:
    """A finished run's models, from which its method counts what it deploys and trains."""

    values: Mapping[str, Any]
    classes: int
    clients: list[Size]
    server: Size

    @property
    def per_sample(self) -> list[int]:
        """Each client's multiply-adds for one sample, over all its epochs."""
        return [FORWARD_AND_BACK * self.values["epochs"] * s.multiply_adds for s in self.clients]


Counted = tuple[Size, list[int]]
"""The deployed model, and each client's multiply-adds per training sample."""
