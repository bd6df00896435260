"""A user's file as text: unpacked if it is compressed, and decoded."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from oneshot_fl.errors import UserError
from oneshot_fl.store.files import is_stray

COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
_PIECE_BYTES = 2**18
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


def _encoding_of(content: bytes) -> str | None:
    import chardet  # few jobs read text

    return chardet.detect(
        content,
        include_encodings=[*_UNICODE, "cp1252", "latin-1"],  # the last reads any bytes
        max_bytes=sys.maxsize,
        prefer_superset=True,
        compat_names=False,
    )["encoding"]


def decode(path: Path, content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """The text and the name of its encoding, which is UTF-8, UTF-16 or Windows-1252 if unset."""
    if not (found := encoding or _encoding_of(content)):
        raise UserError(f"{path} is not text. Save it as text in UTF-8.")
    try:
        return content.decode(found).removeprefix("\ufeff"), found
    except UnicodeError as error:
        fix = "Correct `encoding`" if encoding else "Save it again, in UTF-8"
        raise UserError(f"{path} is not in {found} ({error}). {fix}.") from None


def _open_zip(stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    files = [n for n in archive.namelist() if n[-1] != "/" and not any(map(is_stray, n.split("/")))]
    if "xl/workbook.xml" in files or "content.xml" in files:
        raise ValueError("it is a spreadsheet, which has to be saved as CSV")
    if len(files) != 1:
        raise ValueError(f"it holds {len(files)} files, and a table is one")
    return archive.open(files[0])


def _open_zstd(stream: IO[bytes]) -> IO[bytes]:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"PK\x03\x04": _open_zip,
}


def unpacked(path: Path, stream: IO[bytes], most: int) -> bytes:
    """Up to `most` bytes. Its start says how it is packed, as browsers keep a .gz's name."""
    start = stream.read(10)
    stream.seek(0)
    opener = next((opener for mark, opener in _OPENERS.items() if start.startswith(mark)), None)
    try:
        source, content = opener(stream) if opener else stream, io.BytesIO()
        while piece := source.read(min(most - content.tell(), _PIECE_BYTES)):
            content.write(piece)
        return content.getvalue()
    except (
        EOFError, OSError, RuntimeError, ValueError, lzma.LZMAError, zipfile.BadZipFile, zlib.error
    ) as error:  # fmt: skip
        raise UserError(f"{path} cannot be unpacked: {error}. Give the table itself.") from None
