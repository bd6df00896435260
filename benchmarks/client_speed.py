"""Times one client's training against the loop that the papers' code uses.

Both train ResNet-18 with GroupNorm on the same 32 px images at batch 16 in fp32, with crops and
flips. They take turns in one process, on the same threads. Run it with `make bench`.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from oneshot_fl.config.settings import ModelSettings, StepSettings
from oneshot_fl.data.images import Images
from oneshot_fl.models.build import build_model
from oneshot_fl.runtime import machine
from oneshot_fl.runtime.devices import gpu_name, open_device
from oneshot_fl.training.loop import Trainer
from oneshot_fl.training.numerics import configure_numerics

LR, BATCH_SIZE, CLASSES = 0.0025, 16, 10
Epoch = Callable[[], float]


class PerImage(Dataset[tuple[Tensor, int]]):
    """As torchvision's CIFAR10: arrays in memory, and a PIL transform per image."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray) -> None:
        self.pixels, self.labels = pixels, labels
        self.transform = transforms.Compose(
            [
                transforms.RandomCrop(32, padding=4),
                transforms.RandomHorizontalFlip(),
                transforms.ToTensor(),
                transforms.Normalize([0.5] * 3, [0.5] * 3),
            ]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def baseline(name: str, pixels: np.ndarray, labels: np.ndarray, device: torch.device) -> Epoch:
    model = torchvision.models.get_model(
        name, num_classes=CLASSES, norm_layer=lambda channels: nn.GroupNorm(32, channels)
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=LR)
    loader = DataLoader(PerImage(pixels, labels), BATCH_SIZE, shuffle=True)

    def epoch() -> float:
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs.to(device)), targets.to(device))
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def ours(name: str, pixels: np.ndarray, labels: np.ndarray, device: torch.device) -> Epoch:
    generator = np.random.default_rng(0)
    model = build_model(ModelSettings.pick({"model": name}), CLASSES, 32, generator)
    trainer = Trainer(model, StepSettings.pick({"augment": "crop_flip"}), device)
    images = Images(pixels, labels, "half", device)
    return lambda: trainer.train_epoch(images, LR, generator).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=["resnet18", "resnet50"], default="resnet18")
    parser.add_argument("--images", type=int, default=640)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()

    configure_numerics(options.threads)
    machine.keep_freed_memory()  # for the baseline too, which gains from it
    device = open_device("cuda" if torch.cuda.is_available() else "cpu", "fp32", {})
    generator = np.random.default_rng(0)
    pixels = generator.integers(0, 256, (options.images, 32, 32, 3), dtype=np.uint8)
    labels = generator.integers(0, CLASSES, options.images)
    loops = {f.__name__: f(options.model, pixels, labels, device) for f in (baseline, ours)}

    speeds: dict[str, list[float]] = {name: [] for name in loops}
    for repeat in range(options.repeats + 1):
        for name, epoch in loops.items():
            start = time.perf_counter()
            epoch()
            if repeat:  # the first is a warm-up
                speeds[name].append(options.images / (time.perf_counter() - start))

    hardware = gpu_name() if device.type == "cuda" else machine.cpu_name()
    print(f"{options.model} on {hardware}, {options.threads} thread(s), torch {torch.__version__}")
    for name, values in speeds.items():
        spread = f"{min(values):.0f} to {max(values):.0f}"
        print(f"{name:>9}: {statistics.median(values):5.0f} images/s ({spread})")
    ratio = statistics.median(speeds["ours"]) / statistics.median(speeds["baseline"])
    print(f"    ratio: {ratio:5.2f}×")


if __name__ == "__main__":
    main()
