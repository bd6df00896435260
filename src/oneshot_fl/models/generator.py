"""The network that the data-free methods draw images from."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oneshot_fl.models.build import draw_defaults

DEVIATION = 0.02


class Generator(nn.Module):
    """Noise to images in [0, 1]. With one channel of its own, it repeats that three times."""

    def __init__(self, noise: int, width: int, image_size: int, channels: int) -> None:
        super().__init__()
        self.image_size, self.side = image_size, math.ceil(image_size / 4)
        with torch.device("meta"):
            self.project = nn.Linear(noise, width * self.side**2)
            layers: list[nn.Module] = [nn.BatchNorm2d(width)]
            for outputs in (width, width // 2):
                layers += [
                    nn.Upsample(scale_factor=2),
                    nn.Conv2d(width, outputs, 3, padding=1, bias=False),
                    nn.BatchNorm2d(outputs),
                    nn.LeakyReLU(0.2, inplace=True),
                ]
            self.layers = nn.Sequential(*layers, nn.Conv2d(width // 2, channels, 3, padding=1))

    def forward(self, noise: Tensor) -> Tensor:
        maps = self.project(noise).unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        images = self.layers(maps)[:, :, : self.image_size, : self.image_size].sigmoid()
        return images.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def redraw(self, draw: np.random.Generator) -> None:
        """Start over as a DCGAN does: weights near 0, norms' scales near 1, and no shift."""
        for name, parameter in self.named_parameters():
            spread = torch.from_numpy(draw.standard_normal(tuple(parameter.shape), np.float32))
            is_scale = parameter.ndim == 1
            parameter.copy_(is_scale + DEVIATION * spread)
            if name.endswith("bias"):
                parameter.zero_()


def new_generator(
    noise: int, width: int, image_size: int, draw: np.random.Generator, channels: int = 3
) -> Generator:
    return draw_defaults(Generator(noise, width, image_size, channels), draw)
