"""ResNets whose state dicts are torchvision's, with a choice of stem, width and norm."""

import math

import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.models.architectures import ARCHITECTURES, strided
from oneshot_fl.models.layers import BatchNorm, Conv2d, GroupNorm
from oneshot_fl.models.networks import Network

GROUPS = 32


def _norm(settings: ModelSettings, channels: int) -> nn.Module:
    if settings.norm == "group":
        # A narrow model gets fewer groups. On a 1×1 map, a group of one channel would be constant.
        return GroupNorm(math.gcd(GROUPS, settings.width, settings.width // 2), channels)
    norm = BatchNorm(channels)
    norm.frozen = settings.norm == "frozen_batch"
    return norm.train()


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


class ResidualBlock(nn.Module):
    """A basic block of two convolutions or, with an expansion, a bottleneck of three."""

    def __init__(
        self, inputs: int, channels: int, stride: int, expansion: int, settings: ModelSettings
    ) -> None:
        super().__init__()
        outputs = channels * expansion
        shapes = [(inputs, channels, 3, stride), (channels, outputs, 3, 1)]
        if expansion > 1:
            shapes = [(inputs, channels, 1, 1), (channels, channels, 3, stride)]
            shapes.append((channels, outputs, 1, 1))
        self.depth = len(shapes)
        for index, shape in enumerate(shapes, 1):
            self.add_module(f"conv{index}", _conv(*shape))
            self.add_module(f"bn{index}", _norm(settings, shape[1]))
        self.downsample = None
        if stride > 1 or inputs != outputs:
            self.downsample = nn.Sequential(
                _conv(inputs, outputs, 1, stride), _norm(settings, outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index in range(1, self.depth + 1):
            y = getattr(self, f"bn{index}")(getattr(self, f"conv{index}")(y))
            if index < self.depth:
                y = y.relu_()
        return y.add_(x if self.downsample is None else self.downsample(x)).relu_()


class ResNet(Network):
    def __init__(self, settings: ModelSettings, classes: int, image_size: int) -> None:
        super().__init__()
        architecture = ARCHITECTURES[settings.model]
        self.name, self.pool = settings.model, architecture.pool
        self.classes, self.image_size = classes, image_size
        self.large_stem = settings.stem == "imagenet" and architecture.pool is None
        channels = settings.width * architecture.width_factor
        self.conv1 = _conv(3, channels, 7, 2) if self.large_stem else _conv(3, channels, 3)
        self.bn1 = _norm(settings, channels)
        self.groups = [nn.Sequential() for _ in architecture.blocks]
        side = strided(image_size, 4) if self.large_stem else image_size
        for group, inputs, channels, stride in architecture.block_shapes(settings.width):
            block = ResidualBlock(inputs, channels, stride, architecture.expansion, settings)
            self.groups[group - 1].append(block)
            side = strided(side, stride)
        for index, blocks in enumerate(self.groups, 1):
            self.add_module(f"layer{index}", blocks)
        cells = (side // self.pool) ** 2 if self.pool else 1
        self.fc = nn.Linear(channels * architecture.expansion * cells, classes)

    def group_outputs(self, x: Tensor) -> list[Tensor]:
        x = self.bn1(self.conv1(x)).relu_()
        if self.large_stem:
            x = F.max_pool2d(x, 3, stride=2, padding=1)
        outputs = []
        for blocks in self.groups:
            x = blocks(x)
            outputs.append(x)
        return outputs

    def forward(self, x: Tensor) -> Tensor:
        x = self.group_outputs(x)[-1]
        return self.fc(F.avg_pool2d(x, self.pool).flatten(1) if self.pool else x.mean((2, 3)))

    def layers(self) -> list[list[nn.Module]]:
        """From input to output, each convolution or linear map with its norm.

        A shortcut belongs to the last layer of its block, so ResNet-18 has 18.
        """
        layers = [[self.conv1, self.bn1]]
        for block in (module for module in self.modules() if isinstance(module, ResidualBlock)):
            for index in range(1, block.depth + 1):
                layers.append([getattr(block, f"conv{index}"), getattr(block, f"bn{index}")])
            layers[-1].extend(block.downsample or [])
        return [*layers, [self.fc]]
