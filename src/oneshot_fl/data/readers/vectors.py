"""A table, or an .npz file of vectors, as the float32 arrays that every job memory-maps.

They are stored under the images' names, with one row per sample.
"""

from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.catalog import check_class_count
from oneshot_fl.data.encoding import Categorical, Encoding, fitted
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.readers import npz, table
from oneshot_fl.data.samples import MAX_CATEGORIES, Samples, check_parts, check_width
from oneshot_fl.data.subset import Rows, divide
from oneshot_fl.data.units import copied_rows
from oneshot_fl.errors import UserError

MAX_BYTES = 64 * 10**9


def prepare_vectors(
    name: str,
    path: Path,
    format: str,
    reading: ReadOptions,
    train_size: int | None = None,
    test_size: int | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The test rows are encoded as the training rows say, and decide nothing."""
    samples = read_samples(name, path, format, reading)
    arrays, info = encoded(name, path, samples, reading, train_size, test_size)
    return arrays, info | {"format": format}


def read_samples(name: str, path: Path, format: str, reading: ReadOptions) -> Samples:
    if name in BUILT_IN:
        raise UserError(f"{name} is a dataset of images, and {path} is not. Give it another name.")
    samples = table.read(path, reading) if format == "table" else npz.read_vectors(path, reading)
    check_class_count(name, samples.classes, path)
    return samples


def encoded(
    name: str,
    path: Path,
    samples: Samples,
    reading: ReadOptions,
    train_size: int | None = None,
    test_size: int | None = None,
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    check_parts(path, samples)
    used = np.concatenate([part for part in (samples.train, samples.test) if part is not None])
    copies = np.arange(len(samples.labels))
    columns = (values[used] for values in samples.columns.values())
    copies[used] = used[copied_rows(columns, samples.labels[used])]
    given = samples.classes, samples.labels, samples.train, samples.test
    known = Rows(*given, copies, samples.clients, samples.groups, "sample")
    rows, arrays, info = divide(name, known, {"train": train_size, "test": test_size})
    if not len(rows["test"]):
        raise UserError(f"{path} has no samples to test on. Add some.")
    encoding = _fit(path, samples, rows["train"], reading)
    if (size := 4 * encoding.width * sum(map(len, rows.values()))) > MAX_BYTES:
        raise UserError(
            f"{path} would take {size / 1e9:,.0f} GB as vectors, and the limit is "
            f"{MAX_BYTES // 10**9} GB. Keep fewer rows, or fewer columns."
        )
    arrays |= {f"{part}_images": encoding(samples.columns, own) for part, own in rows.items()}
    return arrays, info | {
        "encoding": encoding.as_info(),
        "encoding_bytes": encoding.exchange(),
        "missing": {one.name: _gaps(samples.columns[one.name], rows) for one in encoding.columns},
        "reading": reading.model_dump(mode="json", exclude_unset=True),
        "file_columns": samples.file_columns,
        "vector_widths": samples.vector_widths,
        "notes": samples.notes + info["notes"] + _notes(samples, encoding, rows["test"]),
    }


def _fit(path: Path, samples: Samples, train: np.ndarray, reading: ReadOptions) -> Encoding:
    scale = reading.scale != "none"
    each = (fitted(name, values[train], scale=scale) for name, values in samples.columns.items())
    encoding = Encoding([column for column in each if column])
    for column in encoding.columns:
        if isinstance(column, Categorical) and column.width > MAX_CATEGORIES:
            raise UserError(
                f"The column {column.name!r} of {path} has {column.width:,} categories, and the "
                f"limit is {MAX_CATEGORIES:,}. Join the rare ones, or list it under `ignore`."
            )
    if not encoding.columns:
        reasons = ["It needs a column of features that varies.", *samples.notes]
        raise UserError(f"{path} has nothing to learn from. {' '.join(reasons)}")
    check_width(path, encoding.width)
    return encoding


def _gaps(values: np.ndarray, rows: dict[str, np.ndarray]) -> int:
    own = values[rows["train"]]
    return int((own == "" if own.dtype == object else np.isnan(own)).sum())


def _notes(samples: Samples, encoding: Encoding, test: np.ndarray) -> list[str]:
    notes, used = [], {column.name for column in encoding.columns}
    if constant := [name for name in samples.columns if name not in used]:
        notes.append(
            f"These columns are the same in all training rows, and are not used: "
            f"{some_of(constant)}."
        )
    notes += unseen_notes(encoding.unseen(samples.columns, test))
    if sent := encoding.exchange()["upload_bytes"]:
        notes.append(
            f"To encode the columns alike, each client first sends {sent:,} bytes about its "
            "training rows. That is counted in the bytes, and not as a round."
        )
    return notes


def unseen_notes(unseen: dict[str, list[str]]) -> list[str]:
    listed = [f"{name} ({some_of([*map(repr, own)], 3)})" for name, own in unseen.items()]
    return [
        f"Categories that no training row has are encoded as all zeros: {some_of(listed)}."
    ] * bool(listed)
