"""The same work as in `plain.py`, through the library's own entry points."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from plain import CLASSES, Work

from oneshot_fl.config.settings import StepSettings
from oneshot_fl.methods import DEFAULTS, nn
from oneshot_fl.methods.dense.images import DenseImages
from oneshot_fl.methods.fusefl.local import train_branch
from oneshot_fl.methods.nn import NNSettings
from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.models.build import placed
from oneshot_fl.models.kernels import convolution
from oneshot_fl.models.live_taps import LiveTaps
from oneshot_fl.runtime.resume import Resume
from oneshot_fl.storage.results import Result, save_result
from oneshot_fl.training.distillation import divergence, student_sgd
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.server import Server, Teachers

FUSEFL = {"stem": "cifar", "norm": "batch", "momentum": 0.9, "lr": 0.01, "batch_size": 128}


def federation(
    pixels: np.ndarray, labels: np.ndarray, device: torch.device, **settings: Any
) -> Federation:
    """Client 0 holds all the images."""
    settings = DEFAULTS | {"augment": "crop_flip", "image_size": 32} | settings
    nobody, counts = np.zeros(len(labels), np.int32), np.zeros((settings["clients"], CLASSES))
    arrays = {"train_images": pixels, "train_labels": labels, "test_images": pixels[:2]}
    arrays |= {"test_labels": labels[:2], "owners": nobody, "held": nobody, "class_counts": counts}
    with tempfile.TemporaryDirectory() as folder:
        save_result(Path(folder, "data"), arrays, {"classes": list(range(CLASSES))})
        data = Result(Path(folder, "data"))
        return Federation(data, data, None, settings, device)


def client(federation: Federation) -> Work:
    trainer, images = federation.trainer(), federation.training_set(0)
    return lambda: trainer.train_epoch(images, 0.0025, np.random.default_rng(0))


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
    device, step = federation.device, StepSettings.pick(federation.settings)
    models = [federation.starting_model(client) for client in range(federation.clients)]
    student = placed(federation.starting_model(None), device)
    teachers = Teachers(models, "fp32", device)
    server = Server(teachers, student, federation.test_set(), None, step, 0, 0, device)
    sizes = {"batch_size": batch, "generator_steps": steps, "epochs": lessons}
    settings = PoolSettings(**sizes, generator_width=2 * federation.settings["width"])
    images, sgd = DenseImages(server, settings, "dense"), student_sgd(server)
    images.pool.images.pixels.random_(256)

    def epoch() -> None:
        for index in range(steps):
            images.prepare(lessons - 1, index)
        for inputs, targets in images.lessons(lessons - 1, 0):
            sgd.step(divergence(student.train()(inputs), targets, 20).mean(), settings.lr)

    return epoch
