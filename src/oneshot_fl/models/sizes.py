"""What a model costs, counted from its shape. Imports no torch."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, pairwise
from typing import Self

from oneshot_fl.config.run_settings import RunSettings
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
PASSES = {"full": FORWARD_AND_BACK, "lora": 2, "classifier": 1}  # fixed weights take no gradient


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
    def of(
        cls, run: RunSettings, classes: int, client: int | None = None, features: int = 0
    ) -> Self:
        model, side = client_model(run.model.model, client), run.data.image_size or 0
        return cls(model, run.model.stem, run.model.width, side, classes, features)


@dataclass(frozen=True)
class Layer:
    """A convolution or a linear map, seen as a matrix that multiplies each patch of its input."""

    name: str
    """As in the model's state dict."""
    inputs: int
    outputs: int
    side: int = 1
    """Of the map that it makes."""
    has_bias: bool = True
    has_norm: bool = False
    is_convolution: bool = False
    grows_with: str | None = "width"
    """The setting that decides its inputs, if one does."""

    @property
    def columns(self) -> int:
        """A bias is the weight of one more input."""
        return self.inputs + self.has_bias

    @property
    def size(self) -> Size:
        parameters = (self.columns + 2 * self.has_norm) * self.outputs
        made, is_shortcut = self.outputs * self.side**2, "downsample" in self.name
        return Size(parameters, self.inputs * made, made, int(not is_shortcut))


def _total(layers: Iterable[Layer]) -> Size:
    return sum((layer.size for layer in layers), Size())


def linear(inputs: int, outputs: int, side: int = 1) -> Size:
    """A linear map with a bias, at each pixel of a map."""
    return Layer("", inputs, outputs, side).size


def _units(shape: Shape) -> list[list[Layer]]:
    """A ResNet's stem, and each of its blocks."""
    conv = partial(Layer, has_bias=False, has_norm=True, is_convolution=True)
    architecture = ARCHITECTURES[shape.model]
    channels, side = shape.width * architecture.width_factor, shape.image_size
    stem, blocks = conv("conv1", 3 * 3 * 3, channels, side), Counter[int]()
    if shape.stem == "imagenet":
        stem, side = conv("conv1", 3 * 7 * 7, channels, strided(side, 2)), strided(side, 4)
    units = [[stem]]
    for group, inputs, channels, stride in architecture.block_shapes(shape.width):
        outputs, before, side = channels * architecture.expansion, side, strided(side, stride)
        shapes = [(9 * inputs, channels, side), (9 * channels, outputs, side)]
        if architecture.expansion > 1:
            shapes = [(inputs, channels, before), (9 * channels, channels, side)]
            shapes.append((channels, outputs, side))
        block = f"layer{group}.{blocks[group]}"
        units.append([conv(f"{block}.conv{i}", *each) for i, each in enumerate(shapes, 1)])
        if stride > 1 or inputs != outputs:
            units[-1].append(conv(f"{block}.downsample.0", inputs, outputs, side))
        blocks[group] += 1
    return units


def _linear_maps(units: list[int], first_grows_with: str | None, rest: str | None) -> list[Layer]:
    names = [*(f"hidden.{index}" for index in range(len(units) - 2)), "fc"]
    return [
        Layer(name, *pair, grows_with=rest if index else first_grows_with)
        for index, (name, pair) in enumerate(zip(names, pairwise(units), strict=True))
    ]


@cache
def layers_of(shape: Shape) -> list[Layer]:
    """From input to output."""
    if shape.model == "mlp":
        units = mlp_units(shape.features or 3 * shape.image_size**2, shape.width)
        cause = None if shape.features else "image_size"
        return _linear_maps([*units, shape.classes], cause, "width")
    if small := SMALL_ARCHITECTURES.get(shape.model):
        conv = partial(Layer, has_norm=small.batch_norm, is_convolution=True, grows_with=None)
        pairs = zip(pairwise(small.channels), small.sides(shape.image_size), strict=True)
        convs = [
            conv(f"convs.{index}.0", SMALL_KERNEL**2 * inputs, outputs, side)
            for index, ((inputs, outputs), side) in enumerate(pairs)
        ]
        units = [*small.units(shape.image_size), shape.classes]
        return convs + _linear_maps(units, "image_size", None)
    convs, pool = [*chain(*_units(shape))], ARCHITECTURES[shape.model].pool
    features = convs[-1].outputs * ((convs[-1].side // pool) ** 2 if pool else 1)
    return convs + _linear_maps([features, shape.classes], "image_size" if pool else "width", None)


def classifier_size(shape: Shape) -> Size:
    return layers_of(shape)[-1].size


@cache
def model_size(shape: Shape) -> Size:
    return _total(layers_of(shape))


@cache
def module_sizes(shape: Shape, stages: int, adapted: int) -> list[tuple[Size, Size]]:
    """Each FuseFL module's (adapter, units). An adapter mixes `adapted` clients; 0 is none."""
    units, sizes = _units(shape), []
    for span in module_spans(shape.model, stages):
        before, adapter = units[span.start - 1][-1], Size()
        if span.start and adapted:
            side = before.side  # the stem's is that before its pooling
            side = strided(side, 2) if span.start == 1 and shape.stem == "imagenet" else side
            adapter = linear(adapted * before.outputs, before.outputs, side)
        sizes.append((adapter, _total(chain(*units[span]))))
    return sizes


@dataclass(frozen=True)
class ModelSizes:
    """A finished run's models, from which its method counts what it deploys and trains."""

    settings: RunSettings
    classes: int
    clients: list[Size]
    server: Size

    @property
    def per_sample(self) -> list[int]:
        """Each client's multiply-adds for one sample, over all its epochs."""
        passes = PASSES[self.settings.model.finetune] * self.settings.training.epochs
        return [passes * size.multiply_adds for size in self.clients]


Counted = tuple[Size, list[int]]
"""The deployed model, and each client's multiply-adds per training sample."""
