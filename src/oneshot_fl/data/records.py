"""Tables in formats that name their own columns: Parquet and JSON, with that of LEAF."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.data.grid import Table, from_blocks, from_rows, joined, packed_block
from oneshot_fl.errors import UserError

MAX_CELLS = 250 * 10**6  # as many as the largest CSV file can hold
_BATCH_CELLS = 100_000


def cell_of(value: object) -> str:
    """A value of JSON or Parquet as text. A list of numbers keeps its brackets."""
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, list):
        return f"[{','.join(cell_of(item).strip('[]') or 'nan' for item in value)}]" * bool(value)
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).strip() if isinstance(value, str | int | float) else ""


def from_parquet(path: Path, content: bytes) -> Table:
    """Its values as a CSV file would spell them. Images and records are empty."""
    import pyarrow as pa
    from pyarrow import parquet

    def as_text(column: pa.Array) -> pa.Array:
        if pa.types.is_nested(column.type):
            return pa.array(map(cell_of, column.to_pylist()), pa.string())
        try:
            text = column.cast(pa.string())
        except pa.ArrowException:  # bytes that are no text
            text = pa.nulls(len(column), pa.string())
        return text.fill_null("") if text.null_count else text

    try:
        file, blocks, above = parquet.ParquetFile(io.BytesIO(content), pre_buffer=False), [], 0
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        count = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        if count > MAX_CELLS:
            raise UserError(
                f"{path} has {count:,} values, and the limit for a table is {MAX_CELLS:,}. "
                "Save its features and labels in an .npz file."
            )
        # pandas adds the names of its rows as a column.
        fields = [f for f in file.schema_arrow if not f.name.startswith("__index_level_")]
        names = [field.name for field in fields]
        rows = max(200, _BATCH_CELLS * file.metadata.num_rows // max(count, 1))
        for batch in file.iter_batches(rows, use_threads=False):
            columns = [
                c for c, f in zip(batch.columns, batch.schema, strict=True) if f.name in names
            ]
            lines = above + 1 + np.arange(len(batch))
            blocks += [packed_block(joined(map(as_text, columns)), lines)] if len(batch) else []
            above += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{path} is cut off or damaged ({error}). Write it or fetch it again."
        ) from None
    lists = frozenset(i for i, field in enumerate(fields) if pa.types.is_nested(field.type))
    return replace(from_blocks([name.strip() for name in names], blocks), nested=lists)


def from_json(path: Path, content: bytes, is_lines: bool) -> Table:
    """A list of objects, an object on each line or, unless `is_lines`, one from names to labels."""
    if content.lstrip().startswith(b"["):
        return _from_records(path, enumerate(_json(path, 1, content), 1))
    if not is_lines:
        with suppress(UserError):  # it may have an object on each line all the same
            pairs = enumerate(_json(path, 1, content, object_pairs_hook=tuple), 1)
            table = from_rows(None, ((n, [name, cell_of(label)]) for n, (name, label) in pairs))
            return replace(table, names=["1", "2"], nested=frozenset({1}))
    lines = enumerate(io.TextIOWrapper(io.BytesIO(content), "utf-8"), 1)
    return _from_records(path, ((n, _json(path, n, line)) for n, line in lines if line.strip()))


def from_leaf(path: Path, content: bytes) -> Table:
    """The columns `x`, `label` and `client`, with a client for each user."""
    table = _from_records(path, enumerate(_leaf_records(path, content), 1))
    return replace(table, nested=table.nested | {0})


def _json(path: Path, line: int, content: str | bytes, **options: Any) -> Any:
    """Numbers stay text, so that 007 and 1.10 keep their spelling. Arrow would convert them."""
    try:
        return json.loads(
            content, parse_int=str, parse_float=str, parse_constant=lambda _: None, **options
        )
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path}, line {line}, is not JSON ({error}). Give each sample one line."
        ) from None


def _from_records(path: Path, records: Iterator[tuple[int, object]]) -> Table:
    places, nested = dict[str, int](), set()

    def rows() -> Iterator[tuple[int, list[str]]]:
        for line, record in records:
            if not isinstance(record, dict):
                raise UserError(f'{path} needs an object for each sample: {{"label": …}}.')
            for name, value in record.items():
                place = places.setdefault(name, len(places))
                if isinstance(value, list) and len(value) > 1:
                    nested.add(place)
            yield line, [cell_of(record.get(name)) for name in places]

    table = from_rows([], rows())
    sizes = table.sizes * 0 + len(places)
    return replace(table, names=list(places), sizes=sizes, nested=frozenset(nested))


def _leaf_records(path: Path, content: bytes) -> Iterator[dict[str, object]]:
    def compact(value: dict[str, Any]) -> dict[str, Any]:  # user by user, to spare memory
        is_user = isinstance(value.get("x"), list)
        return value | {"x": [cell_of(row) for row in value["x"]]} if is_user else value

    try:
        for user, own in _json(path, 1, content, object_hook=compact)["user_data"].items():
            for x, y in zip(own["x"], own["y"], strict=True):
                yield {"x": x, "label": y, "client": user}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} starts as LEAF's files do, but its `user_data` does not give each user "
            "lists `x` and `y` of one length. Correct it."
        ) from None
