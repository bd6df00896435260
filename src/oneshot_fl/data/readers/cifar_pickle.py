"""Loading CIFAR's pickles without running anything that they name."""

import io
import pickle
from typing import Any

import numpy as np


class ForbiddenObjectError(pickle.UnpicklingError):
    """The pickle names something other than an array of bytes."""


class _ByteType:
    """Stands in for `numpy.dtype`, whose object type would let a file forge pointers."""

    def __init__(self, code: object, *_: object) -> None:
        if code not in ("u1", b"u1"):
            raise ForbiddenObjectError(f"an array of type {code!r}")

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
            raise ForbiddenObjectError(f"{module}.{name}")
        return _ALLOWED[module, name]


def load_batch(content: bytes) -> dict[str, Any]:
    stored = _AllowListUnpickler(io.BytesIO(content), encoding="bytes").load()
    return {
        as_text(key): value.array if isinstance(value, _ByteArray) else value
        for key, value in stored.items()
    }


def as_text(text: str | bytes) -> str:
    return text.decode() if isinstance(text, bytes) else text
