"""A table of features, whose columns are read by name as numbers, vectors or text."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from oneshot_fl.config.base import suggest
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.cells import decimal_marks, is_missing, number, numbers, vector
from oneshot_fl.data.grid import Table
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import composed
from oneshot_fl.data.samples import check_width
from oneshot_fl.data.tables import (
    Text,
    is_leaf,
    read_text,
    with_header,
    with_loose_header,
    with_own_names,
    without_header,
)
from oneshot_fl.errors import UserError

_WHOLE = re.compile(r"^(-?\d+)[.,]0+$")
_MOST_SAMPLED = 500


class Sheet:
    """`known` has names of which the header holds one. Case does not matter in a column's name."""

    def __init__(self, path: Path, reading: ReadOptions, *known: str) -> None:
        self.path, self.reading, self.notes = path, reading, list[str]()
        with path.open("rb") as stream:
            text = replace(read_text(path, stream, reading.encoding), is_prose=bool(reading.text))
        table = _without_repeated_header(_find_table(text, known))
        if not len(table):
            raise UserError(f"{path} has no rows below its header.")
        if first := int(_has_row_names(table)):
            table = replace(table, names=["", *table.names])
            self.notes.append("Its header is one cell short, so the first column names the rows.")
        if not table.has_header and "".join(text.top[: table.lines[0] - 1]).strip():
            self.notes.append(f"Its rows start on line {table.lines[0]}, below a note.")
        width = max((place for place, name in enumerate(table.names, 1) if name), default=0)
        _check_sizes(path, table, width)
        names = [composed(name) or f"Unnamed: {i}" for i, name in enumerate(table.names[:width])]
        if twice := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
            raise UserError(f"{path} has two columns named {twice[0]!r}. Rename one.")
        self.has_header, self.is_guess, self._table = table.has_header, text.is_guess, table
        self.delimiter = table.delimiter
        # Spreadsheets write those where a comma marks decimals, and so a point thousands.
        self._has_semicolons = ";" in next(text.lines(table.lines[0] - 1), "")
        self.columns = {name: place for place, name in enumerate(names) if place >= first}
        self._spelt = {name.casefold(): name for name in self.columns}
        self._spelt |= {"y": "label"} if is_leaf(path) else {}
        self._markers = set(reading.missing or ())

    @property
    def lines(self) -> np.ndarray:
        return self._table.lines

    def keep(self, rows: np.ndarray) -> None:
        self._table = self._table.part(rows)

    def release(self, name: str) -> None:
        self._table.release(self.columns[name])

    def _cells(self, name: str) -> list[str]:
        return self._table.values(self.columns[name])

    def _some_cells(self, name: str, rows: np.ndarray) -> list[str]:
        return self._table.part(rows).sample(_MOST_SAMPLED).values(self.columns[name])

    def find(self, name: str) -> str | None:
        return self._spelt.get(composed(name).strip().casefold())

    def named(self, setting: str, name: str) -> str:
        if found := self.find(name):
            return found
        raise UserError(
            f"{setting} names {name!r}, but {self.path} has no such column. "
            + suggest(name, self.columns)
        )

    def texts(self, name: str) -> np.ndarray:
        """Programs write a column of whole numbers as 1.0 once it has a gap."""
        cells = self._cells(name)
        spelt = {cell: _WHOLE.sub(r"\1", composed(cell)) for cell in set(cells)}
        return np.array([spelt[cell] for cell in cells], object)

    def prose(self, name: str) -> np.ndarray:
        """Free text, as it was written. Only `missing` marks a gap, since `None` is a word too."""
        if self.columns[name] in self._table.nested:
            raise UserError(
                f"{self.path} has lists in the column {name!r}. Give each row one text."
            )
        cells = (composed(cell.strip()) for cell in self._cells(name))
        return np.array(["" if cell in self._markers else cell for cell in cells], object)

    def categories(self, name: str) -> np.ndarray:
        """Empty where one is missing. A list is no category."""
        values, is_nested = self.texts(name), self.columns[name] in self._table.nested
        gaps = {
            v for v in set(values) if is_missing(v, self._markers) or (is_nested and v[0] == "[")
        }
        values[[value in gaps for value in values]] = ""
        return values

    def labels(self, name: str) -> np.ndarray:
        """Empty where a row has none."""
        if self.columns[name] in self._table.nested:
            raise UserError(
                f"{self.path} has lists in the column {name!r}. Give each row one label."
            )
        return self.categories(name)

    def names(self, name: str, what: str) -> np.ndarray:
        """A client, a group or a part, which every row must have. A client may be called `NA`."""
        values = self.texts(name)
        distinct = set(values)
        is_text = any(number(value, ".") is None for value in distinct)
        gaps = {"", "?", *self._markers}
        gaps |= {value for value in distinct if not is_text and is_missing(value, ())}
        if empty := [str(line) for line in self.lines[[value in gaps for value in values]]]:
            raise UserError(
                f"{self.path} has no {what} in the column {name!r} on line {some_of(empty)}. "
                "Fill that in, or remove the rows."
            )
        return values

    def decimal_mark(self, names: Iterable[str]) -> str:
        if self.reading.decimal:
            return self.reading.decimal
        found: dict[str, str] = {}
        for name in names:
            if "." in found and not self._table.holds(self.columns[name], ","):
                continue
            cells = list(dict.fromkeys(self._cells(name)))
            if self._numeric_share(cells[:200]) > 0.5:
                found = decimal_marks(cells, self._has_semicolons) | found
        certain = sorted(found.keys() - {"?"})
        if len(certain) > 1 or (found and not certain):
            raise UserError(
                f"{self.path} has numbers such as {' and '.join(found.values())}, so a mark may "
                'stand for decimals or thousands. Spell them alike, or set `decimal` to "," or ".".'
            )
        return certain[0] if certain else "."

    def _numeric_share(self, cells: Iterable[str]) -> float:
        """Of the cells that are not missing."""
        numeric = given = 0
        for cell, count in Counter(cells).items():
            value = number(cell, ".", self._markers)
            value = number(cell, ",", self._markers) if value is None else value
            if value is None or not math.isnan(value):
                numeric, given = numeric + count * (value is not None), given + count
        return numeric / given if given else 1

    def is_numeric(self, name: str, rows: np.ndarray) -> bool:
        """Mostly so is enough: a slip of the hand must not turn numbers into categories."""
        return self._numeric_share(self._some_cells(name, rows)) > 0.5

    def numbers(self, name: str, mark: str) -> np.ndarray:
        cells = self._cells(name)
        values = numbers(cells, mark, self._markers)
        if len(bad := np.flatnonzero(np.isinf(values))):
            raise UserError(
                f"{self.path}, line {self.lines[bad[0]]}, has {cells[bad[0]]!r:.60} in the "
                f"column {name!r}, which otherwise holds finite numbers. Correct it, list it "
                "under `missing`, or list the column under `categorical` or `ignore`."
            )
        return self._with_gaps(values)

    def _with_gaps(self, values: np.ndarray) -> np.ndarray:
        values += 0.0  # -0 is 0
        marked = [number(marker, ".") or np.nan for marker in self._markers]
        values[np.isin(values, marked) | np.isnan(values)] = np.nan
        return values

    def vector_width(self, name: str, rows: np.ndarray, is_listed: bool) -> int:
        """0 unless most cells are vectors of one width. A few that repeat are ranges or codes."""
        cells = [c for c in self._some_cells(name, rows) if not is_missing(c, self._markers)]
        widths = Counter(len(vector(cell) or ()) for cell in cells).most_common(1)
        is_sure = is_listed or self.columns[name] in self._table.nested
        if not widths or 2 * widths[0][1] <= len(cells):
            return 0
        return widths[0][0] if is_sure or 2 * len(set(cells)) > len(cells) else 0

    def vectors(self, name: str, width: int) -> np.ndarray:
        values = np.full((len(self.lines), width), np.nan, order="F")
        for row, cell in enumerate(self._cells(name)):
            if not is_missing(cell, self._markers):
                if len(items := vector(cell) or ()) != width or math.inf in map(abs, items):
                    raise UserError(
                        f"{self.path}, line {self.lines[row]}, has {cell!r:.60} in the column "
                        f"{name!r}, whose vectors have {width:,} finite numbers. Correct it, or "
                        "list the column under `ignore`."
                    )
                values[row] = items
        for column in values.T:
            self._with_gaps(column)
        return values


def _find_table(text: Text, known: tuple[str, ...]) -> Table:
    wanted, is_numbered = {composed(name).casefold() for name in known}, known[-1].isdigit()

    def is_header(names: list[str]) -> bool:
        if is_numbered:  # only the numbers that pandas writes, since any row may hold this one
            given = [name for name in names if name]
            return len(given) > 2 and given == [str(i) for i in range(len(given))]
        if found := not wanted.isdisjoint(composed(name).casefold() for name in names):
            check_width(text.path, sum(map(bool, names)) - 1)  # before any row is read
        return found

    def is_wide_header(names: list[str]) -> bool:
        return sum(map(bool, names)) > 1 and is_header(names)

    if table := (
        with_own_names(text)
        or with_header(text, is_wide_header)
        or with_header(text, is_header)
        or with_loose_header(text, is_wide_header)
        or (without_header(text) if is_numbered else None)
    ):
        return table
    raise UserError(
        f"{text.path} has no column {known[-1]!r}; it starts with {text.first_line[:200]!r}. Set "
        "`label` to the name of the classes' column or, if there is no header, its number from 1."
    )


def _without_repeated_header(table: Table) -> Table:
    """As where files were joined."""
    rows = np.flatnonzero(table.sizes == len(table.names))
    for column, name in enumerate(table.names):
        if len(rows):
            rows = rows[[cell == name for cell in table.part(rows).values(column)]]
    return table.part(np.delete(np.arange(len(table)), rows))


def _has_row_names(table: Table) -> bool:
    """As R writes them: each row starts with a name of its own, which has no cell in the header."""
    width = len(table.names) + 1
    if not (table.has_header and (table.sizes >= width).all() and table.filled.max() == width):
        return False
    names = table.values(0)
    is_measure = any(re.fullmatch(r"-?\d*[.,]\d+", name) for name in names[:_MOST_SAMPLED])
    return bool(table.names[-1]) and len(set(names) - {""}) == len(names) and not is_measure


def _check_sizes(path: Path, table: Table, width: int) -> None:
    check_width(path, width - 1)
    for row in np.flatnonzero((table.sizes < width) | (table.filled > width))[:1]:
        raise UserError(
            f"{path}, line {table.lines[row]}, has {table.sizes[row]} cells, and the table has "
            f"{width} columns. Complete or remove the row, and quote any cell with a separator."
        )
