"""CIFAR-10 and CIFAR-100, in the python and the binary version."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from oneshot_fl.data.damage import cut_off
from oneshot_fl.data.decode import array_split
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.readers.cifar_pickle import ForbiddenObjectError, as_text, load_batch
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError

_PLANES = (3, 32, 32)
_PIXEL_BYTES = 3 * 32 * 32


def read(tree: Tree, layout: Layout) -> Source:
    *train_files, test_file, names_file = layout.files
    contents = {file: tree.read_download(file) for file in tree.in_reading_order(layout.files)}
    binary = test_file.endswith(".bin")
    fine = layout.dataset == "cifar100"  # it has 20 coarse classes as well

    with _naming_damage(tree.path / names_file):
        classes = _class_names(contents[names_file], binary, fine)

    def batch(file: str) -> tuple[np.ndarray, np.ndarray]:
        with _naming_damage(tree.path / file):
            rows, labels = (_binary_batch if binary else _python_batch)(contents.pop(file), fine)
            if not np.isin(labels, range(len(classes))).all():
                raise ValueError(f"it has labels beyond the {len(classes)} in {names_file}")
            return rows.reshape(len(labels), *_PLANES), labels

    def split(files: list[str]) -> Split:
        planes, labels = zip(*map(batch, files), strict=True)
        return array_split(np.concatenate(planes).transpose(0, 2, 3, 1), np.concatenate(labels))

    return Source(classes, split(train_files), split([test_file]))


def _class_names(content: bytes, binary: bool, fine: bool) -> list[str]:
    if binary:
        return content.decode().split()
    names = load_batch(content)["fine_label_names" if fine else "label_names"]
    return [as_text(name) for name in names]


def _python_batch(content: bytes, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    stored = load_batch(content)
    return stored["data"], np.asarray(stored["fine_labels" if fine else "labels"])


def _binary_batch(content: bytes, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = 2 if fine else 1
    if len(content) % (label_bytes + _PIXEL_BYTES):
        raise ValueError("it ends inside an image")
    records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXEL_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ForbiddenObjectError as error:
        raise UserError(
            f"{path} asks for {error}, which CIFAR's files never do. A pickle can run code, "
            "so this one was not loaded. Use the official files."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # pickle raises many types on damaged files
        raise cut_off(path, f"{type(error).__name__}: {error}") from error
