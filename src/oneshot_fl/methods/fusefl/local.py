"""One client's part in FuseFL: training a stage, and summarising its features at the end."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.fusefl.networks import Blueprint, folded
from oneshot_fl.models.architectures import stage_epochs
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.storage.results import Arrays
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.frozen import through
from oneshot_fl.training.loop import Samples, Trainer, check_finite, placed, predict
from oneshot_fl.training.optimizers import scheduled


@dataclass(frozen=True)
class StageResult:
    upload: Arrays
    """This stage's module, under its names in the fused model. The last adds the classifier."""
    kept: Arrays
    """The later modules and the classifier, which stay with the client."""
    losses: np.ndarray


def train_branch(
    federation: Federation, client: int, stage: int, shared: Arrays, kept: Arrays, resume: Resume
) -> StageResult:
    """`shared` holds everyone's modules of the earlier stages, and `kept` this client's others."""
    settings = federation.settings.training
    blueprint = Blueprint.of(federation.settings, federation.classes)
    images = federation.training_set(client)
    samples: Samples = images
    if stage == 0:
        branch = blueprint.first_branch(cast(ResNet, federation.starting_model(client)))
    else:
        draw = generator(federation.settings.split.seed, "adapter", client, stage)
        branch = blueprint.branch(client, stage, kept, draw)
        prefix = placed(folded(blueprint.prefix(stage, shared)), federation.device)
        samples = through(prefix, images, settings)
    trainer = Trainer(branch, settings, federation.device)

    epochs = stage_epochs(settings.epochs, blueprint.stages, stage)
    losses, epochs_done = torch.zeros(len(epochs), dtype=torch.float64), torch.tensor(0)
    resume.track(trainer.state() | {"losses": losses, "epochs_done": epochs_done})
    progress = Progress("epoch", len(epochs))
    for index in range(int(epochs_done), len(epochs)):
        lr = scheduled(settings.lr, settings.schedule, epochs[index], settings.epochs)
        order = federation.batch_order(client, epochs[index])
        loss = float(trainer.train_epoch(samples, lr, order, resume.save_if_due))
        losses[index] = check_finite(loss, f"the loss in epoch {epochs[index] + 1}", "lr")
        epochs_done += 1
        progress.update(index + 1, f"loss {loss:.4f}")

    own, upload, rest = f"parts.{stage}.", {}, {}
    for name, value in branch.state_dict().items():
        if name.startswith(own):
            upload[f"stages.{stage}.{client}.{name.removeprefix(own)}"] = value.cpu().numpy()
        else:
            rest[name] = value.cpu().numpy()
    if stage == blueprint.stages - 1:
        upload, rest = upload | rest, {}
    return StageResult(upload, rest, losses.numpy())


def summed_features(federation: Federation, client: int, weights: Arrays) -> tuple[np.ndarray, ...]:
    """What the whole fused model makes of a client's training images, and their labels."""
    blueprint = Blueprint.of(federation.settings, federation.classes)
    model, images = (
        placed(blueprint.fused(weights), federation.device),
        federation.training_set(client),
    )
    features = predict(model.features, images, federation.settings.training.precision)
    check_finite(float(features.abs().max()), "the largest feature", "lr")
    return features.cpu().numpy(), images.labels.cpu().numpy()
