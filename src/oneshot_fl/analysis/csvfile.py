"""CSV files in which text stays text, in a spreadsheet and when read back."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from oneshot_fl.storage.files import atomic_path

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
# Spreadsheets run cells that start with these. The apostrophe is here so that it round-trips.
_RISKY_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    guarded = frame.rename(columns=_guard)
    for name in guarded.select_dtypes(exclude="number"):
        guarded[name] = guarded[name].map(_guard)
    with atomic_path(path) as temporary:
        guarded.to_csv(temporary, index=False, float_format="%.12g")


def read_csv(path: Path, numbers: Iterable[str] = ()) -> pd.DataFrame:
    """Read every column as text, so that `007` and `NA` survive, except those in `numbers`."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False).rename(columns=_unguard)
    for name in frame:
        frame[name] = frame[name].str.removeprefix("'")
    for name in numbers:
        frame[name] = pd.to_numeric(frame[name]).astype(float)
    return frame


def _guard(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_RISKY_STARTS) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def _unguard(cell: str) -> str:
    return cell.removeprefix("'")
