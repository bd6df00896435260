"""Trains the probes at each depth, and reads their estimates off the test set."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.data.messages import Progress
from oneshot_fl.data.seeds import generator
from oneshot_fl.methods.fusefl.networks import Fused, channels_after, units_of
from oneshot_fl.methods.probe import PROBED, ProbeSettings
from oneshot_fl.models.architectures import module_spans, units_through
from oneshot_fl.models.build import build_model, draw_defaults
from oneshot_fl.models.layers import BatchNorm
from oneshot_fl.models.networks import Network
from oneshot_fl.models.resnet import ResNet
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.exchange import Outcome
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.frozen import Recomputed, frozen_features
from oneshot_fl.training.loop import LabelledInputs, Loss, Trainer, check_finite, named, predict

CURVES = ("input_information", "label_information", "separability")
_STEP = {"augment": "none", "momentum": 0.9, "weight_decay": 1e-4}
Features = Callable[[int, Tensor], Tensor]
"""The probed model's maps at a position, for a batch of inputs."""
DECODER_CHANNELS = 12


class Probe(Network):
    """A network that is trained on frozen feature maps, to estimate what those hold."""

    def __init__(self, *modules: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*modules)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x)


def decoder(channels: int, image_size: int, draw: np.random.Generator) -> Probe:
    """Gives each pixel's logit; the loss applies the sigmoid."""
    with torch.device("meta"):
        probe = Probe(
            nn.Upsample(image_size, mode="bilinear"),
            nn.Conv2d(channels, DECODER_CHANNELS, 3, padding=1, bias=False),
            BatchNorm(DECODER_CHANNELS),
            nn.ReLU(inplace=True),
            nn.Conv2d(DECODER_CHANNELS, 3, 3, padding=1),
        )
    return draw_defaults(probe, draw)


def remaining_layers(
    fresh: ResNet, position: int, channels: int, draw: np.random.Generator
) -> Probe:
    """What follows `position` in `fresh`, behind a 1×1 convolution if the channels differ."""
    units, cut = units_of(fresh), units_through(fresh.name, position)
    expected = channels_after(units[cut - 1])
    adapter: nn.Module = nn.Identity()
    if channels != expected:
        adapter = draw_defaults(nn.Conv2d(channels, expected, 1, device="meta"), draw)
    return Probe(adapter, *units[cut:], fresh.fc)


def linear(inputs: int, classes: int, draw: np.random.Generator) -> Probe:
    return draw_defaults(Probe(nn.Flatten(), nn.Linear(inputs, classes, device="meta")), draw)


def isolated_features(model: ResNet, position: int, x: Tensor) -> Tensor:
    return nn.Sequential(*units_of(model)[: units_through(model.name, position)])(x)


def fused_features(model: Fused, depths: Sequence[str], position: int, x: Tensor) -> Tensor:
    """Every client's map at `position`, concatenated. `depths` names each client's model."""
    stages = len(model.parts)
    # ResNet-18 has a unit at each position, so it tells which stage a position is in.
    starts = [span.start for span in module_spans("resnet18", stages)]
    stage = sum(start <= position for start in starts) - 1
    x, outputs = model.merged(x, stage), []
    for part, depth in zip(model.parts[stage], depths, strict=True):
        count = units_through(depth, position) - module_spans(depth, stages)[stage].start
        outputs.append(part.units[:count](part.adapter(x)))
    return torch.cat(outputs, 1)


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
        samples = frozen_features(encoder, train.numbered(), step)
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

    networks: list[tuple[Probe, Loss]] = [
        (decoder(maps.shape[1], size, draw), reconstruction),
        (remaining_layers(fresh, position, maps.shape[1], draw), classification),
        (linear(maps.numel(), classes, draw), classification),
    ]
    return [  # 21 graphs would each hold on to their activations
        Trainer(network, step, federation.device, loss=loss, nesterov=True, graph=False)
        for network, loss in networks
    ]


def _intensities(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 255


def _estimate(trainers: list[Trainer], maps: LabelledInputs, train: Images, test: Images) -> Tensor:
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
