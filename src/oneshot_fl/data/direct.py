"""A dataset that a command or a function is given directly, with no config to name it."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oneshot_fl.config.base import checked_section
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.detect import is_vectors, open_dataset
from oneshot_fl.data.prepare import open_source
from oneshot_fl.data.readers import text
from oneshot_fl.data.readers.vectors import prepare_vectors
from oneshot_fl.data.source import Source
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Arrays

NAME = "the data"
_SETTING = re.compile(rf"datasets\.{NAME}\.(\w+)(?:: ([^`]+)(?=`))?")


def _as_flag(setting: re.Match[str]) -> str:
    flag = "the path" if setting[1] == "path" else f"--{setting[1].replace('_', '-')}"
    return f"{flag} {shlex.quote(setting[2])}" if setting[2] else flag


@contextmanager
def speaking_of_flags() -> Iterator[None]:
    """The readers speak of config keys."""
    try:
        yield
    except UserError as error:
        raise UserError(_SETTING.sub(_as_flag, str(error))) from None


def _reading(settings: Mapping[str, Any]) -> ReadOptions:
    return checked_section(ReadOptions, **{k: v for k, v in settings.items() if k != "format"})


@contextmanager
def open_directly(path: Path, settings: Mapping[str, Any]) -> Iterator[tuple[Source, str]]:
    """`settings` are those of an entry under `datasets`."""
    reading = _reading(settings)
    with speaking_of_flags(), open_source(NAME, path, settings.get("format"), reading) as opened:
        yield opened


def vectors_in(path: Path, settings: Mapping[str, Any]) -> tuple[Arrays, dict[str, Any]] | None:
    """The prepared arrays and header, if it holds a table, vectors or texts."""
    reading, format = _reading(settings), settings.get("format")
    if reading.text:
        return text.divided_texts(NAME, path, text.read(path, reading), {})[1:]
    if not is_vectors(path, format, reading):
        return None
    with speaking_of_flags(), open_dataset(NAME, path, format, reading) as (_, layout):
        return prepare_vectors(NAME, path, layout.format, reading)
