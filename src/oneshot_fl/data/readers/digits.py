"""1,797 handwritten digits of 8 × 8 pixels, embedded so that the demo needs no download.

They are the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0). digits.npz holds the `images` and `target` of
scikit-learn's `load_digits`, unchanged, as uint8.
"""

from importlib.resources import files

import numpy as np

from oneshot_fl.data.decode import array_split
from oneshot_fl.data.source import Source
from oneshot_fl.data.subset import stratified_subset

_FULL_INK = 16
_TEST_SHARE = 0.2


def read() -> Source:
    with (files(__package__) / "digits.npz").open("rb") as stream, np.load(stream) as stored:
        ink, labels = stored["images"], stored["target"]
    pixels = np.rint(ink * (255 / _FULL_INK)).astype(np.uint8)
    test = stratified_subset(labels, round(len(labels) * _TEST_SHARE), keep_every_class=True)
    train = np.setdiff1d(np.arange(len(labels)), test)
    return Source(
        [str(digit) for digit in range(10)],
        array_split(pixels[train], labels[train]),
        array_split(pixels[test], labels[test]),
    )
