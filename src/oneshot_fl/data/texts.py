"""Labelled texts that stay on the device as tokens, and become batches of like lengths there."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.data.images import Images
from oneshot_fl.data.tokens import PADDING

_BATCHES_PER_POOL = 32  # more would save little padding, and make the batches less random


class Texts(Images):
    """`pixels` is token ids of shape (N, tokens). A batch is as wide as its longest text."""

    def _as_input(self, pixels: Tensor) -> Tensor:
        return pixels[:, : int((pixels != PADDING).any(0).sum())].long()

    def in_order(self) -> Iterator[Tensor]:
        """With no gradients to keep they are large, so that the encoder can sort them by length."""
        tokens = 2**12 if torch.is_grad_enabled() else 2**19
        yield from map(self._as_input, self.pixels.split(max(1, tokens // self.pixels.shape[1])))

    def shuffled(
        self, sizes: Sequence[int], kind: str, generator: np.random.Generator, skip: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Random pools of texts are sorted by length and cut into batches, which are shuffled."""
        lengths = (self.pixels != PADDING).sum(1).cpu().numpy()
        order = generator.permutation(len(self))
        pools = np.arange(len(self)) // (_BATCHES_PER_POOL * sizes[0])
        order = order[np.lexsort((lengths[order], pools))]
        # The short batch moves about, or the longest texts would always be in it.
        spans = [*pairwise(accumulate(generator.permutation(sizes), initial=0))]
        on_device = torch.from_numpy(order).to(self.pixels.device)
        for start, stop in generator.permutation(spans)[skip:]:
            chosen, width = on_device[start:stop], lengths[order[start:stop]].max()
            yield self.pixels[chosen, :width].long(), self.labels[chosen]
