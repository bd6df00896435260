"""FAFI's loss. The rows of the model's classifier are its prototypes."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.methods.shared.boxes import enlarged, random_boxes, uniform
from oneshot_fl.training.client import Client


def contrastive_loss(features: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """Khosla et al.'s (2020): each view should pick out the other views of its class."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    picked = (features @ features.T / temperature).masked_fill(itself, -torch.inf).log_softmax(1)
    alike = (labels[:, None] == labels) & ~itself
    return -(picked.where(alike, 0).sum(1) / alike.sum(1)).mean()


def with_clipped_gradient(loss: Tensor, parameters: Sequence[Tensor], length: float) -> Tensor:
    """The same number, with a gradient of at most this length, whatever the optimizer."""
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    scale = (length / torch.nn.utils.get_total_norm(gradients)).clamp(max=1)
    pairs = zip(parameters, gradients, strict=True)
    slope = scale * torch.stack([(value * gradient).sum() for value, gradient in pairs]).sum()
    return loss.detach() + (slope - slope.detach())


class AlignmentLoss:
    def __init__(self, client: Client, temperature: float, clip: float) -> None:
        self.model, self.usual_loss = client.model, client.loss
        self.temperature, self.clip = temperature, clip
        zeros = torch.zeros(1, 3, 1, 1, device=client.device)
        self.black = client.samples.normalized(zeros)
        self.span = client.samples.normalized(zeros + 1) - self.black
        # With no bias, the model's own largest logit is that of its nearest prototype.
        classifier = self.model.classifier
        with torch.no_grad():
            classifier.weight.div_(classifier.weight.std().clamp(min=1e-12))
            if classifier.bias is not None:
                classifier.bias.zero_()

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            pixels = (images - self.black) / self.span
            views = random_views(torch.cat([pixels, pixels])) * self.span + self.black
        return self.of_views(views.contiguous(memory_format=torch.channels_last), labels.repeat(2))

    def of_views(self, views: Tensor, labels: Tensor) -> Tensor:
        features = F.normalize(self.model.with_features(views)[1])
        prototypes = self.model.classifier.weight
        with torch.autocast(views.device.type, enabled=False):
            # The authors' classification and feature-to-prototype terms are the same.
            loss = 2 * self.usual_loss(features @ prototypes.T, labels)
            loss = loss + contrastive_loss(features, labels, self.temperature)
            loss = loss - (prototypes @ prototypes.T).log_softmax(1).diagonal().mean()
            trained = [each for each in self.model.parameters() if each.requires_grad]
            return with_clipped_gradient(loss, trained, self.clip) if self.clip else loss


def random_views(images: Tensor) -> Tensor:
    """The augmentation of contrastive learning, drawn for each image. Pixels are in [0, 1]."""
    centres, halves = random_boxes(images, (0.2, 1), 4 / 3)
    halves[..., :1] *= torch.where(uniform(0, 1, images) < 0.5, -1, 1)
    views = enlarged(images, centres, halves)
    views = torch.where(uniform(0, 1, views) < 0.8, _jittered(views), views)
    return torch.where(uniform(0, 1, views) < 0.2, grey(views), views)


def grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _jittered(images: Tensor) -> Tensor:
    """Brightness, contrast and saturation by up to 40%, and hue by up to a tenth of a turn."""
    images = (images * uniform(0.6, 1.4, images)).clamp(0, 1)
    level = grey(images).mean((2, 3), keepdim=True)
    images = level.lerp(images, uniform(0.6, 1.4, images)).clamp(0, 1)
    images = grey(images).lerp(images, uniform(0.6, 1.4, images)).clamp(0, 1)
    return hue_turned(images, 2 * math.pi * uniform(-0.1, 0.1, images)).clamp(0, 1)


def hue_turned(images: Tensor, radians: Tensor) -> Tensor:
    """Colours rotated about the axis of the greys."""
    axis = images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return axis + radians.cos() * (images - axis) + radians.sin() * across
