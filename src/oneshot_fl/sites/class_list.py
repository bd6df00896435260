"""The list of classes that sites agree on beforehand."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from oneshot_fl.config.datasets import MAX_CLASSES
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import merge_notes, merged_names, spelt_out
from oneshot_fl.data.parts import composed
from oneshot_fl.data.tables import read_text
from oneshot_fl.errors import UserError

_MAX_BYTES = 10**7
_HEADER = re.compile(r"(?i)(class(es)?|labels?|categor(y|ies))([_ ]?names?)?|names?")


def agreed_classes(given: Iterable[str] | Path | str, exact: bool = False) -> list[str]:
    """From the names themselves, or from a file with one on each line."""
    names = _lines(Path(given).expanduser()) if isinstance(given, Path | str) else map(str, given)
    merged = merged_names({composed(name) for name in names if name}, exact)
    classes = sorted(set(merged.values()))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"`--classes` needs 2 to {MAX_CLASSES:,} names, one on each line, and has "
            f"{len(classes):,}: {some_of([f'{spelt_out(name):.80}' for name in classes], 3)}."
        )
    for remark in merge_notes("listed classes", merged):
        note(remark)
    return classes


def _lines(path: Path) -> list[str]:
    if not path.is_file() or path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path} is not a short text file. Give one with a class on each line.")
    lines = [_unquoted(line.strip()) for line in read_text(path, path.read_bytes()).lines()]
    names = [*filter(None, lines)]
    if names and _HEADER.fullmatch(names[0]):
        note(f"{path} starts with the header {names.pop(0)!r}. If that is a class, move it down.")
    return names


def _unquoted(line: str) -> str:
    """A spreadsheet may put quotes around a name, and empty cells after it."""
    line = line.rstrip(",;\t ")
    return ",".join(*csv.reader([line[:1000]])).strip() if line.startswith('"') else line
