"""Students under our recipe and under the authors' choices that we do not follow.

Usage: python benchmarks/recipes.py FASHION_MNIST_FOLDER [VARIANT...]

It has `laptop_distill`'s sizes and other seeds. It scores on training images that no client
holds, so the test set plays no part in a choice of recipe.
"""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from copy import deepcopy
from dataclasses import replace
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from oneshot_fl.config.load import load_config
from oneshot_fl.config.run_settings import RunSettings
from oneshot_fl.config.settings import StepSettings
from oneshot_fl.data.partition import dirichlet
from oneshot_fl.data.prepare import prepare
from oneshot_fl.methods import DEFAULTS, METHODS
from oneshot_fl.methods.adi.images import WEIGHT_DECAY, InvertedImages
from oneshot_fl.methods.dense.images import DenseImages, pixel_sources
from oneshot_fl.plan.studies import expand_studies
from oneshot_fl.store.results import Result, save_result
from oneshot_fl.store.resume import Resume
from oneshot_fl.training.devices import configure_numerics
from oneshot_fl.training.distillation import Batches, distil, student_sgd
from oneshot_fl.training.federation import Federation
from oneshot_fl.training.loop import placed, scored
from oneshot_fl.training.server import Server, Teachers

CONFIG, CPU = Path(__file__).parents[1] / "config", torch.device("cpu")
SEEDS, VALIDATION = (0, 1, 2), 2000


class AlwaysAugmented(DenseImages):
    def draws(self, epoch: int, step: int) -> list[Tensor]:
        draw = self.server.random("crops", epoch, step)
        return [pixel_sources("crop_flip", self.settings.batch_size, self.server.image_size, draw)]

    def student_batches(self, epoch: int, skip: int) -> Batches:
        draw = self.server.random("flips", epoch)
        for inputs, _ in self.pool.batches(*self.passes(epoch, skip)):
            flips = torch.from_numpy(draw.random(len(inputs)) < 0.5).view(-1, 1, 1, 1)
            flipped = torch.where(flips, inputs.flip(3), inputs)
            yield flipped, self.server.teachers(flipped)


class Flipped(InvertedImages):
    def synthesize(self, epoch: int, step: int) -> None:
        self.flips = self.server.random("flips", epoch, step).random() < 0.5
        super().synthesize(epoch, step)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return super().loss(images.flip(3) if self.flips else images, labels)


def run_dense(kind: type[DenseImages]) -> Callable:
    return lambda server, own: distil(
        server,
        kind(server, own, "dense"),
        student_sgd(server),
        own,
        Resume(),
        name="dense",
        cosine=False,
    )


def run_adi(kind: type[InvertedImages]) -> Callable:
    return lambda server, own: distil(
        server, kind(server, own), student_sgd(server, WEIGHT_DECAY), own, Resume(), name="adi"
    )


VARIANTS = {
    "dense": run_dense(DenseImages),
    "dense_augmented": run_dense(AlwaysAugmented),
    "adi": run_adi(InvertedImages),
    "adi_flipped": run_adi(Flipped),
}


def trained_server(folder: Path, arrays: dict[str, np.ndarray], values: dict) -> Server:
    images, labels = arrays["train_images"], arrays["train_labels"]
    order = np.random.default_rng(0).permutation(len(labels))
    parts = {"test": order[:VALIDATION], "train": order[VALIDATION:]}
    data = {f"{part}_images": images[rows] for part, rows in parts.items()}
    data |= {f"{part}_labels": labels[rows] for part, rows in parts.items()}
    owners = np.zeros(len(parts["train"]), np.int32)
    dealt = dirichlet(data["train_labels"], values["clients"], values["alpha"], values["seed"])
    for client, rows in enumerate(dealt):
        owners[rows] = client
    split = {"owners": owners, "held": 0 * owners, "class_counts": np.zeros((len(dealt), 10))}
    save_result(folder / "data", data, {"classes": list("0123456789")})
    save_result(folder / "split", split, {})
    federation = Federation(Result(folder / "data"), Result(folder / "split"), None, values, CPU)
    trainers = [federation.trainer(client) for client in range(len(dealt))]
    for client, trainer in enumerate(trainers):
        for epoch in range(values["epochs"]):
            batches = federation.batch_order(client, epoch)
            trainer.train_epoch(federation.training_set(client), values["lr"], batches)
    teachers = Teachers([trainer.model for trainer in trainers], "fp32", CPU)
    student, step = placed(federation.starting_model(None), CPU), StepSettings.pick(values)
    return Server(teachers, student, federation.test_set(), None, step, 0, values["seed"], CPU, 1)


def main(path: Path, names: list[str]) -> None:
    configure_numerics(threads=1)
    config = load_config([CONFIG / "config.yaml", CONFIG / "laptop_distill.yaml"])
    recipe = dict(DEFAULTS)
    for run in expand_studies(config)["fusefl_costs"].runs:
        recipe |= run.settings
    recipe["dense.generator_lr"] = DEFAULTS["dense.generator_lr"]  # the authors'
    sizes = {"train_size": recipe["train_size"] + VALIDATION, "test_size": 10}
    arrays, _ = prepare(
        "fashion_mnist", path=path, format=None, image_size=recipe["image_size"], **sizes
    )
    for seed in SEEDS:
        with TemporaryDirectory() as folder:
            trained = trained_server(Path(folder), arrays, recipe | {"seed": seed})
        accuracy = scored(trained.teachers, trained.test_set, "fp32", "lr")
        print(f"seed {seed}, ensemble: accuracy {accuracy:.1f}", flush=True)
        for name in names:
            method = name.partition("_")[0]
            settings = RunSettings(recipe).of(method, METHODS[method].server.settings)
            with redirect_stdout(StringIO()):
                curves = VARIANTS[name](
                    replace(trained, student=deepcopy(trained.student)), settings
                )
            last = ", ".join(f"{curve} {points[-1]:.1f}" for curve, (_, points) in curves.items())
            print(f"seed {seed}, {name}: {last.replace('test_', '')}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(VARIANTS))
