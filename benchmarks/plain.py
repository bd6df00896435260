"""The baselines: what the papers' code does, with torchvision, a DataLoader and `torch.optim`."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms
from torchvision.models.resnet import BasicBlock

Work = Callable[[], object]
CLASSES = 10


class PerImage(Dataset[tuple[Tensor, int]]):
    """As torchvision's CIFAR10: arrays in memory, and a PIL transform per image."""

    def __init__(self, pixels: np.ndarray, labels: np.ndarray, augment: bool) -> None:
        self.pixels, self.labels = pixels, labels
        steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()] * augment
        steps += [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), int(self.labels[index])


def resnet(name: str) -> nn.Module:
    return torchvision.models.get_model(
        name, num_classes=CLASSES, norm_layer=lambda channels: nn.GroupNorm(32, channels)
    )


def cifar_units(width: int) -> list[nn.Module]:
    """A ResNet-18 with the CIFAR stem and BatchNorm: the stem, eight blocks, and the classifier."""

    def normed(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs))

    units: list[nn.Module] = [normed(3, width, 3, 1).append(nn.ReLU(inplace=True))]
    units += [BasicBlock(width, width), BasicBlock(width, width)]
    for channels in (2 * width, 4 * width, 8 * width):
        shortcut = normed(channels // 2, channels, 1, 2)
        units += [BasicBlock(channels // 2, channels, 2, shortcut), BasicBlock(channels, channels)]
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, CLASSES))
    return [*units, head]


def training(
    model: Callable[[Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
    loader: DataLoader,
    device: torch.device,
    epochs: int = 1,
) -> Work:
    def train() -> None:
        for _ in range(epochs):
            for inputs, targets in loader:
                optimizer.zero_grad()
                F.cross_entropy(model(inputs.to(device)), targets.to(device)).backward()
                optimizer.step()

    return train


def client(name: str, pixels: np.ndarray, labels: np.ndarray, device: torch.device) -> Work:
    model = resnet(name).to(device)
    loader = DataLoader(PerImage(pixels, labels, augment=True), 16, shuffle=True)
    return training(model, torch.optim.SGD(model.parameters(), lr=0.0025), loader, device)


def evaluation(pixels: np.ndarray, labels: np.ndarray, device: torch.device) -> Work:
    model = resnet("resnet18").to(device).eval()
    loader = DataLoader(PerImage(pixels, labels, augment=False), 256)
    return torch.no_grad()(lambda: torch.cat([model(x.to(device)) for x, _ in loader]))


def aggregator(features: np.ndarray, labels: np.ndarray, device: torch.device) -> Work:
    layers = nn.Linear(features.shape[1], 80), nn.ReLU(), nn.Linear(80, CLASSES)
    model = nn.Sequential(*layers).to(device)
    samples = TensorDataset(torch.from_numpy(features), torch.from_numpy(labels))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-5)
    return training(model, optimizer, DataLoader(samples, 16, shuffle=True), device)


def fusefl_stage(
    samples: PerImage, clients: int, width: int, epochs: int, device: torch.device
) -> Work:
    """The second of two stages. The frozen modules run on each batch, without gradients."""
    frozen = [nn.Sequential(*cifar_units(width)[:5]).to(device).eval() for _ in range(clients)]
    adapter = nn.Conv2d(clients * 2 * width, 2 * width, 1)
    own = nn.Sequential(adapter, *cifar_units(width)[5:]).to(device)

    def model(inputs: Tensor) -> Tensor:
        with torch.no_grad():
            maps = torch.cat([module(inputs) for module in frozen], 1)
        return own(maps)

    optimizer = torch.optim.SGD(own.parameters(), lr=0.01, momentum=0.9)
    return training(model, optimizer, DataLoader(samples, 128, shuffle=True), device, epochs)


def dense_epoch(
    clients: int, width: int, batch: int, steps: int, lessons: int, device: torch.device
) -> Work:
    """The teachers are frozen and the pool stays in memory, which spares it the authors' costs."""
    teachers = [nn.Sequential(*cifar_units(width)).to(device).eval() for _ in range(clients)]
    student = nn.Sequential(*cifar_units(width)).to(device)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.005, momentum=0.9)
    pixels = np.random.default_rng(0).integers(0, 256, (lessons * batch, 32, 32, 3), np.uint8)
    pool = DataLoader(PerImage(pixels, np.zeros(len(pixels)), augment=False), batch, shuffle=True)
    norms = [m for teacher in teachers for m in teacher.requires_grad_(False).modules()]
    norms = [module for module in norms if isinstance(module, nn.BatchNorm2d)]
    distances: list[Tensor] = []

    def measure(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        mean, variance = inputs[0].mean((0, 2, 3)), inputs[0].var((0, 2, 3), correction=0)
        distances.append((mean - norm.running_mean).norm() + (variance - norm.running_var).norm())

    def ensemble(inputs: Tensor) -> Tensor:
        return sum(teacher(inputs) for teacher in teachers) / clients

    def divergence(guesses: Tensor, logits: Tensor, temperature: float) -> Tensor:
        soft = (guesses / temperature).log_softmax(1), (logits / temperature).softmax(1)
        return temperature**2 * F.kl_div(*soft, reduction="none").sum(1)

    def epoch() -> None:
        generator = _generator(2 * width).to(device)
        noise = torch.randn(batch, 256, device=device, requires_grad=True)
        adam = torch.optim.Adam([noise, *generator.parameters()], 1e-3, (0.5, 0.999))
        labels = torch.randint(CLASSES, (batch,), device=device)
        hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
        for _ in range(steps):
            distances.clear()
            images = generator(noise)
            logits, guesses = ensemble(images), student.eval()(images)
            boundary = divergence(guesses, logits, 1) * (guesses.argmax(1) != logits.argmax(1))
            loss = sum(distances) + F.cross_entropy(logits, labels) - boundary.mean()
            adam.zero_grad()
            loss.backward()
            adam.step()
        for hook in hooks:
            hook.remove()
        for images, _ in pool:
            images = images.to(device)
            optimizer.zero_grad()
            divergence(student.train()(images), ensemble(images), 20).mean().backward()
            optimizer.step()

    return epoch


def _generator(width: int) -> nn.Module:
    layers = [nn.Linear(256, width * 64), nn.Unflatten(1, (width, 8, 8)), nn.BatchNorm2d(width)]
    for outputs in (width, width // 2):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, outputs, 3, padding=1, bias=False)]
        layers += [nn.BatchNorm2d(outputs), nn.LeakyReLU(0.2, inplace=True)]
    return nn.Sequential(*layers, nn.Conv2d(width // 2, 3, 3, padding=1), nn.Sigmoid())
