"""Wrong labels, and feature skew: a client's images are corrupted in one way, its domain."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from oneshot_fl.config.settings import SplitSettings
from oneshot_fl.data.seeds import generator

KINDS = ("noise", "blur", "contrast", "brightness", "rotation")
MOST_DOMAINS = len(KINDS)


@dataclass(frozen=True)
class Domain:
    kind: str
    strength: float

    @property
    def name(self) -> str:
        return f"{self.kind} {self.strength:g}" if self.strength else "clean"

    def corrupted(self, image: np.ndarray, draw: np.random.Generator) -> np.ndarray:
        """Of shape (H, W, 3), in uint8. A grey image stays grey."""
        if self.kind == "rotation":
            turned = Image.fromarray(image).rotate(90 * self.strength, Image.Resampling.BILINEAR)
            return np.asarray(turned)
        pixels = image.astype(np.float64)
        if self.kind == "noise":
            pixels += 0.4 * 255 * self.strength * draw.standard_normal((*image.shape[:2], 1))
        elif self.kind == "blur":
            deviation = 0.1 * len(image) * self.strength
            pixels = gaussian_filter(pixels, (deviation, deviation, 0))
        else:
            target = pixels.mean() if self.kind == "contrast" else 255
            pixels += 0.9 * self.strength * (target - pixels)
        return np.rint(pixels).clip(0, 255).astype(np.uint8)


def domains_of(corruption: str, strength: float, clients: int, seed: int) -> list[Domain]:
    """Several kinds at one strength, or one kind at even steps from clean to that strength."""
    count = min(clients, MOST_DOMAINS)
    if corruption == "mixed":
        chosen = generator(seed, "kinds of corruption").permutation(len(KINDS))[:count]
        return [Domain(KINDS[index], strength) for index in sorted(chosen)]
    return [Domain(corruption, float(each)) for each in np.linspace(strength, 0, count)[::-1]]


def dealt(count: int, domains: int, seed: int, what: str) -> np.ndarray:
    """A domain for each of `count` clients or test samples, in shares as even as can be."""
    return generator(seed, f"domains of {what}").permutation(count) % domains


def noisy_labels(
    labels: np.ndarray, owners: np.ndarray, classes: int, settings: SplitSettings
) -> np.ndarray:
    """Each wrong label is any other class. More noise or more noisy clients only add to them."""
    noisy = labels.copy()
    clients = generator(settings.seed, "noisy clients").permutation(settings.clients)
    for client in clients[: settings.noisy_clients].tolist():
        draw = generator(settings.seed, "label noise", client)
        own = draw.permutation(np.flatnonzero(owners == client))
        others = (labels[own] + draw.integers(1, classes, len(own))) % classes
        wrong = round(settings.label_noise * len(own))
        noisy[own[:wrong]] = others[:wrong]
    return noisy
