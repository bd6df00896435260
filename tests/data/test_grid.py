"""Delimited text gives the cells and line numbers of Python's csv module."""

import csv
import random
from pathlib import Path

import pytest

from oneshot_fl.data import grid
from oneshot_fl.data.tables import _rows, read_text
from oneshot_fl.errors import UserError

CELLS = [
    "",
    " ",
    "a",
    " 1.5 ",
    "é中",
    '"q"',
    ' "q, r" ',
    '"say ""hi"""',
    '5" nail',
    '"two\nlines"',
    '""',
]


def parsed(text, delimiter=","):
    table = _rows(read_text(Path("t.csv"), text.encode()), None, 0, delimiter)
    columns = [table.values(column) for column in range(table.sizes.max(initial=0))]
    return [
        (line, [column[row] for column in columns[:size]])
        for row, (line, size) in enumerate(zip(table.lines, table.sizes, strict=True))
    ]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("rows_per_block", [1, 200])
def test_ragged_and_quoted_rows(monkeypatch, delimiter, rows_per_block):
    monkeypatch.setattr(grid, "_BLOCK_BYTES", 1)
    monkeypatch.setattr(grid, "_BLOCK_ROWS", rows_per_block)
    draw = random.Random(0)
    for _ in range(60):
        rows = [draw.choices(CELLS, k=draw.choice([0, 1, 3, 3, 3, 5])) for _ in range(8)]
        text = "\n".join(map(delimiter.join, rows)) + draw.choice(["", "\n"])
        lines = text.splitlines(keepends=True)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        expected = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        assert parsed(text, delimiter) == [(n, row) for n, row in expected if any(row)], text


def test_runs_of_spaces_part_cells_except_in_quotes():
    assert parsed('  1   "a  b"\t2 \n\n3 c 4\n', " ") == [
        (1, ["1", "a  b", "2"]),
        (3, ["3", "c", "4"]),
    ]


@pytest.mark.parametrize("rest", ["", "\nmore,words\n" * 500, '\nr2,b"\nr3,c\n'])
def test_an_open_quote_is_named(rest):
    with pytest.raises(UserError, match="line 2, opens a quote"):
        parsed('r0,a\nr1,"a' + rest)
