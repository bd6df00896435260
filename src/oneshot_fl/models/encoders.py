"""The networks of transformers and timm as maps from inputs to features, and as clients' models."""

import inspect
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.config.heads import BackboneDescription
from oneshot_fl.models.architectures import InputShape
from oneshot_fl.models.networks import Network

Depth = tuple[Tensor, Tensor | None]
"""A vector for the whole sample and, for an image, a map."""
_TOKENS_PER_PASS = {"cpu": 2**10, "cuda": 2**15}  # on the CPU, so that the states stay cached


class Encoder(nn.Module):
    """Calling it maps normalised images, or token ids, to features."""

    def __init__(self, model: nn.Module, description: BackboneDescription) -> None:
        super().__init__()
        self.model: Any = model
        self.description = description

    def depths(self, inputs: Tensor) -> list[Depth]:
        """From the last layer back."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        return self.depths(inputs)[0][0]

    def sample(self) -> Tensor:
        """A batch of one made-up input."""
        side = self.description.image_size
        return torch.linspace(-1, 1, 3 * side**2).view(1, 3, side, side)

    def _states(self, **inputs: Any) -> list[Tensor]:
        output = self.model(**inputs, output_hidden_states=True)
        return [output.last_hidden_state, *reversed(output.hidden_states[1:-1])]


class ImageEncoder(Encoder):
    """The vector is the class token where there is one, and otherwise the map's mean."""

    def depths(self, inputs: Tensor) -> list[Depth]:
        taken = inspect.signature(self.model.forward).parameters
        options = dict.fromkeys(taken.keys() & {"interpolate_pos_encoding"}, True)
        return [_vector_and_map(state) for state in self._states(pixel_values=inputs, **options)]


def _vector_and_map(state: Tensor) -> Depth:
    if state.dim() == 4:
        return state.mean((2, 3)), state
    side = math.isqrt(state.shape[1])
    maps = state[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    return state[:, 0] if state.shape[1] > side**2 else maps.mean((2, 3)), maps


class TimmEncoder(Encoder):
    """The features are what the model's own classifier got. Earlier depths give their means."""

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model(inputs)

    def depths(self, inputs: Tensor) -> list[Depth]:
        if not hasattr(self.model, "forward_intermediates"):
            return [(self(inputs), None)]
        last, maps = self.model.forward_intermediates(inputs)
        earlier = [(each.mean((2, 3)), each) for each in reversed(maps[:-1])]
        return [(self.model.forward_head(last), maps[-1]), *earlier]


class TextEncoder(Encoder):
    """The vector is the mean of the tokens' outputs. Texts are padded at the end, with -1."""

    def depths(self, inputs: Tensor) -> list[Depth]:
        if torch.is_grad_enabled():  # training makes its own batches of like lengths
            return [(mean, None) for mean in self._means(inputs)]
        lengths, order = (inputs >= 0).sum(1).clamp(min=1).sort(descending=True, stable=True)
        widths, parts, start = lengths.tolist(), [], 0
        while start < len(order):
            stop = start + max(1, _TOKENS_PER_PASS[inputs.device.type] // widths[start])
            parts.append(self._means(inputs[order[start:stop], : widths[start]]))
            start = stop
        return [(torch.cat(means)[order.argsort()], None) for means in zip(*parts, strict=True)]

    def _means(self, inputs: Tensor) -> list[Tensor]:
        mask = (inputs >= 0).long()
        states = self._states(input_ids=inputs.long().clamp(min=0), attention_mask=mask)
        shares = (mask / mask.sum(1, keepdim=True).clamp(min=1))[..., None]
        return [(state * shares).sum(1) for state in states]

    def sample(self) -> Tensor:
        return torch.arange(4)[None]


class EncoderNetwork(Network):
    """`from_weights`: an encoder with a new classifier. It takes token ids, or pixels in [0, 1]
    of any size, which it resizes and normalises as the encoder asks."""

    is_plugin = True  # it may use dropout and `view` too

    def __init__(self, encoder: Encoder, fc: nn.Linear, input_shape: InputShape) -> None:
        super().__init__()
        self.classes, self.input_shape = fc.out_features, input_shape
        self.encoder, self.fc = encoder, fc
        colours = torch.tensor([encoder.description.mean, encoder.description.deviation])
        self.colours = nn.Buffer(colours[..., None, None], persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        if side := self.encoder.description.image_size:
            if inputs.shape[-1] != side:  # with `antialias`, this is Pillow's filter
                inputs = F.interpolate(inputs, side, mode="bicubic", antialias=True).clamp(0, 1)
            inputs = ((inputs - self.colours[0]) / self.colours[1]).contiguous()
        return self.fc(self.encoder(inputs))

    def layers(self) -> list[list[nn.Module]]:
        return [[self.encoder], [self.fc]]
