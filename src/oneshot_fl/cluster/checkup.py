"""Trains a few steps on each of the GPU's paths, and compares them with the CPU's."""

import io
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.methods import DEFAULTS, nn
from oneshot_fl.methods.dense.images import DenseImages
from oneshot_fl.methods.shared.settings import PoolSettings
from oneshot_fl.methods.shared.stacking import Stacking
from oneshot_fl.stages.runner import describe
from oneshot_fl.store.results import Result, save_result
from oneshot_fl.store.resume import Resume, yield_control
from oneshot_fl.training.devices import start_torch
from oneshot_fl.training.distillation import student_sgd, student_step
from oneshot_fl.training.exchange import Ensemble
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import Trainer, placed
from oneshot_fl.training.replay import REFUSAL
from oneshot_fl.training.server import Server, Teachers
from oneshot_fl.training.streams import run_on_streams

CPU, CLASSES, COMPARED_STEPS = torch.device("cpu"), 10, 2
FUSEFL = {"stem": "cifar", "norm": "batch", "momentum": 0.9, "lr": 0.01, "batch_size": 128}
# Rounding flips some ReLUs, which moves a step by about the root of the rounding error.
# A path that learns nothing differs by 1, and one that learns something else by more.
TOLERANCES = {"fp32": 0.1, "tf32": 0.3, "bf16": 0.7}


@dataclass(frozen=True)
class PathCheck:
    name: str
    difference: float
    """Between its change to the weights and the CPU's in fp32, as a share of the CPU's."""
    tolerance: float
    error: str | None
    images_per_second: float
    refusal: str | None = None
    """Why its steps ran without a graph."""

    @property
    def ok(self) -> bool:
        return self.error is None and self.difference <= self.tolerance


@dataclass(frozen=True)
class Training:
    take_steps: Callable[[int], object]
    weights: Sequence[Tensor]
    batch_size: int


def federation_of(
    pixels: np.ndarray, labels: np.ndarray, device: torch.device, **settings: Any
) -> Federation:
    """Client 0 holds all the images."""
    values = RunSettings(DEFAULTS | {"augment": "crop_flip", "image_size": 32} | settings)
    nobody, counts = np.zeros(len(labels), np.int32), np.zeros((values.split.clients, CLASSES))
    arrays = {"train_images": pixels, "train_labels": labels, "test_images": pixels[:2]}
    arrays |= {"test_labels": labels[:2], "owners": nobody, "held": nobody, "class_counts": counts}
    with tempfile.TemporaryDirectory() as folder:
        save_result(Path(folder, "data"), arrays, {"classes": list(range(CLASSES))})
        data = Result(Path(folder, "data"))
        return Federation(data, data, None, values, device)


def random_federation(steps: int, device: torch.device, **settings: Any) -> Federation:
    """With seeded images for so many steps."""
    count, side = (
        max(steps, COMPARED_STEPS) * settings["batch_size"],
        settings.get("image_size", 32),
    )
    draw = np.random.default_rng(0)
    pixels = draw.integers(0, 256, (count, side, side, 3), np.uint8)
    return federation_of(pixels, draw.integers(0, CLASSES, count), device, **settings)


def server_of(federation: Federation) -> Server:
    """Its teachers are the clients' starting models."""
    device, step = federation.device, federation.settings.training
    models = [federation.starting_model(client) for client in range(federation.clients)]
    teachers, student = Teachers(models, step.precision, device), federation.starting_model(None)
    return Server(
        teachers,
        placed(student, device, step.precision),
        federation.test_set(),
        None,
        step,
        0,
        0,
        device,
    )


def client(federation: Federation, index: int = 0, *, graph: bool = True) -> Training:
    step, images = federation.settings.training, federation.training_set(0)
    trainer = Trainer(federation.starting_model(index), step, federation.device, graph=graph)

    def take_steps(count: int) -> None:
        some, order = images.part(slice(count * step.batch_size)), federation.batch_order(index, 0)
        trainer.train_epoch(some, step.lr, order, Resume().save_if_due)

    return Training(take_steps, trainer.optimizer.parameters, step.batch_size)


def _student(federation: Federation) -> Training:
    server = server_of(federation)
    images, sgd = _images(server, federation), student_sgd(server)
    learn, size = student_step(server, sgd, images.settings.temperature), images.settings.batch_size
    images.pool.images.pixels.copy_(federation.training_set(0).pixels[:size])

    def take_steps(count: int) -> None:
        with server.teachers.as_one_batch():
            for inputs, targets in images.pool.student_batches(size, size, range(count)):
                learn(inputs, targets, federation.settings.training.lr)

    return Training(take_steps, sgd.parameters, size)


def generator(federation: Federation) -> Training:
    server = server_of(federation)
    images = _images(server, federation)
    images.generator.redraw(server.random("generator weights", 0))  # as its first step does

    def take_steps(count: int) -> None:
        with server.teachers.as_one_batch():
            for step in range(count):
                images.synthesize(0, step)

    return Training(take_steps, [*images.generator.parameters()], images.settings.batch_size)


def _images(server: Server, federation: Federation) -> DenseImages:
    sizes = {"batch_size": server.step.batch_size, "generator_steps": 10**6, "epochs": 1}
    width = 2 * federation.settings.model.width
    settings = PoolSettings.pick(sizes | {"generator_width": width, "generator_lr": 1e-5})
    return DenseImages(server, settings, "checkup")


def _aggregator(federation: Federation) -> Training:
    settings = nn.NNSettings.pick({"epochs": 1})
    device, draw = federation.device, np.random.default_rng(0)

    samples = 10 * settings.batch_size  # of what counts as a step, so that starting weighs little

    def ensemble(count: int) -> Ensemble:
        logits = draw.standard_normal((20, count, CLASSES), np.float32)
        labels = draw.integers(0, CLASSES, count)
        return Ensemble(logits, labels, labels, logits, labels, np.ones((20, CLASSES)), 0, 0)

    weights = Stacking(ensemble(1), settings.hidden, device).network.weights

    def take_steps(count: int) -> None:
        outcome = nn.run(ensemble(count * samples), settings, device, Resume())
        for name, value in weights.items():
            value.detach().copy_(torch.from_numpy(outcome.weights[name]))

    return Training(take_steps, [*weights.values()], samples)


def measure(
    starts: Sequence[Callable[[], Training]], device: torch.device, steps: int
) -> tuple[list[Tensor], float]:
    """What each training's first steps change, and the images per second of `steps` more.

    Several trainings run together, and their images add up.
    """
    changes, images, warming, started = {}, [], set(range(len(starts))), list[float]()

    def now() -> float:
        if device.type == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    def run(index: int) -> None:
        try:
            training = starts[index]()
            before = _vector(training.weights)
            training.take_steps(COMPARED_STEPS)
            changes[index] = _vector(training.weights) - before
        finally:
            warming.remove(index)
        while warming:
            yield_control()
        if not started:  # a later reading would wait for the steps that others have queued
            started.append(now())
        images.append(steps * training.batch_size)
        if steps:
            training.take_steps(steps)

    if len(starts) == 1:
        run(0)
    else:
        errors = run_on_streams([partial(run, index) for index in range(len(starts))], device)
        for error in filter(None, errors):
            raise error
    return [changes[i] for i in sorted(changes)], sum(images) / max(now() - started[0], 1e-9)


def _vector(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([weight.detach().cpu().flatten() for weight in weights])


def check_paths(
    device: str,
    precision: str,
    *,
    model: str = "resnet18",
    width: int = 64,
    timed_steps: int | None = None,
) -> list[PathCheck]:
    """On `cpu` it only measures speeds, on one core."""
    opened, is_gpu = start_torch(device, precision, 1, {}), device == "cuda"
    steps = timed_steps or (200 if is_gpu else 8)
    large = FUSEFL | {"batch_size": 2 * width}
    small = FUSEFL | {"width": max(4, width // 4), "batch_size": width // 2, "clients": 2}
    paths: dict[str, tuple[Sequence[Callable[[Federation], Training]], dict[str, Any]]] = {
        "eager": ([partial(client, graph=False)], {})
    }
    if is_gpu:
        paths["graphed client"] = [client], {}
        paths["clients together"] = [partial(client, index=index) for index in range(4)], {}
        paths["large batch"] = [client], large
    paths |= {"student": ([_student], small), "generator": ([generator], small)}
    paths["aggregator"] = [_aggregator], {}

    def trained(name: str, on: torch.device, kind: str, count: int) -> tuple[list[Tensor], float]:
        starts, own = paths[name]
        settings: dict[str, Any] = {"model": model, "width": width, "batch_size": 16}
        # At a low rate the second step does not magnify the rounding of the first.
        settings |= own | {"lr": 1e-4, "precision": kind}
        federation = random_federation(steps, on, **settings)
        return measure([partial(start, federation) for start in starts], on, count)

    def check(name: str) -> PathCheck:
        tolerance, difference = TOLERANCES[precision], 0.0
        try:
            with redirect_stdout(log := io.StringIO()):
                changes, speed = trained(name, opened, precision, steps)
                if is_gpu:
                    expected = torch.stack(trained(name, CPU, "fp32", 0)[0])
                    gaps = (torch.stack(changes) - expected).norm(dim=1) / expected.norm(dim=1)
                    difference = float(gaps.max())
        except Exception as error:  # the other paths may still work
            return PathCheck(name, math.nan, tolerance, describe(error), 0)
        refusals = (line for line in log.getvalue().splitlines() if line.startswith(REFUSAL))
        return PathCheck(name, difference, tolerance, None, speed, next(refusals, None))

    return [check(name) for name in paths]
