"""The one result format: a safetensors file of arrays, with JSON in its header."""

import hashlib
import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.storage.files import atomic_path

Arrays = Mapping[str, np.ndarray]

FORMAT_VERSION = 1
_HEADER_KEY = "oneshot_fl"
_DTYPES = {"U8": "u1", "I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}
_DTYPES |= {"BOOL": "?", "F16": "<f2", "I8": "i1", "I16": "<i2"}  # a plug-in's buffers and uploads
_DTYPES |= {"U16": "<u2", "U32": "<u4", "U64": "<u8"}


def fingerprint(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(np.ascontiguousarray(arrays[name]).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def sealed(arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> dict[str, Any]:
    """`info` with a checksum of itself and of the arrays, for a file that travels."""
    text = json.dumps([info, fingerprint(arrays)], sort_keys=True, default=str)
    return {**info, "checksum": hashlib.sha256(text.encode()).hexdigest()}


def save_result(path: Path, arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> None:
    header = json.dumps({**info, "format_version": FORMAT_VERSION}, default=str)
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # Python's own write reports a full disk as an OSError, and follows the user's umask.
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(contiguous, {_HEADER_KEY: header}))


class Result:
    """A stored result. `info` is its JSON; indexing by name memory-maps an array."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise UserError(f"{path} is missing. Run the workflow again to recompute it.")
        try:
            with safe_open(self.path, "np") as checked:  # compares the header with the file's size
                self.info: dict[str, Any] = json.loads((checked.metadata() or {})[_HEADER_KEY])
        except (SafetensorError, KeyError, ValueError) as error:
            raise DamagedFileError(
                f"{path} is cut off or damaged ({error}). "
                "Delete it and run the workflow again to recompute it."
            ) from error
        if self.info["format_version"] > FORMAT_VERSION:
            raise UserError(f"{path} was written by a newer oneshot-fl. Upgrade to read it.")
        with self.path.open("rb") as stream:
            (length,) = struct.unpack("<Q", stream.read(8))
            self._layout = json.loads(stream.read(length))
            # Copy-on-write, because torch refuses read-only arrays. The file never changes.
            self._bytes = np.asarray(np.memmap(stream, np.uint8, "c"))[8 + length :]
        del self._layout["__metadata__"]

    @property
    def names(self) -> list[str]:
        return sorted(self._layout)

    def under(self, prefix: str) -> dict[str, np.ndarray]:
        """The arrays whose names start with `prefix`, without it."""
        return {n.removeprefix(prefix): self[n] for n in self.names if n.startswith(prefix)}

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self._layout[name]
        start, end = entry["data_offsets"]
        return self._bytes[start:end].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
