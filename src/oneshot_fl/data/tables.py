"""Finds the header and the rows of a table or a label file, however it was saved."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from oneshot_fl.data.trees import IMAGE_SUFFIXES
from oneshot_fl.errors import UserError
from oneshot_fl.store.text import COMPRESSED_SUFFIXES, decode, unpacked

if TYPE_CHECKING:  # it imports NumPy, which looking at a folder need not
    from oneshot_fl.data.grid import Table

MAX_BYTES = 500 * 10**6
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (
    *TEXT_SUFFIXES,
    *(text + end for text in TEXT_SUFFIXES for end in COMPRESSED_SUFFIXES if end != ".zip"),
    ".parquet",
)
_QUOTED = r'"(?:[^"]++|"")*+"?'
_WORD = re.compile(rf"{_QUOTED}[^ \t\n]*|[^ \t\n]+")
_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 50
_PATH_WITH_SPACES = re.compile(rf"(?i)(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(\s.*|)")
_LEAF = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{\s*"(users|user_data|num_samples|hierarchies)"\s*:\s*[\[{]'
)


@dataclass(frozen=True)
class Text:
    path: Path
    content: bytes
    """In UTF-8, unless it is Parquet."""
    is_guess: bool = False
    """Whether it was read as Windows-1252, which nearly any bytes can be."""
    is_prose: bool = False
    """Whether its cells hold free text, in which any line may look like a row."""

    @property
    def is_parquet(self) -> bool:
        return self.content.startswith(b"PAR1") and b"\0" in self.content

    def lines(self, first: int = 0) -> Iterator[str]:
        stream = io.BytesIO(b"" if self.is_parquet else self.content)
        return islice(io.TextIOWrapper(stream, "utf-8"), first, None)

    @cached_property
    def top(self) -> list[str]:
        """The lines among which the rows must start, and as many more."""
        return list(islice(self.lines(), 2 * _MOST_TITLE_ROWS))

    @cached_property
    def first_line(self) -> str:
        return next((line[:1000].strip() for line in map(str.lstrip, self.lines()) if line), "")


def read_text(path: Path, source: bytes | IO[bytes], encoding: str | None = None) -> Text:
    stream = io.BytesIO(source) if isinstance(source, bytes) else source
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    if size > MAX_BYTES or len(content := unpacked(path, stream, MAX_BYTES + 1)) > MAX_BYTES:
        has = f"has {size / 1e6:,.0f} MB" if size > MAX_BYTES else "unpacks to too much"
        raise UserError(
            f"{path} {has}, and the limit for a table is {MAX_BYTES // 10**6} MB. "
            "Save its features and labels in an .npz file."
        )
    if (raw := Text(path, content)).is_parquet:
        return raw
    text, found = decode(path, content, encoding)
    del raw, content  # they may be most of the memory in use
    # Old programs end a file with these. Any other NUL becomes another control character.
    utf_8 = text.encode().rstrip(b"\0\x1a").replace(b"\0", b"\1")
    return Text(path, utf_8, not (encoding or found.startswith("utf") or text.isascii()))


def _tidied(line: str, delimiter: str) -> str:
    """Arrow takes no run of spaces for a delimiter, and no quote after a space for a quote."""
    if delimiter == " ":
        return " ".join(_WORD.findall(line) if '"' in line else line.split()) + "\n"
    if ' "' not in line:
        return line
    return re.sub(rf"(?<![^{delimiter}]) *({_QUOTED})", r"\1", line)


def _cells(line: str, delimiter: str) -> list[str]:
    """Of one line, to find the header and the delimiter. Arrow has no search for either."""
    try:
        cells = next(csv.reader([_tidied(line, delimiter)], delimiter=delimiter), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _top_lines(text: Text, delimiters: str = _DELIMITERS) -> Iterator[tuple[int, str, list[str]]]:
    for index, line in enumerate(text.top[:_MOST_TITLE_ROWS]):
        for delimiter in delimiters:
            yield index, delimiter, _cells(line, delimiter)


def _rows(text: Text, names: list[str] | None, first: int, delimiter: str) -> Table:
    from oneshot_fl.data.grid import from_lines

    lines = text.lines(first)
    # In free text a space before a quote is text, unless the header is spaced like that too.
    if not text.is_prose or delimiter == " " or f"{delimiter} " in text.top[max(first - 1, 0)]:
        lines = (_tidied(line, delimiter) for line in lines)
    return from_lines(text.path, names, lines, delimiter, first, text.is_prose)


def _usual_size(lines: list[str], delimiter: str) -> int:
    """How many cells most of the lines have. Of equals the later wins, since notes come first."""
    sizes = Counter(len(cells) for line in lines[::-1] if any(cells := _cells(line, delimiter)))
    return sizes.most_common(1)[0][0] if sizes else 0


def with_header(text: Text, is_header: Callable[[list[str]], bool]) -> Table | None:
    for index, delimiter, names in _top_lines(text):
        if is_header(names):
            return _rows(text, names, index + 1, delimiter)
    return None


def with_loose_header(text: Text, is_header: Callable[[list[str]], bool]) -> Table | None:
    """Its cells may be parted by spaces, and it may start with `#`, as NumPy writes it."""
    for index, line in enumerate(text.top[:_MOST_TITLE_ROWS]):
        for delimiter in _DELIMITERS + " ":
            names = _cells(line.lstrip("# "), delimiter)
            below = text.top[index + 1 :]
            if is_header(names) and _usual_size(below, delimiter) - len(names) in (0, 1):
                return _rows(text, names, index + 1, delimiter)
    return None


def without_header(text: Text) -> Table | None:
    """The rows start at the first line that is no note."""
    sizes = {delimiter: _usual_size(text.top, delimiter) for delimiter in _DELIMITERS[::-1]}
    delimiter = max(sizes, key=sizes.__getitem__) if max(sizes.values()) > 1 else " "
    size = _usual_size(text.top, delimiter)
    for index, _, cells in _top_lines(text, delimiter):
        numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,]+(e[-+]?\d+)?", cell)) for cell in cells)
        is_title = size > 2 and not numbers and not any(cells[1:])
        # A row that lost or gained a cell is refused later, and must not pass for a note.
        is_prose = len(cells) != size and (not numbers or numbers < size / 4 or len(cells) == 1)
        is_comment = text.top[index].startswith("# ")
        if any(cells) and not (is_title or is_prose or is_comment):
            return _rows(text, None, index, delimiter)
    return None


def above_first_image(text: Text, is_image: Callable[[str], bool]) -> Table | None:
    """Whatever its columns are called: the rows start at the first that names an image."""
    for index, delimiter, cells in _top_lines(text):
        if len(cells) > 1 and any(map(is_image, cells)):
            above = [_cells(line, delimiter) for line in text.top[:index]]
            if headers := [names for names in above if len(names) >= len(cells) and any(names)]:
                names = max(headers, key=lambda names: sum(map(bool, names)))
                return _rows(text, names, above.index(names) + 1, delimiter)
            return _rows(text, None, index, delimiter)
    return None


def parted_by_spaces(
    text: Text, is_image: Callable[[str], bool], is_header: Callable[[list[str]], bool]
) -> Table | None:
    """A list of images, whose paths and labels may hold spaces themselves."""

    def kept() -> Iterator[tuple[int, str]]:
        lines = enumerate(map(str.strip, text.lines()), 1)
        return ((number, line) for number, line in lines if line and not line.startswith("#"))

    top = list(islice(kept(), _MOST_TITLE_ROWS))
    if top and top[0][1].startswith('"'):  # as R writes it
        return with_loose_header(text, is_header)
    for split in (_path_first, str.split):
        if any(is_image(cell) for _, line in top for cell in split(line)):
            from oneshot_fl.data.grid import from_rows

            rows = [(number, split(line)) for number, line in kept()]
            names = rows.pop(0)[1] if is_header(rows[0][1]) else None
            is_whole = split is str.split or len(names or ()) > 2
            if is_whole or all(_is_number(cell) for _, row in rows for cell in row[1:]):
                return from_rows(names, rows)
            return from_rows(names, [(n, [row[0], " ".join(row[1:])]) for n, row in rows])
    return None


def _path_first(line: str) -> list[str]:
    found = _PATH_WITH_SPACES.fullmatch(line)
    return [found[1], *found[2].split()] if found else line.split()


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+(\.\d*)?", cell))


def is_leaf(path: Path) -> bool:
    """Whether it starts as the JSON files of the LEAF benchmark do."""
    with suppress(OSError, UserError), path.open("rb") as stream:
        return ".json" in map(str.lower, path.suffixes) and bool(
            _LEAF.match(unpacked(path, stream, 200))
        )
    return False


def with_own_names(text: Text) -> Table | None:
    """Parquet; or JSON with an object on each line, a list of them, or one from names to labels."""
    kinds = [end for end in map(str.lower, text.path.suffixes) if end not in COMPRESSED_SUFFIXES]
    is_json = bool(kinds) and "json" in kinds[-1] and text.first_line.startswith(("{", "["))
    if not (is_json or text.is_parquet):
        return None
    from oneshot_fl.data import records

    if text.is_parquet:
        return records.from_parquet(text.path, text.content)
    if kinds[-1] == ".json" and _LEAF.match(text.content):
        return records.from_leaf(text.path, text.content)
    return records.from_json(text.path, text.content, is_lines=kinds[-1] != ".json")
