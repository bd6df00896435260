"""What is known about the built-in datasets before any file is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DatasetFacts:
    train: int
    test: int
    classes: int
    augment: str = "none"
    image_size: int = 32
    text_columns: dict[str, str] | None = None
    """For a dataset of texts, its `text` and `label`."""


BUILT_IN = {
    "digits": DatasetFacts(1438, 359, 10),
    "mnist": DatasetFacts(60_000, 10_000, 10),
    "fashion_mnist": DatasetFacts(60_000, 10_000, 10),
    "cifar10": DatasetFacts(50_000, 10_000, 10, "crop_flip"),
    "cifar100": DatasetFacts(50_000, 10_000, 100, "crop_flip"),
    "svhn": DatasetFacts(73_257, 26_032, 10),
    "tiny_imagenet": DatasetFacts(100_000, 10_000, 200, "rotate_flip", 64),
    "banking77": DatasetFacts(10_003, 3080, 77, text_columns={"text": "text", "label": "category"}),
}
# For a user's dataset the sizes only feed estimates of time and memory.
OWN_DATASET = DatasetFacts(50_000, 10_000, 10)
MIN_CLIENT_SAMPLES = 10
MAX_CLIENTS = 10_000
MAX_CLASSES = 25_000  # ImageNet-21k fits
MAX_PIXELS = 200_000_000  # of one image; so does the largest phone camera's
