"""The network that the data-free methods draw images from."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oneshot_fl.models.build import draw_defaults


class Generator(nn.Module):
    """Noise to images in [0, 1]. It always normalises by the batch, so it keeps no statistics."""

    def __init__(self, noise: int, width: int, image_size: int) -> None:
        super().__init__()
        self.image_size, self.side = image_size, math.ceil(image_size / 4)
        with torch.device("meta"):
            self.project = nn.Linear(noise, width * self.side**2)
            layers: list[nn.Module] = [nn.BatchNorm2d(width, track_running_stats=False)]
            for outputs in (width, width // 2):
                layers += [
                    nn.Upsample(scale_factor=2),
                    nn.Conv2d(width, outputs, 3, padding=1, bias=False),
                    nn.BatchNorm2d(outputs, track_running_stats=False),
                    nn.LeakyReLU(0.2, inplace=True),
                ]
            self.layers = nn.Sequential(*layers, nn.Conv2d(width // 2, 3, 3, padding=1))

    def forward(self, noise: Tensor) -> Tensor:
        maps = self.project(noise).unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        return self.layers(maps)[:, :, : self.image_size, : self.image_size].sigmoid()


def new_generator(noise: int, width: int, image_size: int, draw: np.random.Generator) -> Generator:
    return draw_defaults(Generator(noise, width, image_size), draw)
