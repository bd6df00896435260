"""Recognising what failed downloads leave behind."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oneshot_fl.errors import DamagedFileError, UserError

HEAD_BYTES = 512
_PAGE_STARTS = (b"<!doctype", b"<!--", b"<html", b"<head", b"<body", b"<?xml", b"<title", b"<h1")


def impostor(head: bytes) -> str | None:
    """What a file that starts with `head` is, if it cannot be data."""
    if not head:
        return "empty"
    text = head[:HEAD_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(_PAGE_STARTS):
        return "a web page (probably an error or login page), not the data"
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the data"
    return None


def refuse_impostor(path: Path, head: bytes) -> None:
    if what := impostor(head):
        raise DamagedFileError(f"{path} is {what}. Delete it and fetch it again.")


def cut_off(path: Path, detail: object) -> DamagedFileError:
    return DamagedFileError(
        f"{path} is cut off or damaged ({detail}). Delete it and fetch it again."
    )


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Reports any error of a parser as damage. pickle, SciPy and NumPy each raise many types."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        raise cut_off(path, f"{type(error).__name__}: {error}") from error
