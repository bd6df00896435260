"""A frozen backbone, and its pooled outputs at the last few depths."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from oneshot_fl.config.heads import MAX_DEPTHS, BackboneDescription
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.data.images import PIXEL_STATISTICS
from oneshot_fl.data.seeds import generator
from oneshot_fl.data.tokens import TOKENIZER, tokenize
from oneshot_fl.errors import UserError
from oneshot_fl.models import hub_backbones
from oneshot_fl.models.build import build_model, placed
from oneshot_fl.models.encoders import Depth
from oneshot_fl.store.results import Arrays

Depths = Callable[[Tensor], list[Depth]]
"""From the last depth back."""
_PIXELS_PER_BATCH = {"cpu": 2**17, "cuda": 2**23}  # on the CPU, so that the maps stay cached
_TEXTS_PER_BATCH = 2048  # the encoder sorts them by length


def describe_backbone(
    settings: RunSettings, weights_info: Mapping[str, Any]
) -> BackboneDescription:
    """`weights_info` is what came with the weights. It is empty for random ones."""
    if own := hub_backbones.describe(weights_info, settings.data.image_size):
        hub_backbones.check_inputs(own, is_text="max_tokens" in settings)
        return own.model_copy(update={"max_tokens": min(own.max_tokens, settings.data.max_tokens)})
    source = {"source": weights_info.get("source", "random")}
    source["digest"] = weights_info.get("fingerprint")
    assert settings.data.image_size
    mean, deviation = PIXEL_STATISTICS[weights_info.get("normalize", "imagenet")]
    return BackboneDescription(
        kind="resnet",
        architecture=settings.model.model_dump(include={"model", "stem", "width"}),
        mean=mean,
        deviation=deviation,
        image_size=settings.data.image_size,
        **source,
    )


class Backbone:
    def __init__(
        self,
        description: BackboneDescription,
        weights: Arrays,
        device: torch.device,
        precision: str = "fp32",
    ) -> None:
        self.description, self.device, self.precision = description, device, precision
        tensors = {name: torch.from_numpy(value) for name, value in weights.items()}
        if description.kind == "resnet":
            model, self._depths = _resnet(description, tensors)
        else:
            model = hub_backbones.build(description, tensors)
            hub_backbones.check_runs(model)
            self._depths = model.depths
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        placed(model, device, precision).requires_grad_(False).eval()
        colours = torch.tensor([description.mean, description.deviation], device=device)
        self._mean, self._deviation = 255 * colours
        self.batch_size, self._tokenizer = _TEXTS_PER_BATCH, weights.get(TOKENIZER)
        if not description.is_text:
            self.batch_size = max(1, _PIXELS_PER_BATCH[device.type] // description.image_size**2)

    def tokens(self, texts: Sequence[str] | np.ndarray) -> tuple[np.ndarray, int]:
        """What a model of text is called with, and how many of the texts lost their end."""
        assert self._tokenizer is not None
        return tokenize(self._tokenizer, texts, self.description.max_tokens)

    @torch.no_grad()
    def __call__(self, pixels: np.ndarray, *, mirrored: bool = False) -> dict[str, np.ndarray]:
        """For uint8 images of any size, or `tokens`. `whole0` is the last depth, and `whole1` the
        one before."""
        if side := self.description.image_size:
            images = (Image.fromarray(one) for one in pixels)
            pixels = np.stack(
                [np.asarray(one.resize((side, side), Image.Resampling.BICUBIC)) for one in images]
            )
        batch = torch.from_numpy(pixels).to(self.device)
        pooled = self.pooled(batch.flip(2) if mirrored else batch)
        arrays = {name: value.float().cpu().numpy() for name, value in pooled.items()}
        if not all(np.isfinite(value).all() for value in arrays.values()):
            raise UserError(
                f"{self.description.source} gives NaN or infinite features. Use other weights."
            )
        return arrays

    def pooled(self, batch: Tensor) -> dict[str, Tensor]:
        """For pixels from 0 to 255, of shape (N, image_size, image_size, 3), or tokens."""
        if not self.description.is_text:
            batch = ((batch - self._mean) / self._deviation).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            depths = self._depths(batch)[:MAX_DEPTHS]
        pooled = {f"whole{depth}": whole for depth, (whole, _) in enumerate(depths)}
        for depth, (_, maps) in enumerate(depths[1:], 1):
            if maps is not None:
                pooled[f"quadrants{depth}"] = F.adaptive_avg_pool2d(maps, 2).flatten(1)
        return pooled

    def multiply_adds(self, tokens: int | None = None) -> int:
        """For an image, or for a text of so many tokens."""
        with FlopCounterMode(display=False) as counter:
            self(np.zeros((1, tokens) if tokens else (1, 1, 1, 3), np.uint8))
        return counter.get_total_flops() // 2


def resnet_settings(description: BackboneDescription, weights: Collection[str]) -> ModelSettings:
    """With the norm that these weights were trained behind."""
    norm = "frozen_batch" if "bn1.running_var" in weights else "group"
    start = {"norm": norm, "weights": "given" if weights else "random"}
    return ModelSettings.pick(description.architecture | start)


def _resnet(
    description: BackboneDescription, weights: Mapping[str, Tensor]
) -> tuple[torch.nn.Module, Depths]:
    settings = resnet_settings(description, weights)
    draw = generator(0, "random backbone")  # one for all seeds, as its features are shared
    model = build_model(settings, 1, description.image_size, draw, weights or None)
    del model.fc

    def depths(inputs: Tensor) -> list[Depth]:
        return [(maps.mean((2, 3)), maps) for maps in reversed(model.group_outputs(inputs))]

    return model, depths
