"""FuseFL's calibration: the classifier is refitted on Gaussians of the clients' features."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.fusefl.costs import cost_of_summary
from oneshot_fl.methods.fusefl.settings import FUSION_KEYS, STAGE_KEYS, FuseFLSettings
from oneshot_fl.stages.job import Job, Product
from oneshot_fl.stages.planner import Inputs, Planner
from oneshot_fl.stages.stage import register_stage
from oneshot_fl.store.results import Arrays
from oneshot_fl.store.resume import Resume

if TYPE_CHECKING:
    from torch import nn


BATCH_SIZE, MOMENTUM = 128, 0.9


@dataclass(frozen=True)
class Gaussian:
    label: int
    mean: np.ndarray
    covariance: np.ndarray

    def draw(self, count: int, generator: np.random.Generator) -> np.ndarray:
        # A class with few samples has no Cholesky factor, and rounding makes eigenvalues negative.
        values, vectors = np.linalg.eigh(self.covariance)
        root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T  # free of the vectors' signs
        return self.mean + generator.standard_normal((count, len(values))) @ root


def summarize_classes(features: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """For each class present: its count, its sum, and the upper triangle of Σxxᵀ, in float64."""
    present, counts = np.unique(labels, return_counts=True)
    groups = [features[labels == label].astype(np.float64) for label in present]
    upper = np.triu_indices(features.shape[1])
    return {
        "labels": present,
        "counts": counts,
        "sums": np.stack([group.sum(axis=0) for group in groups]),
        "products": np.stack([(group.T @ group)[upper] for group in groups]),
    }


def pooled_gaussians(summaries: Iterable[Arrays]) -> Iterator[Gaussian]:
    """Each class's mean and unbiased covariance over all clients. One sample has no spread."""
    totals: dict[int, list[np.ndarray]] = {}
    for summary in summaries:
        for row, label in enumerate(summary["labels"].tolist()):
            own = [summary[name][row] for name in ("counts", "sums", "products")]
            totals[label] = [a + b for a, b in zip(totals.get(label, [0] * 3), own, strict=True)]
    for label, (count, total, upper) in sorted(totals.items()):
        mean, products = total / count, np.zeros((len(total), len(total)))
        products[np.triu_indices(len(total))] = upper
        products += np.triu(products, 1).T
        yield Gaussian(label, mean, (products - np.outer(total, mean)) / max(int(count) - 1, 1))


def _plan(run: Planner, fused: Inputs) -> list[Job]:
    return run.add_per_client(
        summarize_features, run.only(STAGE_KEYS | FUSION_KEYS), lambda _: fused
    )


@register_stage(
    "statistics", revision=1, shares=("networks",), plan=_plan, cost=cost_of_summary, gpu="light"
)
def summarize_features(job: Job, resume: Resume) -> Product:
    """What one client uploads for the calibration."""
    from oneshot_fl.methods.fusefl.networks import summed_features
    from oneshot_fl.stages.federation import open_federation

    weights = job.input("fused").under("model/")
    features, labels = summed_features(open_federation(job), job.client, weights)
    return Product(summarize_classes(features, labels), {})


def calibrate(
    classifier: "nn.Linear", statistics: Sequence[Arrays], settings: FuseFLSettings, seed: int
) -> None:
    """One shuffled SGD pass over features drawn from each class's pooled Gaussian."""
    import torch
    import torch.nn.functional as F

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
