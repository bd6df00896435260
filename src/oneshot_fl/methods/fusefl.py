"""FuseFL's last step (Tang et al., 2024): calibrate the fused classifier, and count what was sent.

The stages before it are jobs of their own; see `training/staged.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from oneshot_fl.config.fusion import FuseFLSettings
from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.base import Outcome
from oneshot_fl.models.fused import Blueprint
from oneshot_fl.storage.results import Arrays
from oneshot_fl.training.class_statistics import pooled_gaussians
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import classified, placed

BATCH_SIZE, MOMENTUM = 128, 0.9


@dataclass(frozen=True)
class Fusion:
    weights: Arrays
    """The fused model, with the clients' classifiers averaged."""
    statistics: Sequence[Arrays]
    """Each client's summary of its features. Empty without calibration."""


def run(fusion: Fusion, federation: Federation, settings: FuseFLSettings) -> Outcome:
    model = Blueprint.of(federation.settings, federation.classes).fused(fusion.weights)
    if settings.calibrate:
        calibrate(model.fc, fusion.statistics, settings, federation.settings["seed"])
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    model, precision = placed(model, federation.device), federation.settings["precision"]
    classes = classified(model, federation.test_set(), precision, "lr` or `fusefl.calibration_lr")

    # A client needs the others' modules for each later stage, and the last ones to calibrate.
    rounds, clients = settings.stages + settings.calibrate, federation.clients
    modules = [_bytes(weights, f"stages.{stage}.") for stage in range(settings.stages)]
    statistics = sum(value.nbytes for summary in fusion.statistics for value in summary.values())
    return Outcome.of(
        *classes,
        upload_bytes=sum(modules) + clients * _bytes(weights, "fc.") + statistics,
        download_bytes=(clients - 1) * sum(modules[: rounds - 1]),
        rounds=rounds,
        weights=weights,
    )


def _bytes(weights: Arrays, prefix: str) -> int:
    return sum(v.nbytes for k, v in weights.items() if k.startswith(prefix) and v.dtype.kind == "f")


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
