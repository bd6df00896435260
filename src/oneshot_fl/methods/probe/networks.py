"""The networks that are trained on frozen feature maps, to estimate what those hold."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from oneshot_fl.methods.fusefl.networks import Fused, channels_after, units_of
from oneshot_fl.models.architectures import module_spans, units_through
from oneshot_fl.models.build import draw_defaults
from oneshot_fl.models.layers import BatchNorm
from oneshot_fl.models.networks import Network
from oneshot_fl.models.resnet import ResNet

DECODER_CHANNELS = 12


class Probe(Network):
    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*modules)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)


def decoder(channels: int, image_size: int, draw: np.random.Generator) -> Probe:
    """Gives each pixel's logit; the loss applies the sigmoid."""
    with torch.device("meta"):
        probe = Probe(
            nn.Upsample(image_size, mode="bilinear"),
            nn.Conv2d(channels, DECODER_CHANNELS, 3, padding=1, bias=False),
            BatchNorm(DECODER_CHANNELS),
            nn.ReLU(inplace=True),
            nn.Conv2d(DECODER_CHANNELS, 3, 3, padding=1),
        )
    return draw_defaults(probe, draw)


def remaining_layers(
    fresh: ResNet, position: int, channels: int, draw: np.random.Generator
) -> Probe:
    """What follows `position` in `fresh`, behind a 1×1 convolution if the channels differ."""
    units, cut = units_of(fresh), units_through(fresh.name, position)
    expected = channels_after(units[cut - 1])
    adapter: nn.Module = nn.Identity()
    if channels != expected:
        adapter = draw_defaults(nn.Conv2d(channels, expected, 1, device="meta"), draw)
    return Probe(adapter, *units[cut:], fresh.fc)


def linear(inputs: int, classes: int, draw: np.random.Generator) -> Probe:
    return draw_defaults(Probe(nn.Flatten(), nn.Linear(inputs, classes, device="meta")), draw)


def isolated_features(model: ResNet, position: int, x: Tensor) -> Tensor:
    return nn.Sequential(*units_of(model)[: units_through(model.name, position)])(x)


def fused_features(model: Fused, depths: Sequence[str], position: int, x: Tensor) -> Tensor:
    """Every client's map at `position`, concatenated. `depths` names each client's model."""
    stages = len(model.parts)
    # ResNet-18 has a unit at each position, so it tells which stage a position is in.
    starts = [span.start for span in module_spans("resnet18", stages)]
    stage = sum(start <= position for start in starts) - 1
    x, outputs = model.merged(x, stage), []
    for part, depth in zip(model.parts[stage], depths, strict=True):
        count = units_through(depth, position) - module_spans(depth, stages)[stage].start
        outputs.append(part.units[:count](part.adapter(x)))
    return torch.cat(outputs, 1)
