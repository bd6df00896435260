"""Refits the fused classifier on features that are drawn from the clients' statistics."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.fusefl.class_statistics import pooled_gaussians
from oneshot_fl.methods.fusefl.settings import FuseFLSettings
from oneshot_fl.storage.results import Arrays

BATCH_SIZE, MOMENTUM = 128, 0.9


def calibrate(
    classifier: nn.Linear, statistics: Sequence[Arrays], settings: FuseFLSettings, seed: int
) -> None:
    """One shuffled SGD pass over features drawn from each class's pooled Gaussian."""
    count, drawn, classes = settings.calibration_samples, [], []
    for gaussian in pooled_gaussians(statistics):
        draw = generator(seed, "calibration features", gaussian.label)
        drawn.append(torch.from_numpy(gaussian.draw(count, draw)).float())
        classes.append(gaussian.label)
    features, labels = torch.cat(drawn), torch.tensor(classes).repeat_interleave(count)
    order = torch.from_numpy(generator(seed, "calibration order").permutation(len(labels)))
    parameters = list(classifier.requires_grad_().parameters())
    velocities = [torch.zeros_like(parameter) for parameter in parameters]
    for chosen in order.split(BATCH_SIZE):
        loss = F.cross_entropy(classifier(features[chosen]), labels[chosen])
        gradients = torch.autograd.grad(loss, parameters)
        for parameter, velocity, gradient in zip(parameters, velocities, gradients, strict=True):
            velocity.mul_(MOMENTUM).add_(gradient)
            parameter.detach().sub_(velocity, alpha=settings.calibration_lr)
    classifier.requires_grad_(False)
