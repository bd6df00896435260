"""The shape of each built-in model, and where a ResNet can be cut. Imports no torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from oneshot_fl.errors import UserError

InputShape = tuple[int, ...]
"""Of one sample: (3, side, side) for an image, and (features,) for a vector."""


def shape_of(inputs: int | InputShape) -> InputShape:
    """A number is the side of an image."""
    return (3, inputs, inputs) if isinstance(inputs, int) else inputs


def side_of(shape: InputShape) -> int:
    if len(shape) == 1:
        raise UserError(
            "The method or the model asks for `image_size`, but the dataset holds vectors. Use "
            '`input_shape`, or register the method with `needs=["images"]`.'
        )
    return shape[-1]


@dataclass(frozen=True)
class Architecture:
    blocks: tuple[int, ...]
    """Blocks per group. Each group after the first halves the map and doubles the channels."""
    expansion: int = 1
    """Above 1, the blocks are bottlenecks."""
    width_factor: int = 1
    pool: int | None = None
    """Side of the last pooling window. None pools the whole map."""

    def block_shapes(self, width: int) -> Iterator[tuple[int, int, int, int]]:
        """Each block's group (from 1), input channels, inner channels and stride."""
        inputs = width * self.width_factor
        for group, count in enumerate(self.blocks):
            channels = width * self.width_factor * 2**group
            for block in range(count):
                yield group + 1, inputs, channels, 2 if group and not block else 1
                inputs = channels * self.expansion


ARCHITECTURES = {
    "resnet8": Architecture((1, 1, 1), width_factor=2, pool=4),
    "resnet10": Architecture((1, 1, 1, 1)),
    "resnet18": Architecture((2, 2, 2, 2)),
    "resnet26": Architecture((3, 3, 3, 3)),
    "resnet50": Architecture((3, 4, 6, 3), expansion=4),
}
_MIXED = ("resnet10", "resnet18", "resnet26", "resnet10", "resnet26")
SMALL_KERNEL = 5


@dataclass(frozen=True)
class SmallArchitecture:
    """Convolutions, each followed by 2×2 pooling, and then linear layers."""

    channels: tuple[int, ...]
    """Of the image, and after each convolution."""
    padding: int
    batch_norm: bool
    hidden: tuple[int, ...] = ()

    def sides(self, image_size: int) -> list[int]:
        """The side of each convolution's output, before it is pooled."""
        lost = SMALL_KERNEL - 1 - 2 * self.padding
        sides = [image_size - lost]
        while len(sides) < len(self.channels) - 1:
            sides.append(sides[-1] // 2 - lost)
        return sides

    def units(self, image_size: int) -> list[int]:
        """The inputs of each linear layer."""
        return [self.channels[-1] * (self.sides(image_size)[-1] // 2) ** 2, *self.hidden]


SMALL_ARCHITECTURES = {
    "cnn": SmallArchitecture((3, 16, 32), padding=2, batch_norm=True),
    "lenet": SmallArchitecture((3, 6, 16), padding=0, batch_norm=False, hidden=(120, 84)),
}


def mlp_units(features: int, width: int) -> list[int]:
    """The inputs of each linear layer."""
    return [features, width, width]


def client_model(model: str, client: int | None) -> str:
    """Under `mixed`, clients cycle through three depths. The server (None) has a ResNet-18."""
    if model != "mixed":
        return model
    return "resnet18" if client is None else _MIXED[client % len(_MIXED)]


def strided(side: int, stride: int) -> int:
    """A map's side after a padded convolution or pooling."""
    return (side - 1) // stride + 1


# By the number of modules, the positions after which a ResNet is cut. They are those of ResNet-18,
# whose units are 0 (the stem), 1 to 8 (blocks) and 9 (pooling).
CUTS = {1: (), 2: (4,), 4: (0, 4, 6), 8: (0, 1, 2, 3, 5, 7, 8)}


def units_through(model: str, position: int) -> int:
    """How many units of `model` come before a cut after `position`.

    An odd position is the first block of its group and an even one the last, so that every depth
    is cut at the same resolution and channels.
    """
    if position == 0:
        return 1
    blocks = ARCHITECTURES[model].blocks
    group, is_last = divmod(position - 1, 2)
    return 1 + sum(blocks[:group]) + (blocks[group] if is_last else 1)


def module_spans(model: str, stages: int) -> list[slice]:
    """Each module's units. With one block per group, a module may have none."""
    ends = [units_through(model, position) for position in CUTS[stages]]
    return [slice(start, end) for start, end in pairwise([0, *ends, None])]


def stage_epochs(epochs: int, stages: int, stage: int) -> range:
    return range(epochs * stage // stages, epochs * (stage + 1) // stages)
