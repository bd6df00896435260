"""The same work as in `plain.py`, through the library's own entry points."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from plain import CLASSES, Work

from oneshot_fl.cluster import checkup
from oneshot_fl.methods import nn
from oneshot_fl.methods.dense.images import DenseImages
from oneshot_fl.methods.fusefl.networks import train_branch
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.models.kernels import convolution
from oneshot_fl.models.live_taps import LiveTaps
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.distillation import student_sgd, student_step
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.federation import Federation

FUSEFL, federation = checkup.FUSEFL, checkup.federation_of


def client(federation: Federation) -> Work:
    trainer, images = federation.trainer(), federation.training_set(0)
    return lambda: trainer.train_epoch(images, 0.0025, np.random.default_rng(0))


def clients_together(federation: Federation, count: int) -> Work:
    """It times itself, to leave out building the clients and capturing their graphs."""
    starts = [partial(checkup.client, federation, index) for index in range(count)]
    images = len(federation.training_set(0))
    steps = images // federation.settings.training.batch_size
    return lambda: images / checkup.measure(starts, federation.device, steps)[1]


def evaluation(federation: Federation) -> Work:
    trainer, images = federation.trainer(), federation.training_set(0)
    return lambda: trainer.predict(images)


def multiply_adds(federation: Federation) -> int:
    """Per image, forward: those that the trainer's model carries out, and none that it skips."""
    model, counts = federation.trainer().model, []

    def count(layer: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        maps, weight = inputs[0], layer.weight
        if isinstance(layer, torch.nn.Conv2d) and convolution.suits(maps, weight):
            ones = torch.ones_like(maps[:, :1]), torch.ones_like(weight[:1, :1])
            meetings = F.conv2d(*ones, None, layer.stride, layer.padding).sum()
            counts.append(int(meetings) * weight[:, :, 0, 0].numel())
        else:
            counts.append(output.numel() * weight[0].numel())

    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear | LiveTaps):
            module.register_forward_hook(count)
    model(federation.test_set().first())
    return sum(counts)


def aggregator(logits: np.ndarray, labels: np.ndarray, epochs: int, device: torch.device) -> Work:
    """It also scores 10,000 test samples after each epoch, which the baseline does not."""
    test = np.resize(logits, (len(logits), 10_000, CLASSES)), np.resize(labels, 10_000)
    ensemble = Ensemble(logits, labels, labels, *test, np.ones((len(logits), CLASSES)), 0, 0)
    return lambda: nn.run(ensemble, NNSettings(epochs=epochs), device, Resume())


def fusefl_stage(federation: Federation, first_stage: Federation) -> Work:
    clients = range(federation.clients)
    first = train_branch(first_stage, 0, 0, {}, {}, Resume())
    shared = {
        k.replace("stages.0.0", f"stages.0.{c}"): v
        for c in clients
        for k, v in first.upload.items()
    }
    return lambda: train_branch(federation, 0, 1, shared, first.kept, Resume())


def dense_epoch(federation: Federation, batch: int, steps: int, lessons: int) -> Work:
    """The epoch at which the pool has `lessons` batches."""
    server = checkup.server_of(federation)
    sizes = {"batch_size": batch, "generator_steps": steps, "epochs": lessons}
    settings = PoolSettings(**sizes, generator_width=2 * federation.settings["width"])
    images = DenseImages(server, settings, "dense")
    learn = student_step(server, student_sgd(server), settings.temperature)
    images.pool.images.pixels.random_(256)

    def epoch() -> None:
        with server.teachers.as_one_batch():
            for index in range(steps):
                images.synthesize(lessons - 1, index)
            for inputs, targets in images.student_batches(lessons - 1, 0):
                learn(inputs, targets, settings.lr)

    return epoch
