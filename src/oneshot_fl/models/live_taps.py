"""Trains only the kernel taps that ever meet data.

Where a convolution's output is a single pixel, its other taps see nothing but padding. At 32 px
that is 7 of ResNet-18's 11.2 million parameters, and what is left is a matrix product.
"""

import torch
from torch import Tensor, nn

from oneshot_fl.models.layers import linear
from oneshot_fl.models.networks import Network
from oneshot_fl.models.resnet import ResNet


class LiveTaps(nn.Module):
    """A convolution with a 1×1 output, as a linear map on the pixels under its kernel."""

    def __init__(self, conv: nn.Conv2d, input_side: int) -> None:
        super().__init__()
        padding = conv.kernel_size[0] // 2
        self.side = min(input_side, conv.kernel_size[0] - padding)
        self.taps = slice(padding, padding + self.side)
        self.start = conv.weight.detach()  # not a buffer: it stays off the device
        live = self.start[:, :, self.taps, self.taps].permute(0, 2, 3, 1)
        self.weight = nn.Parameter(live.flatten(1).clone(memory_format=torch.contiguous_format))
        # An idle tap has no gradient, so decay, affinity and momentum all keep it a multiple of
        # its start. One number with no gradient, put through the same updates, is that multiple.
        self.idle_scale = nn.Parameter(self.start.new_ones(()))

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1] > self.side:
            x = x[:, :, : self.side, : self.side]
        return linear(x.permute(0, 2, 3, 1).flatten(1), self.weight)[:, :, None, None]

    def kernel(self, weight: Tensor, idle_scale: Tensor) -> Tensor:
        """The whole kernel that these values of the two parameters stand for."""
        kernel = self.start * idle_scale
        live = weight.view(len(weight), self.side, self.side, -1).permute(0, 3, 1, 2)
        kernel[:, :, self.taps, self.taps] = live
        return kernel


def use_live_taps(model: ResNet) -> None:
    """Replace each convolution whose output is 1×1 at the model's image size."""
    input_sides: dict[nn.Module, int] = {}

    def note(conv: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.shape[-1] == 1:
            input_sides[conv] = inputs[0].shape[-1]

    convs = {name: m for name, m in model.named_modules() if isinstance(m, nn.Conv2d)}
    hooks = [conv.register_forward_hook(note) for conv in convs.values()]
    with torch.no_grad():
        model.eval()(model.fc.weight.new_zeros(2, 3, model.image_size, model.image_size))
    for hook in hooks:
        hook.remove()
    for name, conv in convs.items():
        if conv in input_sides:
            model.set_submodule(name, LiveTaps(conv, input_sides[conv]))


def full_weights(model: nn.Module, state: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
    """The model's trained state, or an earlier one, as a stock ResNet's state dict on the CPU."""
    state = state or (model.trained_state() if isinstance(model, Network) else model.state_dict())
    weights = {name: value.cpu() for name, value in state.items()}
    for name, module in model.named_modules():
        if isinstance(module, LiveTaps):
            scale = weights.pop(f"{name}.idle_scale")
            weights[f"{name}.weight"] = module.kernel(weights[f"{name}.weight"], scale)
    return {name: value.contiguous() for name, value in weights.items()}
