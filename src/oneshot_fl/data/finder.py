"""Finds the image that a row of a label file means."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from posixpath import basename, dirname, join, normpath, splitext

from oneshot_fl.data.parts import composed, role_within
from oneshot_fl.data.trees import Folder, Tree, named_as_image
from oneshot_fl.errors import UserError

_SEARCH_DEPTH = 5


def _folded(name: str) -> str:
    return composed(name).casefold()


def _as_posix(written: str) -> str:
    return normpath(written.replace("\\", "/"))


def _last(path: str, count: int) -> str:
    return "/".join(path.split("/")[-count:])


class Finder:
    def __init__(self, tree: Tree, root: str) -> None:
        self.tree, self.root = tree, root
        self._spellings = cache(self._list)
        self._real_folder = cache(lambda folder: os.path.realpath(tree.path / folder))

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        with suppress(UserError):  # absent, or closed to this user
            return self.tree.listing(folder)
        return [], []

    def _list(self, parent: str) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        for names in self._listing(parent):
            for name in names:
                spellings[_folded(name)].append(name)
        return spellings

    def exactly(self, folder: str, written: str) -> str | None:
        """As Windows or macOS would find it, whatever the case and the form of its accents."""
        if not written or "\0" in written:
            return None
        file = normpath(join(folder, _as_posix(written)))
        if self.tree.holds(file):
            return file
        found = "/" if file.startswith("/") else ""
        for part in filter(None, file.split("/")):
            matches = self._spellings(found).get(_folded(part), [])
            found = join(found, matches[0] if len(matches) == 1 else part)
        return found if self.tree.holds(found) else None

    def _images(self, folder: str, depth: int) -> Iterator[str]:
        folders, files = self._listing(folder)
        yield from (join(folder, file) for file in files if named_as_image(file))
        for name in folders if depth else ():
            yield from self._images(join(folder, name), depth - 1)

    @cached_property
    def images(self) -> list[str]:
        return list(self._images(self.root, _SEARCH_DEPTH))

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        """By `name` and by `folder/name`."""
        index = defaultdict(list)
        for file in self.images:
            for ending in {_last(_folded(file).rpartition(".")[0], count) for count in (1, 2)}:
                index[ending].append(file)
        return index

    def anywhere(self, written: str, role: str | None = None) -> list[str]:
        """The images whose path ends so, with or without its extension. Copies count once."""
        ending = _folded(_as_posix(written))
        is_whole = named_as_image(ending)
        found = [
            file
            for file in self._by_stem.get(_last(splitext(ending)[0] if is_whole else ending, 2), [])
            if f"/{_folded(file if is_whole else splitext(file)[0])}".endswith(f"/{ending}")
        ]
        if len(found) > 1 and role:  # train/0.png and test/0.png
            found = [file for file in found if role_by_folder(file) == role] or found
            first = self.tree.read(found[0]) if len(found) > 1 else None
            if first and all(self.tree.read(file) == first for file in found[1:]):
                return found[:1]
        return found

    def first(self, folder: str, written: str) -> str | None:
        return self.exactly(folder, written) or next(iter(self.anywhere(written)), None)

    def is_image(self, folder: str, written: str) -> bool:
        return bool(self.first(folder, written))

    def place(self, file: str) -> str:
        """The same for every spelling of a path, and through linked folders."""
        if not isinstance(self.tree, Folder):
            return file
        return join(self._real_folder(dirname(file)), basename(file))

    def inode(self, file: str) -> object:
        """The same for links to one file, too."""
        if not isinstance(self.tree, Folder):
            return file
        status = os.stat(self.place(file))  # noqa: PTH116 (there can be a million files)
        return (status.st_dev, status.st_ino) if status.st_ino else self.place(file)


def role_by_folder(file: str) -> str | None:
    return next(filter(None, map(_role_of_folder, dirname(file).split("/"))), None)


@cache
def _role_of_folder(name: str) -> str | None:
    return role_within(name)[0]
