"""Labels for the rows of a table, or for vectors, encoded as the model's training rows were."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.encoding import Categorical, Columns, Encoding
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import matched_names, no_label
from oneshot_fl.data.readers import npz
from oneshot_fl.data.readers.table import label_column
from oneshot_fl.data.readers.vectors import unseen_notes
from oneshot_fl.data.sheet import Sheet
from oneshot_fl.errors import UserError
from oneshot_fl.sites.classifier import Classifier

_BATCH_SIZE = 4096
_Read = tuple[Columns, np.ndarray, Sequence[str | None] | None]
"""The columns, each row's line or index, and any labels."""


def encoded_rows(
    model: Classifier, path: Path
) -> tuple[np.ndarray, Sequence[str | None], Iterator[np.ndarray]]:
    """Each row's line or, in an .npz, its index; its label; and the rows in batches."""
    assert model.vectors
    trained, is_table = model.vectors, model.vectors["format"] == "table"
    if not path.is_file() or (path.suffix.lower() == ".npz") == is_table:
        kind = "a CSV file with the same columns" if is_table else "an .npz file of vectors"
        raise UserError(
            f"The model was not trained on images or on files like {path}. Give {kind}."
        )
    encoding = Encoding.from_info(trained["encoding"])
    columns, places, true = (_table if is_table else _arrays)(path, trained, encoding)
    if true is not None:
        exact, given = bool(trained["reading"].get("exact_labels")), [name or "" for name in true]
        spelt = matched_names(given, model.classes, exact)
        none = no_label([*given, *model.classes], exact) - set(model.classes)
        true = [None if name in none else spelt[name] for name in given]
    rows = np.arange(len(places))

    def batches() -> Iterator[np.ndarray]:
        for remark in unseen_notes(encoding.unseen(columns, rows)):
            note(remark)
        for part in np.split(rows, range(_BATCH_SIZE, len(rows), _BATCH_SIZE)):
            yield encoding(columns, part)

    return places, [None] * len(rows) if true is None else true, batches()


def label_rows(model: Classifier, paths: list[Path]) -> pd.DataFrame:
    if not paths:
        raise UserError("No file was given to label.")
    frames = []
    for path in paths:
        places, true, batches = encoded_rows(model, path)
        labels, confidences = model.labelled(batches)
        found = {"path": [f"{path}:{place}" for place in places], "label": labels}
        frames.append(pd.DataFrame(found | {"confidence": confidences, "true_label": true}))
    return pd.concat(frames, ignore_index=True)


def _table(path: Path, trained: Mapping[str, Any], encoding: Encoding) -> _Read:
    reading = ReadOptions(**trained["reading"])
    # A feature such as `x[3]` is a column's own name, or a place in the vectors of the column `x`.
    sources = {column.name: re.sub(r"\[\d+\]$", "", column.name) for column in encoding.columns}
    sheet = Sheet(path, reading, *next(iter(sources.items())))
    sources = {name: name if sheet.find(name) else source for name, source in sources.items()}
    if lacking := [name for name in dict.fromkeys(sources.values()) if not sheet.find(name)]:
        raise UserError(f"{path} lacks columns that the model reads: {some_of(lacking)}.")
    if not sheet.has_header and len(sheet.columns) != trained["file_columns"]:
        raise UserError(
            f"{path} has no header, so it needs all {trained['file_columns']} columns of the "
            "training table. The labels may be empty."
        )
    spelt = {name: sheet.named("The model", source) for name, source in sources.items()}
    known = {one.name: one.categories for one in encoding.columns if isinstance(one, Categorical)}
    plain = [name for name, source in sources.items() if name == source and name not in known]
    mark = sheet.decimal_mark(spelt[name] for name in plain)
    columns = {name: sheet.numbers(spelt[name], mark) for name in plain}
    for name, categories in known.items():
        values = sheet.categories(spelt[name])
        matched = matched_names(values.tolist(), categories, bool(reading.exact_labels))
        columns[name] = np.array([matched[value] for value in values], object)
    for source in {source for name, source in sources.items() if name != source}:
        vectors = sheet.vectors(sheet.named("The model", source), trained["vector_widths"][source])
        columns |= {f"{source}[{place}]": values for place, values in enumerate(vectors.T)}
    label = sheet.find(label_column(reading))
    return columns, sheet.lines, sheet.labels(label).tolist() if label else None


def _arrays(path: Path, trained: Mapping[str, Any], encoding: Encoding) -> _Read:
    vectors, true = npz.vectors_to_label(path, trained["file_columns"])
    return {str(i): values for i, values in enumerate(vectors.T)}, np.arange(len(vectors)), true


def describe_row_accuracy(frame: pd.DataFrame) -> str:
    labelled = frame.dropna(subset="true_label")
    if labelled.empty:
        return "No row has a label, so no accuracy."
    right = labelled["label"] == labelled["true_label"]
    balanced = right.groupby(labelled["true_label"]).mean().mean()
    return f"Accuracy: {right.mean():.2%} on {len(labelled):,} rows ({balanced:.2%} balanced)."
