"""Folders and archives behind one interface, so that nothing is extracted to disk."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from oneshot_fl.errors import UserError
from oneshot_fl.storage.files import is_stray


class Tree(ABC):
    """Files under `path`, named by relative POSIX paths. The top folder is ""."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def _entries(self, folder: str) -> dict[str, bool]:
        """Whether each name in `folder` is a folder itself."""

    @abstractmethod
    def read(self, file: str) -> bytes: ...

    def in_reading_order(self, files: Iterable[str]) -> list[str]:
        return list(files)

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of the folders and of the files in `folder`, without strays."""
        entries = sorted(item for item in self._entries(folder).items() if not is_stray(item[0]))
        return (
            [name for name, is_folder in entries if is_folder],
            [name for name, is_folder in entries if not is_folder],
        )

    def walk(self, folder: str) -> Iterator[str]:
        """Every file under `folder`, at any depth, in a fixed order."""
        folders, files = self.listing(folder)
        for name in files:
            yield posixpath.join(folder, name)
        for name in folders:
            yield from self.walk(posixpath.join(folder, name))


class Folder(Tree):
    def _entries(self, folder: str) -> dict[str, bool]:
        with _explaining(self.path / folder), os.scandir(self.path / folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}

    def read(self, file: str) -> bytes:
        with _explaining(self.path / file):
            return (self.path / file).read_bytes()


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}).") from error
