"""FedOV's loss, which teaches the last output to mean "unknown"."""

import torch
from torch import Tensor

from oneshot_fl.methods.shared.boxes import enlarged, pixel_centres, random_boxes
from oneshot_fl.training.client import Client


def surprise_if_unknown(logits: Tensor) -> Tensor:
    """Each row's cross-entropy with the last output."""
    return -logits.float().log_softmax(1)[:, -1]


class OpenSetLoss:
    def __init__(self, client: Client, attack_steps: int, attack_size: float, mixup: float) -> None:
        self.model, self.usual_loss = client.model, client.loss
        self.attack_steps, self.mixup = attack_steps, mixup
        zeros = torch.zeros(1, 3, 1, 1, device=client.device)
        self.black = client.samples.normalized(zeros)
        self.step = attack_size * (client.samples.normalized(zeros + 1) - self.black)

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            outliers = destroyed(images, self.black)
        partners = torch.rand(len(labels), device=labels.device).argsort()
        return self.given(images, labels, outliers, partners, torch.rand((), device=labels.device))

    def given(
        self, images: Tensor, labels: Tensor, outliers: Tensor, partners: Tensor, blend: Tensor
    ) -> Tensor:
        """The loss, once its random choices are made."""
        # One batch, or BatchNorm's statistics would tell the outliers from the images.
        batch = torch.cat([images, outliers, self.sharpened(outliers)])
        batch = batch.contiguous(memory_format=torch.channels_last)
        logits, of_outliers, of_sharpened = self.model(batch).float().chunk(3)
        runners_up = logits.scatter(1, labels[:, None], -torch.inf)
        loss = self.usual_loss(logits, labels)
        for each in (of_outliers, of_sharpened, runners_up):
            loss = loss + surprise_if_unknown(each).mean()
        # The classifier is affine, so blending its logits is blending its features.
        blended = surprise_if_unknown(blend * logits + (1 - blend) * logits[partners])
        differ = labels != labels[partners]
        return loss + self.mixup * (blended * differ).sum() / differ.sum().clamp(min=1)

    def sharpened(self, outliers: Tensor) -> Tensor:
        """The outliers, moved toward what the model takes for a class."""
        self.model.eval()
        for _ in range(self.attack_steps):
            moving = outliers.detach().requires_grad_()
            surprise = surprise_if_unknown(self.model(moving)).sum()
            with torch.autocast(outliers.device.type, enabled=False):
                outliers = outliers + self.step * torch.autograd.grad(surprise, moving)[0].sign()
        self.model.train()
        return outliers


def destroyed(images: Tensor, black: Tensor) -> Tensor:
    """FedOV's data destruction: each image is spoilt in one of five ways, to show no class.

    All five are made for every image, so that the work does not depend on the draw.
    """
    ways = [enlarged(images, *random_boxes(images, (0.1, 0.33), 4 / 3)), blurred(images)]
    ways += [erased(images, black), *[shifted(images)] * 2, *[rotated(images)] * 2]
    return _one_of(ways)


def _draw(count: int, images: Tensor) -> Tensor:
    return torch.randint(count, (len(images), 1, 1, 1), device=images.device)


def _one_of(versions: list[Tensor]) -> Tensor:
    chosen, result = _draw(len(versions), versions[0]), versions[0]
    for index, version in enumerate(versions[1:], 1):
        result = torch.where(chosen == index, version, result)
    return result


def _rows(images: Tensor) -> Tensor:
    return torch.arange(images.shape[2], device=images.device)[:, None]


def blurred(images: Tensor) -> Tensor:
    """The mean over a window of 3 to 9 pixels one way, and of 1 to 5 the other."""
    far, near, upright = 1 + _draw(4, images), _draw(3, images), _draw(2, images) == 0
    distances = (_rows(images) - _rows(images).T).abs()
    windows = [distances <= far.where(which, near) for which in (upright, ~upright)]
    down, across = (window / window.sum(3, keepdim=True) for window in windows)
    return down @ images @ across.mT


def erased(images: Tensor, black: Tensor) -> Tensor:
    centres, halves = random_boxes(images, (0.33, 0.5), 3.3)
    inside = ((pixel_centres(images) - centres).abs() < halves).all(3)
    return torch.where(inside[:, None], black, images)


def shifted(images: Tensor) -> Tensor:
    """A band of half the image overwrites another or, one time in three, the halves swap."""
    rows, half = _rows(images), images.shape[2] // 2
    starts = torch.arange(half, device=images.device)
    apart = 2 * (starts[:, None] - starts).abs() >= half
    pair = (torch.rand(len(images), half**2, device=images.device) + apart.flatten()).argmax(1)
    target, source = (pair // half).view(-1, 1, 1, 1), (pair % half).view(-1, 1, 1, 1)
    copied = torch.where((rows >= target) & (rows < target + half), rows + source - target, rows)
    read = torch.where(_draw(3, images) == 0, (rows + half) % len(rows), copied)
    by_rows, by_columns = read.expand_as(images), read.mT.expand_as(images)
    return _one_of([images.gather(2, by_rows), images.gather(3, by_columns)])


def rotated(images: Tensor) -> Tensor:
    """The two squares of a band of half the height each turn by the same quarter turns."""
    half = images.shape[2] // 2
    rows = (_draw(half, images) + _rows(images)[:half]).expand(*images.shape[:2], half, 2 * half)
    squares = images.gather(2, rows).unflatten(3, (2, half))
    band = _one_of([squares.rot90(turns, (2, 4)).flatten(3) for turns in (1, 2, 3)])
    return images.scatter(2, rows, band)
