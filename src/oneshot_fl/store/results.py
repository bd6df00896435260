"""The one result format: a safetensors file of arrays, with JSON in its header."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from oneshot_fl.errors import DamagedResultError, UserError
from oneshot_fl.store.files import atomic_path

Arrays = Mapping[str, np.ndarray]

FORMAT_VERSION = 1
SITE_FORMAT_VERSION = 3  # of the sealed files that travel between sites
_HEADER_KEY, _CHECKS = "oneshot_fl", "crc32"
_DTYPES = {"U8": "u1", "I32": "<i4", "I64": "<i8", "F32": "<f4", "F64": "<f8"}
_DTYPES |= {"BOOL": "?", "F16": "<f2", "I8": "i1", "I16": "<i2"}  # a plug-in's buffers and uploads
_DTYPES |= {"U16": "<u2", "U32": "<u4", "U64": "<u8"}


def _content(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _array_check(array: np.ndarray) -> int:
    return zlib.crc32(_content(array), zlib.crc32(f"{array.dtype.str}{array.shape}".encode()))


def _header_check(info: Mapping[str, Any], names: Iterable[str]) -> int:
    return zlib.crc32(json.dumps([info, sorted(names)]).encode())


def fingerprint(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(_content(arrays[name]))
    return digest.hexdigest()


def sealed(arrays: Mapping[str, np.ndarray], info: Mapping[str, Any]) -> dict[str, Any]:
    """`info` with a checksum of itself and of the arrays, for a file that travels."""
    text = json.dumps([info, fingerprint(arrays)], sort_keys=True, default=str)
    return {**info, "checksum": hashlib.sha256(text.encode()).hexdigest()}


def save_result(
    path: Path, arrays: Arrays, info: Mapping[str, Any], version: int = FORMAT_VERSION
) -> None:
    header = json.loads(json.dumps({**info, "format_version": version}, default=str))
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    if "checksum" not in info:  # a sealed file has its own
        checks = {name: _array_check(array) for name, array in contiguous.items()}
        header[_CHECKS] = {"header": _header_check(header, arrays), "arrays": checks}
    # Python's own write reports a full disk as an OSError, and follows the user's umask.
    with atomic_path(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(contiguous, {_HEADER_KEY: json.dumps(header)}))


class Result:
    """A stored result. `info` is its JSON; indexing by name memory-maps an array.

    The header is checked on opening, and an array when it is first read.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        if not self.path.exists():
            raise UserError(f"{path} is missing. Run the workflow again to recompute it.")
        try:
            with safe_open(self.path, "np") as checked:  # compares the header with the file's size
                self.info: dict[str, Any] = json.loads((checked.metadata() or {})[_HEADER_KEY])
                newest = SITE_FORMAT_VERSION if "checksum" in self.info else FORMAT_VERSION
                names, is_newer = checked.keys(), self.info["format_version"] > newest
            checks = self.info.pop(_CHECKS, None)
            if checks and not is_newer and checks["header"] != _header_check(self.info, names):
                raise ValueError("its header is not as it was written")
            self._checks: dict[str, int] | None = checks and {n: checks["arrays"][n] for n in names}
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise DamagedResultError(self.path, error) from error
        if is_newer:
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
        array = self._unchecked(name)
        if self._checks is None:  # a job's result from before there were checks for each array
            arrays = {each: self._unchecked(each) for each in self._layout}
            if "provenance" in self.info and fingerprint(arrays) != self.info["fingerprint"]:
                raise DamagedResultError(self.path, "its arrays are not as they were written")
            self._checks = {}
        elif name in self._checks:
            if _array_check(array) != self._checks[name]:
                raise DamagedResultError(self.path, f"`{name}` is not as it was written")
            del self._checks[name]
        return array

    def _unchecked(self, name: str) -> np.ndarray:
        entry = self._layout[name]
        start, end = entry["data_offsets"]
        return self._bytes[start:end].view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
