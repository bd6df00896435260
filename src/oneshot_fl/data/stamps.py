"""Spurious features: a small shape that gives the label away, in a random colour and place."""

from functools import cache

import numpy as np

SIDE = 10
_Y, _X = np.abs(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)  # distances from the centre
_ROW = np.arange(SIDE)[:, None]
# Each equals its mirror image, so that a flip cannot turn one class's shape into another's.
_SHAPES = [
    np.ones((SIDE, SIDE), bool),  # square
    np.maximum(_X, _Y) > 3,  # frame
    np.hypot(_X, _Y) < 4.7,  # disc
    abs(np.hypot(_X, _Y) - 4) < 1,  # ring
    np.minimum(_X, _Y) < 1,  # plus
    abs(_X - _Y) <= 1,  # cross
    2 * _X <= _ROW + 1,  # triangle
    2 * _X <= SIDE - _ROW,  # funnel
    (_X > 3) | (_Y < 1),  # H
    (_X < 1) | (_ROW < 2),  # T
]
_CELLS = 15  # of the left half of a 5×5 pattern


@cache
def shape(label: int) -> np.ndarray:
    """Classes past the tenth get a symmetric 5×5 pattern, which an odd factor makes distinct."""
    if label < len(_SHAPES):
        return _SHAPES[label]
    bits = label * 20_251 % 2**_CELLS >> np.arange(_CELLS) & 1
    return bits.reshape(5, 3)[:, [0, 1, 2, 1, 0]].repeat(2, 0).repeat(2, 1).astype(bool)


def draw_stamps(count: int, image_size: int, generator: np.random.Generator) -> np.ndarray:
    """Per image: the stamp's top, left, red, green and blue."""
    places = image_size - SIDE + 1
    return generator.integers(0, (places, places, 256, 256, 256), (count, 5))


def stamped(pixels: np.ndarray, labels: np.ndarray, stamps: np.ndarray) -> np.ndarray:
    result = pixels.copy()
    for image, label, (top, left, *colour) in zip(result, labels.tolist(), stamps, strict=True):
        image[top : top + SIDE, left : left + SIDE][shape(label)] = colour
    return result
