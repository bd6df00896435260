"""A ResNet as a row of units that can be cut apart: its stem, each block, and the pooling."""

import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.models.resnet import ResNet


class Stem(nn.Module):
    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.conv1, self.bn1, self.large = resnet.conv1, resnet.bn1, resnet.large_stem

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu_()
        return F.max_pool2d(x, 3, stride=2, padding=1) if self.large else x


class Pooling(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


def units_of(resnet: ResNet) -> list[nn.Module]:
    """They share their weights with `resnet`."""
    return [Stem(resnet), *(block for group in resnet.groups for block in group), Pooling()]


def channels_after(unit: nn.Module) -> int:
    return [module for module in unit.modules() if isinstance(module, nn.Conv2d)][-1].out_channels
