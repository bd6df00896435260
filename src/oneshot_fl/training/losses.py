"""Losses for a client that lacks some classes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.training.loop import Loss


def client_loss(softmax: str, labels: Tensor, classes: int, extra_outputs: int = 0) -> Loss:
    """Plain cross-entropy pushes an absent class's logit down for good. The others leave it be."""
    if softmax == "all":
        return F.cross_entropy
    counts = torch.bincount(labels, minlength=classes)
    offsets = (counts / len(labels) if softmax == "balanced" else (counts > 0).float()).log()
    offsets = F.pad(offsets, (0, extra_outputs))
    return lambda logits, targets: F.cross_entropy(logits + offsets, targets)
