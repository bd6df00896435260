"""Digests of users' files, cached by their names, sizes and times."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from oneshot_fl.errors import UserError
from oneshot_fl.store.files import file_digest, is_stray, remember


def _walk(path: str, name: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(path):  # noqa: PTH112  (plain strings: there can be 100,000 files)
        yield name, path
        return
    for child in sorted(os.listdir(path)):  # noqa: PTH208
        if not is_stray(child):
            yield from _walk(f"{path}/{child}", f"{name}/{child}")


def content_digest(paths: Sequence[Path | str], cache: Path | str) -> str:
    """A digest of these files and folders that is the same wherever they are moved."""
    try:
        files = [file for index, path in enumerate(paths) for file in _walk(str(path), str(index))]
        stats = [(name, path, os.stat(path)) for name, path in files]  # noqa: PTH116
        # The change time catches an edit whose modification time was put back.
        listing = [(name, path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, path, s in stats]
        entry = Path(cache) / hashlib.sha256(ascii(listing).encode()).hexdigest()
        if entry.exists() and len(known := entry.read_text()) == 64:
            return known
        contents = [(name, file_digest(Path(path))) for name, path in files]
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    digest = hashlib.sha256(ascii(contents).encode()).hexdigest()
    remember(entry, digest)
    return digest
