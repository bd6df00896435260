"""Samples as a frozen network sees them: computed once where that is possible, else per batch."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.training.devices import free_gpu_bytes
from oneshot_fl.training.loop import LabelledInputs, forward
from oneshot_fl.training.machine import FEATURE_CACHE_BYTES
from oneshot_fl.training.replay import replayed

Encoder = Callable[[Tensor], Tensor]


class Recomputed:
    def __init__(self, images: Images, encoder: Encoder, precision: str) -> None:
        self.images, self.labels = images, images.labels
        self.encode = torch.no_grad()(lambda inputs: forward(encoder, inputs, precision))
        # FuseFL runs every client's modules here, which is more launches than its step has.
        self._encode_batch = replayed(self.encode, [], self.labels.device, "Frozen features")

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self) -> Iterator[Tensor]:
        return map(self.encode, self.images.in_order())

    def shuffled(
        self, sizes: Sequence[int], kind: str, generator: np.random.Generator, skip: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for inputs, labels in self.images.shuffled(sizes, kind, generator, skip):
            yield self._encode_batch(inputs), labels


class Cached:
    """Yields the batches that `Recomputed` would, when nothing is augmented."""

    def __init__(self, source: Recomputed, like: Tensor) -> None:
        self.labels = source.labels
        self._maps = like.new_empty(len(source), *like.permute(0, 2, 3, 1).shape[1:])
        self._chunks: list[Tensor] = []
        start = 0
        for maps in source.in_order():
            self._chunks.append(self._maps[start : start + len(maps)].permute(0, 3, 1, 2))
            self._chunks[-1].copy_(maps)
            start += len(maps)

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self) -> Iterator[Tensor]:
        return iter(self._chunks)

    def shuffled(
        self, sizes: Sequence[int], kind: str, generator: np.random.Generator, skip: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        order = torch.from_numpy(generator.permutation(len(self))).to(self.labels.device)
        for chosen in order.split(list(sizes))[skip:]:
            yield self._maps.index_select(0, chosen).permute(0, 3, 1, 2), self.labels[chosen]


def frozen_features(encoder: Encoder, images: Images, settings: StepSettings) -> LabelledInputs:
    """`images` as the feature maps that `encoder` makes of them."""
    source = Recomputed(images, encoder, settings.precision)
    if settings.augment != "none":
        return source
    one = source.encode(images.first())
    # On a GPU that is shared, others may ask for their part of the free memory at the same time.
    room = min(FEATURE_CACHE_BYTES, free_gpu_bytes() // 4) if one.is_cuda else FEATURE_CACHE_BYTES
    needed = len(images) * one.nbytes
    where = "computed once" if needed <= room else "too large to keep, so recomputed each epoch"
    print(f"The frozen features ({needed / 1e6:,.0f} MB) are {where}.", flush=True)
    return Cached(source, one) if needed <= room else source
