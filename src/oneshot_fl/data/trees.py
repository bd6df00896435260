"""Folders and archives behind one interface, so that nothing is extracted to disk."""

import lzma
import os
import posixpath
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from oneshot_fl.data.damage import HEAD_BYTES, cut_off, refuse_impostor
from oneshot_fl.errors import UserError
from oneshot_fl.store.files import is_stray

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_ARCHIVE_ERRORS = (
    EOFError,
    OSError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
# Any other file has to decode, so that photos in an unknown format are not lost unnoticed.
_SIDECARS: tuple[str, ...] = (".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml")
_SIDECARS += (".yml", ".xmp", ".log", ".parquet")
_COMPRESSED_STARTS = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")


class Tree(ABC):
    """Files under `path`, named by relative POSIX paths. The top folder is ""."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def _entries(self, folder: str) -> dict[str, bool]:
        """Whether each name in `folder` is a folder itself."""

    @abstractmethod
    def read(self, file: str) -> bytes: ...

    def head(self, file: str, size: int) -> bytes:
        return self.read(file)[:size]

    def holds(self, file: str) -> bool:
        folder, name = posixpath.split(file)
        return self._entries(folder).get(name) is False

    def read_download(self, file: str) -> bytes:
        """Read a file that came from the web, and so may be an error page."""
        content = self.read(file)
        refuse_impostor(self.path / file, content)
        return content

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

    def head(self, file: str, size: int) -> bytes:
        where = os.path.join(self.path, file)  # noqa: PTH118 (there can be a million files)
        with _explaining(where), open(where, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read(size)

    def holds(self, file: str) -> bool:
        return os.path.isfile(os.path.join(self.path, file))  # noqa: PTH113, PTH118


class _Archive(Tree):
    def __init__(self, path: Path, members: Iterable[tuple[str, bool]]) -> None:
        super().__init__(path)
        self._folders: dict[str, dict[str, bool]] = defaultdict(dict)
        for name, is_folder in members:
            # An archive need not have entries for its folders.
            while name:
                parent, _, child = name.rpartition("/")
                self._folders[parent][child] = is_folder
                name, is_folder = parent, True

    def _entries(self, folder: str) -> dict[str, bool]:
        return self._folders[folder]


class _Zip(_Archive):
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._members = {_relative(_zip_name(member)): member for member in archive.infolist()}
        super().__init__(path, ((name, item.is_dir()) for name, item in self._members.items()))

    def read(self, file: str) -> bytes:
        try:
            with _naming_damage(self.path):
                return self._archive.read(self._members[file])
        except RuntimeError as error:  # a password, or a compression that zipfile lacks
            raise UserError(f"{self.path} has to be extracted first ({error}).") from error


class _Tar(_Archive):
    def __init__(self, path: Path, archive: tarfile.TarFile) -> None:
        self._archive = archive
        with _naming_damage(path):
            self._members = {_relative(member.name): member for member in archive}
            self._check_end()
        super().__init__(path, ((name, item.isdir()) for name, item in self._members.items()))

    def _check_end(self) -> None:
        """tarfile takes a cut between two members for the end, and never reaches gzip's CRC."""
        stream = self._archive.fileobj
        if stream.tell() - self._archive.offset != tarfile.BLOCKSIZE:
            raise EOFError("it has no end marker")
        while block := stream.read(1 << 20):
            if any(block):
                raise EOFError("a header in it is unreadable")

    def read(self, file: str) -> bytes:
        with _naming_damage(self.path):
            try:
                stream = self._archive.extractfile(self._members[file])
            except KeyError:  # a link whose target is not in the archive
                stream = None
            content = stream.read() if stream else None
        if content is None:
            raise UserError(f"{self.path / file} is not a file, or is a link out of the archive.")
        return content

    def in_reading_order(self, files: Iterable[str]) -> list[str]:
        # Each step back in a compressed archive decompresses it again from the start.
        return sorted(files, key=lambda file: self._members[file].offset)


def named_as_image(file: str) -> bool:
    return file.lower().endswith(IMAGE_SUFFIXES)


def is_sidecar(file: str) -> bool:
    return file.lower().endswith(_SIDECARS)


def without_sidecars(files: list[str]) -> list[str]:
    return [file for file in files if not is_sidecar(file)]


def top_folder(tree: Tree) -> str:
    """An archive may wrap its folders in one more."""
    folders = tree.listing("")[0]
    wrapped = not isinstance(tree, Folder) and len(folders) == 1 and tree.listing(folders[0])[0]
    return folders[0] if wrapped else ""


@contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    if path.is_dir():
        yield Folder(path)
    elif check_archive(path) == "zip":
        with _naming_damage(path):
            zipped = zipfile.ZipFile(path)
        with zipped:
            yield _Zip(path, zipped)
    else:
        with _naming_damage(path):
            tarred = tarfile.open(path)  # noqa: SIM115 (the caller's errors are not damage)
        with tarred:
            yield _Tar(path, tarred)


def check_archive(path: Path) -> str:
    """Whether it is a "zip" or a "tar", after the checks that do not need the whole file."""
    head = check_head(path)
    if head.startswith(b"PK"):
        if not zipfile.is_zipfile(path):
            raise cut_off(path, "the index at its end is missing")
        return "zip"
    if head.startswith(_COMPRESSED_STARTS) or head[257:262] == b"ustar":
        return "tar"
    raise UserError(
        f"{path} is neither a folder nor a zip or tar archive (it starts with {head[:24]!r}). "
        "Correct the path, or fetch the file again."
    )


def check_head(path: Path) -> bytes:
    with _explaining(path), path.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    refuse_impostor(path, head)
    return head


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so."""
    if not member.flag_bits & 0x800:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode("utf-8")
    return member.filename


def _relative(member: str) -> str:
    return "/".join(part for part in member.split("/") if part not in ("", "."))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _ARCHIVE_ERRORS as error:
        raise cut_off(path, str(error).partition("\n")[0].rstrip(":")) from error


@contextmanager
def _explaining(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}).") from error
