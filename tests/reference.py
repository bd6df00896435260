"""Plain torchvision and torch.optim, for the fast path to be compared with."""

import numpy as np
import torch
import torchvision
from torch import nn

from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.data.images import Images
from oneshot_fl.models.build import build_model

CPU = torch.device("cpu")


def stock_resnet(name="resnet18", norm="group", classes=10):
    layer = (lambda channels: nn.GroupNorm(32, channels)) if norm == "group" else nn.BatchNorm2d
    if name == "resnet10":
        block = torchvision.models.resnet.BasicBlock
        return torchvision.models.ResNet(block, [1, 1, 1, 1], classes, norm_layer=layer)
    return torchvision.models.get_model(name, num_classes=classes, norm_layer=layer)


def our_model(size=32, seed=0, pretrained=None, **settings):
    generator = np.random.default_rng(seed)
    return build_model(ModelSettings(**settings), 10, size, generator, pretrained)


def random_images(count, size=32, device=CPU, double=False):
    generator = np.random.default_rng(1)
    pixels = generator.integers(0, 256, (count, size, size, 3), dtype=np.uint8)
    kind = DoubleImages if double else Images
    return kind(pixels, generator.integers(0, 10, count), "half", device)


class DoubleImages(Images):
    """In float64 no ReLU flips by rounding, so two correct loops stay together for good."""

    def _as_input(self, pixels):
        return super()._as_input(pixels).double()


def resnet18_depth(name):
    """The layer, from 0 to 17, of a torchvision parameter name, worked out from the name alone."""
    parts = name.split(".")
    if not parts[0].startswith("layer"):
        return 17 if parts[0] == "fc" else 0
    block = 2 * (int(parts[0][-1]) - 1) + int(parts[1])
    return 2 * block + (1 if parts[2] in ("conv1", "bn1") else 2)


def plain_optimizer(model, lr, settings):
    groups = []
    for name, parameter in model.named_parameters():
        depth = resnet18_depth(name)
        if depth >= int(18 * settings.freeze):
            rate = lr * settings.layer_lr_decay ** (17 - depth)
            decay = settings.weight_decay * settings.layer_weight_decay**depth
            groups.append({"params": [parameter], "lr": rate, "weight_decay": decay})
    if settings.optimizer != "sgd":
        return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.optimizer](groups)
    return torch.optim.SGD(groups, momentum=settings.momentum)


def plain_epoch(model, optimizer, batches, affinity=0.0, start=None):
    """Return the mean cross-entropy. The affinity term is equation 6, through autograd."""
    model.train()
    total = count = 0
    for inputs, labels in batches:
        model.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.contiguous()), labels)
        total, count = total + loss.item() * len(labels), count + len(labels)
        if affinity:
            drift = sum(((p - start[name]) ** 2).sum() for name, p in model.named_parameters())
            loss = loss + affinity * drift
        loss.backward()
        optimizer.step()
    return total / count
