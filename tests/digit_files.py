"""Real images as files: scikit-learn's handwritten digits."""

from functools import cache

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits


@cache
def digit_pixels(digit):
    digits = load_digits()
    return np.rint(digits.images[digits.target == digit] * 255 / 16).astype(np.uint8)


def write_digits(folder, digits, count, start=0, names=None):
    """`count` images of each digit in class folders, from its `start`-th on."""
    for digit in digits:
        own = folder / (names[digit] if names else str(digit))
        own.mkdir(parents=True, exist_ok=True)
        for index in range(start, start + count):
            Image.fromarray(digit_pixels(digit)[index]).save(own / f"{index:03}.png")
    return folder
