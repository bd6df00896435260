"""A site's own model, for the ensembles: the backbone, fine-tuned behind its frozen norms."""

import numpy as np
import torch

from oneshot_fl.config.settings import TrainingSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import progress
from oneshot_fl.data.seeds import Stream, generator
from oneshot_fl.heads.backbones import resnet_settings
from oneshot_fl.heads.recipe import Recipe
from oneshot_fl.models.build import build_model
from oneshot_fl.models.live_taps import full_weights
from oneshot_fl.storage.results import Arrays
from oneshot_fl.training.loop import Trainer, check_finite
from oneshot_fl.training.optimizers import scheduled

NORMALIZE = "imagenet"


def train_site_model(
    pixels: np.ndarray,
    labels: np.ndarray,
    recipe: Recipe,
    weights: Arrays,
    settings: TrainingSettings,
    device: torch.device,
) -> dict[str, np.ndarray]:
    """It has one output more than the site has classes, so that a single class has a rival."""
    start = {name: torch.from_numpy(values) for name, values in weights.items()}
    draw, size = generator(recipe.seed, Stream.INITIAL_WEIGHTS), recipe.stored_size
    shape = resnet_settings(recipe.backbone, weights)
    model = build_model(shape, int(labels.max()) + 2, size, draw, start or None)
    trainer, images = Trainer(model, settings, device), Images(pixels, labels, NORMALIZE, device)
    with progress("Training", settings.epochs) as advance:
        for epoch in range(settings.epochs):
            lr = scheduled(settings.lr, settings.schedule, epoch, settings.epochs)
            loss = trainer.train_epoch(images, lr, generator(recipe.seed, Stream.BATCHES, epoch))
            check_finite(float(loss), f"the loss in epoch {epoch + 1}", "--lr")
            advance(1)
    trainer.accuracy(images.part(slice(16)), "--lr")  # refuses a last step that diverged
    return {name: values.numpy() for name, values in full_weights(model).items()}
