"""Trains the probes at each depth, and reads their estimates off the test set."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.probe import ProbeSettings
from oneshot_fl.methods.probe import networks as probes
from oneshot_fl.methods.probe.positions import PROBED
from oneshot_fl.models.build import build_model
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.frozen import Recomputed, through
from oneshot_fl.training.loop import Loss, Samples, Trainer, check_finite, named, predict

CURVES = ("input_information", "label_information", "separability")
_STEP = {"augment": "none", "momentum": 0.9, "weight_decay": 1e-4}
Features = Callable[[int, Tensor], Tensor]
"""The probed model's maps at a position, for a batch of inputs."""


def estimate_all(
    features: Features, federation: Federation, settings: ProbeSettings, resume: Resume
) -> Outcome:
    seed, precision = federation.settings.split.seed, federation.settings.training.precision
    train, test = federation.pooled_sample(settings.images), federation.test_set()
    step = StepSettings.pick(_STEP | {"batch_size": settings.batch_size, "precision": precision})
    trainers = [_trainers(features, position, federation, train, step) for position in PROBED]
    epochs = (settings.epochs, settings.epochs, settings.linear_epochs)
    epochs_done = torch.zeros(len(PROBED), len(CURVES), dtype=torch.int64)
    estimates, depths_done = torch.zeros_like(epochs_done, dtype=torch.float64), torch.tensor(0)
    resume.track({"epochs_done": epochs_done, "estimates": estimates, "depths_done": depths_done})
    for index, trainer in enumerate(trainer for three in trainers for trainer in three):
        resume.track(named(f"probe{index}", trainer.state()))

    progress = Progress("probe epoch", len(PROBED) * sum(epochs))
    for depth in range(int(depths_done), len(PROBED)):
        encoder = partial(features, PROBED[depth])
        samples = through(encoder, train.numbered(), step)
        for kind, trainer in enumerate(trainers[depth]):
            for epoch in range(int(epochs_done[depth, kind]), epochs[kind]):
                order = generator(seed, "probe batches", epoch)
                loss = float(trainer.train_epoch(samples, settings.lr, order, resume.save_if_due))
                check_finite(loss, f"the loss of the {CURVES[kind]} probe", "probe.lr")
                epochs_done[depth, kind] += 1
                progress.update(int(epochs_done.sum()), f"unit {PROBED[depth]}, loss {loss:.4f}")
        del samples  # before the next depth's features take its place
        estimates[depth] = _estimate(
            trainers[depth], Recomputed(test, encoder, precision), train, test
        )
        depths_done += 1

    curves = {name: (np.array(PROBED), estimates[:, i].numpy()) for i, name in enumerate(CURVES)}
    return Outcome(float(curves["separability"][1][-1]), upload_bytes=0, rounds=0, curves=curves)


def _trainers(
    features: Features, position: int, federation: Federation, train: Images, step: StepSettings
) -> list[Trainer]:
    """The three probes of one depth. Their samples are labelled by number, to find the pixels."""
    draw = generator(federation.settings.split.seed, "probe weights", position)
    with torch.no_grad():
        maps = features(position, train.first())
    classes, size = federation.classes, federation.image_size
    untrained = federation.model_settings().model_copy(update={"weights": "random"})
    fresh = build_model(untrained, classes, size, draw)

    def reconstruction(logits: Tensor, numbers: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, _intensities(train.pixels[numbers]))

    def classification(logits: Tensor, numbers: Tensor) -> Tensor:
        return F.cross_entropy(logits, train.labels[numbers])

    networks: list[tuple[probes.Probe, Loss]] = [
        (probes.decoder(maps.shape[1], size, draw), reconstruction),
        (probes.remaining_layers(fresh, position, maps.shape[1], draw), classification),
        (probes.linear(maps.numel(), classes, draw), classification),
    ]
    return [  # 21 graphs would each hold on to their activations
        Trainer(network, step, federation.device, loss=loss, nesterov=True, graph=False)
        for network, loss in networks
    ]


def _intensities(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 255


def _estimate(trainers: list[Trainer], maps: Samples, train: Images, test: Images) -> Tensor:
    """On the test set: I(H;X) in nats per pixel and channel, I(H;Y) in nats, and accuracy in %."""
    networks = [trainer.model.eval() for trainer in trainers]
    outputs = predict(
        lambda x: torch.cat([network(x).flatten(1) for network in networks], 1),
        maps,
        trainers[0].settings.precision,
    )
    check_finite(float(outputs.abs().max()), "a probe's largest output", "probe.lr")
    pixels = _intensities(test.pixels).flatten(1)
    decoded, logits = outputs[:, : pixels.shape[1]], outputs[:, pixels.shape[1] :].chunk(2, dim=1)
    # With no features the best guess is the mean image, so an estimate of 0 is no information.
    sums = torch.stack([chunk.sum(0) for chunk in train.pixels.split(1024)]).sum(0, keepdim=True)
    guess = _intensities(sums / len(train)).flatten(1).logit(1 / 510).expand_as(pixels)
    blind, informed = (F.binary_cross_entropy_with_logits(x, pixels) for x in (guess, decoded))
    label_entropy = torch.special.entr(test.labels.bincount() / len(test)).sum()
    correct = (logits[1].argmax(1) == test.labels).float().mean()
    label_information = label_entropy - F.cross_entropy(logits[0], test.labels)
    return torch.stack([blind - informed, label_information, 100 * correct]).cpu()
