"""`lenet` and `cnn`: the two-convolution networks of the distillation and merging papers."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.models.architectures import SMALL_ARCHITECTURES, SMALL_KERNEL
from oneshot_fl.models.resnet import BatchNorm, Network


class SmallNetwork(Network):
    def __init__(self, name: str, classes: int, image_size: int) -> None:
        super().__init__()
        self.classes, self.image_size = classes, image_size
        architecture = SMALL_ARCHITECTURES[name]
        self.convs = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, outputs, SMALL_KERNEL, padding=architecture.padding),
                *([BatchNorm(outputs)] if architecture.batch_norm else []),
            )
            for inputs, outputs in pairwise(architecture.channels)
        )
        units = architecture.units(image_size)
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(units))
        self.fc = nn.Linear(units[-1], classes)

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = F.max_pool2d(conv(x), 2).relu()
        x = x.flatten(1)
        for linear in self.hidden:
            x = linear(x).relu()
        return self.fc(x)

    def layers(self) -> list[list[nn.Module]]:
        convs = [list(conv.children()) for conv in self.convs]
        return [*convs, *([linear] for linear in (*self.hidden, self.fc))]
