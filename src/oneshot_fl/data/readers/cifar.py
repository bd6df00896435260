"""CIFAR-10 and CIFAR-100, in the python and the binary version."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.data.damage import as_damage
from oneshot_fl.data.decode import array_split
from oneshot_fl.data.layouts import Layout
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
    names = _load_batch(content)["fine_label_names" if fine else "label_names"]
    return [_as_text(name) for name in names]


def _python_batch(content: bytes, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    stored = _load_batch(content)
    return stored["data"], np.asarray(stored["fine_labels" if fine else "labels"])


def _binary_batch(content: bytes, fine: bool) -> tuple[np.ndarray, np.ndarray]:
    label_bytes = 2 if fine else 1
    if len(content) % (label_bytes + _PIXEL_BYTES):
        raise ValueError("it ends inside an image")
    records = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + _PIXEL_BYTES)
    return records[:, label_bytes:], records[:, label_bytes - 1]


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    with as_damage(path):
        try:
            yield
        except _ForbiddenObjectError as error:
            raise UserError(
                f"{path} asks for {error}, which CIFAR's files never do. A pickle can run code, "
                "so this one was not loaded. Use the official files."
            ) from error


class _ForbiddenObjectError(pickle.UnpicklingError):
    """The pickle names something other than an array of bytes."""


class _ByteType:
    """Stands in for `numpy.dtype`, whose object type would let a file forge pointers."""

    def __init__(self, code: object, *_: object) -> None:
        if code not in ("u1", b"u1"):
            raise _ForbiddenObjectError(f"an array of type {code!r}")

    def __setstate__(self, state: object) -> None:
        """Single bytes have no byte order to restore."""


class _ByteArray:
    """Stands in for `numpy.ndarray` and the function that rebuilds it."""

    array: np.ndarray

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        self.array = _from_buffer(content, dtype, shape, "F" if is_fortran else "C")


def _from_buffer(content: bytes, _: object, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, np.uint8).reshape(shape, order=order)


# The official files are from Python 2. The other names appear in copies saved by Python 3.
_ALLOWED = {
    ("numpy", "dtype"): _ByteType,
    ("numpy", "ndarray"): _ByteArray,
    ("numpy.core.multiarray", "_reconstruct"): _ByteArray,
    ("numpy._core.multiarray", "_reconstruct"): _ByteArray,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("numpy._core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
}


class _AllowListUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise _ForbiddenObjectError(f"{module}.{name}")
        return _ALLOWED[module, name]


def _load_batch(content: bytes) -> dict[str, Any]:
    """Loads a pickle without running anything that it names."""
    stored = _AllowListUnpickler(io.BytesIO(content), encoding="bytes").load()
    return {
        _as_text(key): value.array if isinstance(value, _ByteArray) else value
        for key, value in stored.items()
    }


def _as_text(text: str | bytes) -> str:
    return text.decode() if isinstance(text, bytes) else text
