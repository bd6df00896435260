"""A CSV file that lists images, as spreadsheets and people save one. It imports little."""

import csv
import io
import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise
from pathlib import Path

from charset_normalizer import from_bytes

from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import composed, role_of
from oneshot_fl.errors import UserError

_COLUMNS = ("path", "label", "client", "split")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS, _MOST_NAMED = 50, 1000


@dataclass(frozen=True, order=True)
class Entry:
    """Sorted by class and then file, so that the order of the rows changes no result."""

    label: str
    file: str
    """As it is spelt on disk, from the manifest's folder."""
    client: str | None
    role: str


@dataclass(frozen=True)
class Manifest:
    entries: list[Entry]
    problems: list[str]


def _text(content: bytes) -> str:
    # A table is no prose, so none is too untidy. The ranking alone misreads UTF-8 such as "≥65".
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    best = max(readings, key=lambda r: r.encoding == "utf_8" and r.multi_byte_usage, default="")
    return str(best)


def _header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """The index of the header's line, its delimiter, and its names."""
    for index, line in enumerate(islice(lines, _MOST_TITLE_ROWS)):
        for delimiter in _DELIMITERS if len(line) < csv.field_size_limit() else ():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().casefold() for cell in cells]
            if {"path", "label"} <= set(names):
                return index, delimiter, names
    return None


def _lines(content: bytes) -> list[str]:
    return io.StringIO(_text(content), newline="").readlines()


def is_manifest(content: bytes) -> bool:
    try:
        return _header(_lines(content)) is not None
    except csv.Error:
        return False


def _looks_like_row(line: str, delimiter: str, names: list[str]) -> bool:
    """Rather than the second line of a note."""
    cells = dict(zip(names, line.split(delimiter), strict=False))
    return {"path", "label"} <= cells.keys() and bool(re.search(r"\.\w+\W*$", cells["path"]))


def _rows(path: Path, content: bytes) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The column names, and each row that is not blank with its line number."""
    try:
        lines = _lines(content)
        if not (header := _header(lines)):
            first = next((line.strip() for line in lines if line.strip()), "")
            raise UserError(
                f"{path} has no row with the columns `path` and `label`; it starts with "
                f"{first!r:.100}. Give it that header, and save it as CSV in UTF-8."
            )
        index, delimiter, names = header
        reader = csv.reader(lines[index + 1 :], delimiter=delimiter, skipinitialspace=True)
        rows = [(index + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise UserError(f"{path} is not a readable CSV file ({error}). Save it as CSV.") from None
    ends = [index + 1, *(line for line, _ in rows)]
    for start, end in pairwise(ends):
        if any(_looks_like_row(line, delimiter, names) for line in lines[start + 1 : end]):
            raise UserError(
                f"{path}, line {start + 1}, opens a quote that takes in the rows after it. "
                "Close it, or remove it."
            )
    if twice := [name for name in _COLUMNS if names.count(name) > 1]:
        raise UserError(f"{path} has two columns named `{twice[0]}`. Keep one.")
    return names, [(line, row) for line, row in rows if any(row)]


class _Finder:
    """Finds a file as Windows or macOS would, whatever the case and the form of its accents."""

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)  # plain strings: there can be a million files
        self._spellings = cache(self._list)

    def _list(self, parent: str) -> dict[str, list[str]]:
        spellings = defaultdict(list)
        where = os.path.join(self.folder, parent)  # noqa: PTH118
        for name in os.listdir(where) if os.path.isdir(where) else ():  # noqa: PTH112, PTH208
            spellings[composed(name).casefold()].append(name)
        return spellings

    def _exists(self, file: str) -> bool:
        return os.path.isfile(os.path.join(self.folder, file))  # noqa: PTH113, PTH118

    def __call__(self, written: str) -> str | None:
        file = os.path.normpath(written.replace("\\", "/"))
        if self._exists(file):
            return file
        found = "/" if file.startswith("/") else ""
        for part in filter(None, file.split("/")):
            matches = self._spellings(found).get(composed(part).casefold(), [])
            found = os.path.join(found, matches[0] if len(matches) == 1 else part)  # noqa: PTH118
        return found if self._exists(found) else None


def read_manifest(path: Path, content: bytes) -> Manifest:
    """A row that cannot be used becomes a problem, so that one message can name them all."""
    names, rows = _rows(path, content)
    find, faults = _Finder(path.parent), defaultdict[str, list[str]](list)
    entries: dict[str, Entry] = {}
    for line, row in rows:
        cells = defaultdict(str, zip(names, row, strict=False))
        file = find(cells["path"]) if cells["path"] and "\0" not in cells["path"] else None
        role = role_of(cells["split"]) if "split" in names else "train"
        client = composed(cells["client"]) if "client" in names and role == "train" else None
        checks = {
            "More cells than the header has; put quotes around the text": any(row[len(names) :]),
            "Missing files; correct the path, or remove the row": file is None,
            "Empty labels; fill them in, or remove the row": not cells["label"],
            "Splits other than train, val and test": role is None,
            "Training images with no client; fill it in": client == "",
            "Files that are listed twice; keep one row": file in entries,
        }
        failed = list(filter(checks.get, checks))
        for fault in failed:
            faults[fault].append(f"line {line}: {cells['path']:.200}")
        if file and not failed:
            entries[file] = Entry(composed(cells["label"]), file, client, role or "")
    problems = [
        f"{fault}:\n    " + some_of(lines, _MOST_NAMED, "\n    ") for fault, lines in faults.items()
    ]
    return Manifest(sorted(entries.values()), problems)
