"""SVHN's cropped digits, in MATLAB files."""

import io

import numpy as np

from oneshot_fl.data.damage import as_damage
from oneshot_fl.data.decode import array_split
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError


def read(tree: Tree, layout: Layout) -> Source:
    train, test = (_read_split(tree, file) for file in layout.files)
    return Source([str(digit) for digit in range(10)], train, test)


def _read_split(tree: Tree, file: str) -> Split:
    from scipy.io import loadmat  # slow to import, and no other format needs it

    content = tree.read_download(file)
    with as_damage(tree.path / file):
        stored = loadmat(io.BytesIO(content))
        pixels, labels = stored["X"], stored["y"].ravel()
    if (
        pixels.dtype != np.uint8
        or pixels.shape[2:] != (3, len(labels))
        or not np.isin(labels, range(11)).all()
    ):
        raise UserError(
            f"{tree.path / file} is not in SVHN's format: X is {pixels.dtype} {pixels.shape}, and "
            f"y has {len(labels):,} labels up to {labels.max(initial=0)}.\n"
            "Expected uint8 (32, 32, 3, N) and N labels up to 10. Fetch SVHN's cropped digits."
        )
    # The sample axis comes last, and the digit 0 has the label 10.
    return array_split(np.moveaxis(pixels, 3, 0), labels % 10)
