"""A table's cells as numbers, however a spreadsheet spelt them."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

import numpy as np

_NO_VALUE = {"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>"}
_NO_NUMBER = _NO_VALUE | {"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"}
_DECORATION = re.compile(r"[$€£¥]\s*|\s*[%$€£¥]$")
_INFINITY = re.compile(r"(?i)[-+]?(inf|infinity|∞)")
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}\s'\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_GROUPING = {mark: re.compile(rf"[{other}\s'\u2019]") for mark, other in (".,", ",.")}
_PLAIN = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")
_TO_ONES = str.maketrans("23456789", "11111111")
_BETWEEN_ITEMS = str.maketrans("[](){},;", " " * 8)


def is_missing(cell: str, markers: Collection[str]) -> bool:
    return cell in markers or cell.casefold() in _NO_VALUE


def number(cell: str, mark: str, markers: Collection[str] = ()) -> float | None:
    """NaN where it is missing, and None for text. `mark` comes before the decimals."""
    if mark == "." and cell not in markers and _PLAIN.fullmatch(cell):
        return float(cell)
    if cell in markers or cell.casefold() in _NO_NUMBER:
        return math.nan
    bare = _DECORATION.sub("", cell).replace("\N{MINUS SIGN}", "-")
    if _INFINITY.fullmatch(bare):
        return math.inf
    if not _SPELLINGS[mark].fullmatch(bare):
        return None
    return float(_GROUPING[mark].sub("", bare).replace(",", "."))


def numbers(cells: Sequence[str], mark: str, markers: Collection[str]) -> np.ndarray:
    """What `number` gives for each, only faster, with infinity for text."""

    def one(cell: str) -> float:
        value = number(cell, mark, markers)
        return math.inf if value is None else value

    plain, special = f"0123456789eE+-{mark}", {"", "-", "--", ".", *markers}
    odd = {cell: one(cell) for cell in set(cells) if cell.strip(plain) or cell in special}
    with suppress(ValueError):  # such as 1-2
        return np.array([odd[c] if c in odd else float(c.replace(mark, ".")) for c in cells])
    return np.array([*map(one, cells)])


def vector(cell: str) -> list[float] | None:
    """The numbers of a cell such as `[0.5, 1]` or `0.5 1 2`. None if it is no list of numbers."""
    items = cell.removeprefix("array").removeprefix("tensor").translate(_BETWEEN_ITEMS).split()
    # Without brackets, a few whole numbers are rather a telephone number.
    is_list = cell.endswith(("]", ")", "}")) or len(items) >= (3 if "." in cell else 8)
    with suppress(ValueError):
        return [*map(float, items)] if is_list and len(items) > 1 and "_" not in cell else None
    return None


def decimal_marks(cells: Iterable[str], doubts_points: bool) -> dict[str, str]:
    """With a cell for each: `.` and `,` where only that mark fits, and `?` for one like 1,234."""
    found: dict[str, str] = {}
    seen = set()
    for cell in cells:
        if "," in cell or ("." in cell and "." not in found):
            if (shape := cell.translate(_TO_ONES)) in seen:
                continue
            seen.add(shape)
            fitting = [mark for mark in ".," if number(cell, mark) is not None]
            if len(fitting) == 1:
                found.setdefault(fitting[0], cell)
            elif fitting and ("," in cell or doubts_points):
                found.setdefault("?", cell)
    return found
