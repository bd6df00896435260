"""A site's own model, for the ensembles: the backbone, fine-tuned behind its frozen norms."""

from collections.abc import Sequence

import numpy as np
import torch

from oneshot_fl.config.settings import TrainingSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.data.units import FEWEST_GROUPS
from oneshot_fl.methods.heads.recipe import Recipe
from oneshot_fl.models.backbones import resnet_settings
from oneshot_fl.models.build import build_model
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.sites.classifier import SITE_NORMALIZE, network_scores
from oneshot_fl.sites.files import HeldOut
from oneshot_fl.sites.receipts import sample_digests
from oneshot_fl.sites.setup import Extractor
from oneshot_fl.training.loop import Trainer, check_finite
from oneshot_fl.training.optimizers import scheduled


def train_site_model(
    pixels: np.ndarray,
    labels: np.ndarray,
    groups: Sequence[str],
    backbone: Extractor,
    settings: TrainingSettings,
    device: torch.device,
) -> tuple[dict[str, np.ndarray], HeldOut | None]:
    """The weights after training on all images, and how a twin scores a fifth that it never saw.

    The model has one output more than the site has classes, so that a single class has a rival.
    """
    classes, recipe, weights = int(labels.max()) + 1, backbone.recipe, backbone.weights
    assert isinstance(recipe, Recipe)

    def trained(rows: np.ndarray | slice, title: str) -> torch.nn.Module:
        start = {name: torch.from_numpy(values) for name, values in weights.items()}
        draw, size = generator(recipe.seed, Stream.INITIAL_WEIGHTS), backbone.form
        shape = resnet_settings(recipe.backbone, weights)
        model = build_model(shape, classes + 1, size, draw, start or None)
        trainer, images = (
            Trainer(model, settings, device),
            Images(pixels[rows], labels[rows], SITE_NORMALIZE, device),
        )
        with Progress(title, settings.epochs) as progress:
            for epoch in range(settings.epochs):
                lr = scheduled(settings.lr, settings.schedule, epoch, settings.epochs)
                loss = trainer.train_epoch(
                    images, lr, generator(recipe.seed, Stream.BATCHES, epoch)
                )
                check_finite(float(loss), f"the loss in epoch {epoch + 1}", "--lr")
                progress.advance()
        trainer.accuracy(images.part(slice(16)), "--lr")  # refuses a last step that diverged
        return model

    model, held = trained(slice(None), "Training"), _held_out(pixels, labels, groups)
    arrays = {name: values.numpy() for name, values in full_weights(model).items()}
    if not held.any():
        return arrays, None
    twin = network_scores(trained(~held, "Training without a fifth"), SITE_NORMALIZE, device)
    # The twin took fewer steps, so its logits are smaller.
    both = pixels[~held][:: len(pixels) // 256 + 1]
    scale = network_scores(model, SITE_NORMALIZE, device)(both).std() / twin(both).std()
    logits, is_true = scale * twin(pixels[held]), labels[held, None] == np.arange(classes)
    parts = {"true": logits[:, :-1][is_true], "others": logits[:, :-1][~is_true]}
    moments = {
        name: (float(own.mean()), float(own.std(ddof=own.size > 1))) if own.size else (0, 0)
        for name, own in (parts | {"lacking": logits[:, -1]}).items()
    }
    return arrays, HeldOut.model_validate(moments | {"images": int(held.sum())})


def _held_out(pixels: np.ndarray, labels: np.ndarray, groups: Sequence[str]) -> np.ndarray:
    """About a fifth of each class. Copies, and the images of one group, stay together."""
    keys: Sequence[str] = [digest.hex() for digest in sample_digests(pixels)]
    if len(set(groups) - {""}) >= FEWEST_GROUPS:
        first: dict[str, str] = {}
        keys = [
            first.setdefault(key, group or key) for key, group in zip(keys, groups, strict=True)
        ]
    _, starts, units = np.unique(keys, return_index=True, return_inverse=True)
    return np.isin(units, np.argsort(labels[starts], kind="stable")[2::5])
