"""Atomic writes and content digests."""

import errno
import hashlib
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from oneshot_fl.errors import UserError

_STRAY_NAMES = {"__macosx", "thumbs.db", "desktop.ini"}


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to `path` on success."""
    temporary = path.with_name(f".part-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(
                f"The disk or your quota is full, so {path} could not be written. "
                "Free some space and run the same command again; finished work is kept."
            ) from error
        raise
    finally:
        if os.path.lexists(temporary):  # on a read-only disk, removing nothing fails too
            temporary.unlink()


def check_output(*paths: Path, force: bool) -> None:
    """Refuse, before any work, files that cannot be written, or that exist without `force`."""
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises in a folder that is closed to us)
            raise UserError(f"{path} is a folder. Name a file to write.")
        if os.path.lexists(path) and not force:
            raise UserError(
                f"{path} exists, and was kept. Name another file, or replace it with --force "
                "(`force=True` in Python)."
            )
        check_writable(path.parent)


def check_writable(folder: Path) -> None:
    """Refuse a folder that can be neither written to nor made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not os.access(nearest, os.W_OK | os.X_OK) or not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder that you can write to. Choose another.")


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def remember(path: Path, text: str) -> None:
    """Write an entry of a cache, unless its folder is read-only."""
    try:
        write_text(path, text)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def is_stray(name: str) -> bool:
    """Whether a file or folder name is one that operating systems and editors leave behind."""
    return name.startswith(".") or name.lower() in _STRAY_NAMES


def _walk(path: str, name: str) -> Iterator[tuple[str, str]]:
    if not os.path.isdir(path):  # noqa: PTH112  (plain strings: there can be 100,000 files)
        yield name, path
        return
    for child in sorted(os.listdir(path)):  # noqa: PTH208
        if not is_stray(child):
            yield from _walk(f"{path}/{child}", f"{name}/{child}")


def content_digest(paths: Sequence[Path | str], cache: Path | str) -> str:
    """A digest of these files and folders, wherever they lie. `cache` spares reading them again."""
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
