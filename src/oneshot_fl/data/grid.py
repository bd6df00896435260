"""A table's cells as text, parsed by Apache Arrow and held in about the space of the file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from oneshot_fl.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_COLUMNS = 100_000
_BLOCK_BYTES, _BLOCK_ROWS = 2**20, 200
_END = "\0"  # no text holds it


@dataclass(frozen=True)
class _Block:
    """Rows with equally many cells. Each column is one string, in which NUL ends a cell."""

    columns: list[str]
    lines: np.ndarray
    filled: np.ndarray


@dataclass(frozen=True)
class Table:
    """The rows that are not blank, in the order of the file."""

    names: list[str]
    """Without a header, the columns' numbers from 1."""
    has_header: bool
    lines: np.ndarray
    """The line on which each row ends or, in a file without lines, its number."""
    sizes: np.ndarray
    """How many cells each row has."""
    filled: np.ndarray
    """The same, without the empty cells at its end."""
    _blocks: list[_Block]
    _places: np.ndarray
    nested: frozenset[int] = frozenset()
    """The columns in which JSON or Parquet has lists."""
    delimiter: str = ""

    def __len__(self) -> int:
        return len(self.lines)

    def __bool__(self) -> bool:
        return True  # a header alone is a table too

    def values(self, column: int) -> list[str]:
        parts = (
            block.columns[column] if column < len(block.columns) else _END * len(block.lines)
            for block in self._blocks
        )
        cells: list[str] = np.array("".join(parts).split(_END), object)[self._places].tolist()
        return cells

    def holds(self, column: int, text: str) -> bool:
        """Whether any cell of the column does, even in a row that was left out."""
        return any(text in "".join(block.columns[column : column + 1]) for block in self._blocks)

    def release(self, column: int) -> None:
        """Free a column that will not be read again."""
        for block in self._blocks:
            if column < len(block.columns):
                block.columns[column] = ""

    def part(self, rows: np.ndarray | slice) -> Self:
        return replace(
            self,
            lines=self.lines[rows],
            sizes=self.sizes[rows],
            filled=self.filled[rows],
            _places=self._places[rows],
        )

    def sample(self, most: int) -> Self:
        return self.part(slice(None, None, len(self) // most + 1))


def from_blocks(names: list[str] | None, blocks: list[_Block]) -> Table:
    none = np.zeros(0, np.int64)
    lines = np.concatenate([none, *(block.lines for block in blocks)])
    filled = np.concatenate([none, *(block.filled for block in blocks)])
    sizes = np.concatenate([none, *(np.full(len(b.lines), len(b.columns)) for b in blocks)])
    numbers = [str(number + 1) for number in range(filled.max(initial=0))]
    whole = Table(
        names or numbers, names is not None, lines, sizes, filled, blocks, np.arange(len(lines))
    )
    order = np.argsort(lines, kind="stable")
    return whole.part(order[filled[order] > 0])


def _block(columns: Sequence[Sequence[str]], lines: Sequence[int]) -> _Block:
    given = np.array([[bool(cell) for cell in column] for column in columns])
    packed = ["".join(cell.replace(_END, "\1") + _END for cell in each) for each in columns]
    return _Block(packed, np.array(lines), _filled(given))


def _filled(given: np.ndarray) -> np.ndarray:
    return np.asarray((len(given) - given[::-1].argmax(axis=0)) * given.any(axis=0))


def from_rows(names: list[str] | None, rows: Iterable[tuple[int, list[str]]]) -> Table:
    """From rows with their line numbers. Short ones count as complete."""
    blocks, rest = [], iter(rows)
    while some := list(islice(rest, _BLOCK_ROWS)):
        columns = list(zip_longest(*(row or [""] for _, row in some), fillvalue=""))
        blocks.append(_block(columns, [line for line, _ in some]))
    table = from_blocks(names, blocks)
    return replace(table, sizes=np.full(len(table), len(table.names)))


def from_lines(
    path: Path,
    names: list[str] | None,
    lines: Iterable[str],
    delimiter: str,
    above: int,
    is_prose: bool,
) -> Table:
    """From the lines of a delimited file, which come after `above` others."""
    blocks: list[_Block] = []
    rest, held = iter(lines), list[str]()
    while more := _take(rest, sum(map(len, held))):
        held += more
        groups = _parsed(path, held, delimiter)
        if groups is not None:  # otherwise a quoted cell goes on in the next lines
            blocks += _numbered(path, groups, delimiter, above, is_prose)
            above, held = above + len(held), []
    if held:
        closed = _parsed(path, [*held, '"\n'], delimiter) or []
        blocks = _numbered(path, closed, delimiter, above, is_prose)
        ends = sorted(end for block in blocks for end in block.lines)
        raise _open_quote(path, [above, *ends][-2] + 1)
    return replace(from_blocks(names, blocks), delimiter=delimiter)


def _take(lines: Iterator[str], size: int) -> list[str]:
    taken, left = [], max(size, _BLOCK_BYTES)
    while left > 0 and (some := list(islice(lines, _BLOCK_ROWS))):
        taken += some
        left -= sum(map(len, some))
    return taken


_Groups = list[tuple[np.ndarray, "pa.Table"]]
"""For each number of cells, the rows that have it and their places among all."""


def _parsed(path: Path, lines: list[str], delimiter: str) -> _Groups | None:
    """None if the lines end inside quotes. Arrow wants even rows, so each width is read apart."""
    usual = lines[len(lines) // 2].count(delimiter) + 1
    width = max(2, min(usual, MAX_COLUMNS))  # so that the row that marks the end is an odd one
    even, odd = _read_csv("".join(lines).removesuffix("\n") + f"\n{_END}\n", delimiter, width)
    if not odd or odd.pop().text != _END:
        return None
    by_width = defaultdict(list)
    for row in odd:
        by_width[row.actual_columns].append(row)
    if max(by_width, default=0) > MAX_COLUMNS:
        raise UserError(f"{path} has a row of over {MAX_COLUMNS:,} cells. Keep fewer columns.")
    groups = [
        (
            np.array([row.number - 1 for row in rows]),
            _read_csv("".join(f"{row.text}\n" for row in rows), delimiter, count)[0],
        )
        for count, rows in by_width.items()
    ]
    places = np.delete(np.arange(len(even) + len(odd)), [row.number - 1 for row in odd])
    return [(places, even)] * bool(len(even)) + groups


def _read_csv(text: str, delimiter: str, width: int) -> tuple["pa.Table", list]:
    """The rows of `width` cells, and the others."""
    import pyarrow as pa
    from pyarrow import csv

    odd: list[csv.InvalidRow] = []

    def set_aside(row: csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    names, copy = [str(number) for number in range(width)], pa.BufferOutputStream()
    size = copy.write(text.encode())  # Arrow's threads must not hold Python's memory at exit
    table = csv.read_csv(
        copy.getvalue(),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 1),
        csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        pa.system_memory_pool(),
    )
    return table, odd


def joined(columns: Iterable["pa.Array"]) -> "pa.Array":
    import pyarrow as pa

    return pa.concat_arrays(list(columns), pa.system_memory_pool())


def _buffers(cells: "pa.Array") -> tuple[np.ndarray, np.ndarray]:
    """Where each cell starts, and all their bytes. Arrow's own ways to them import pandas."""
    starts = np.frombuffer(cells.buffers()[1], np.int32, len(cells) + 1)
    return starts, np.frombuffer(cells.buffers()[2] or b"", np.uint8, starts[-1])


def packed_block(cells: "pa.Array", lines: np.ndarray) -> _Block:
    """`cells` has one column after another."""
    import pyarrow as pa
    import pyarrow.compute as pc

    starts, content = _buffers(pc.utf8_trim_whitespace(cells, memory_pool=pa.system_memory_pool()))
    ended = np.insert(np.where(content, content, np.uint8(1)), starts[1:], 0).tobytes()
    edges = (starts + np.arange(len(starts)))[:: len(lines)].tolist()
    columns = [ended[start:stop].decode() for start, stop in pairwise(edges)]
    return _Block(columns, lines, _filled(np.diff(starts).reshape(-1, len(lines)) > 0))


def _numbered(
    path: Path, groups: _Groups, delimiter: str, above: int, is_prose: bool
) -> list[_Block]:
    spans = np.ones(sum(len(places) for places, _ in groups), np.int64)
    cells = [
        joined(chunk for column in rows.columns for chunk in column.chunks) for _, rows in groups
    ]
    for (places, _), flat in zip(groups, cells, strict=True):
        starts, content = _buffers(flat)
        broken = np.searchsorted(starts, np.flatnonzero(content == ord("\n")), "right") - 1
        np.add.at(spans, places[broken % len(places)], 1)
    ends, suspects = above + np.cumsum(spans), []
    for places, rows in [] if is_prose else groups:
        for index in np.flatnonzero(spans[places] > 1).tolist():
            row = [column[index].as_py() for column in rows.columns]
            later = delimiter.join(row).split("\n")[1:]
            if any(_looks_like_row(line, delimiter, row[0].strip()) for line in later):
                suspects.append(ends[places[index]] - len(later))
    if suspects:
        raise _open_quote(path, min(suspects))
    return [
        packed_block(flat, ends[places]) for (places, _), flat in zip(groups, cells, strict=True)
    ]


def _looks_like_row(line: str, delimiter: str, first_cell: str) -> bool:
    """Rather than the second line of a note: it names a file, or starts like the row above."""
    cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
    shapes = {re.sub(r"\d+", "0", cell) for cell in (cells[0], first_cell)}
    named = any(re.fullmatch(r".*\.[A-Za-z]\w{1,3}", cell) for cell in cells)
    return len(cells) > 1 and (named or (len(shapes) == 1 and "0" in shapes.pop()))


def _open_quote(path: Path, line: int) -> UserError:
    return UserError(
        f"{path}, line {line}, opens a quote that takes in the rows after it. "
        "Close it, or remove it."
    )
