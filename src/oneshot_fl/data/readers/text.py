"""A table with a text and its label in each row, or a folder with such a table for each part."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.config.settings import DataSettings
from oneshot_fl.data.catalog import check_class_count
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import UNUSED, assign_roles
from oneshot_fl.data.readers.table import label_column, labelled_rows
from oneshot_fl.data.samples import Samples, check_parts
from oneshot_fl.data.sheet import Sheet
from oneshot_fl.data.subset import Rows, divide
from oneshot_fl.data.tables import TABLE_SUFFIXES
from oneshot_fl.data.tokens import PADDING, TOKENIZER, cut_notes, tokenize
from oneshot_fl.data.units import first_equal
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import Result

_SHARD = re.compile(r"[-_]\d+[-_]of[-_]\d+.*")
_USED_OPTIONS = {"text", "label", "columns", "splits", "encoding", "missing", "exact_labels"}


def options_of(name: str, given: Mapping[str, Any]) -> ReadOptions:
    """A built-in dataset knows its own columns."""
    own = BUILT_IN[name].text_columns if name in BUILT_IN else {}
    if own is None:
        raise UserError(f"{name} is a dataset of images. Give your texts another name.")
    return ReadOptions.pick(own | dict(given))


def likely_tokens(texts: np.ndarray) -> int:
    """In an average text, for estimates of time, before any tokenizer is at hand."""
    return 2 + sum(map(len, texts)) // (4 * len(texts))


def check_options(path: Path, reading: ReadOptions) -> None:
    if idle := sorted({key for key, value in reading if value} - _USED_OPTIONS):
        raise UserError(f"{path} is read as texts, which have no use for `{idle[0]}`. Remove it.")
    if (label := label_column(reading)).strip().casefold() == (
        reading.text or ""
    ).strip().casefold():
        raise UserError(f"`text` and `label` both name the column {label!r}. Correct one.")


def read(path: Path, reading: ReadOptions) -> Samples:
    """Its one column is `text`. Rows without a text are left out."""
    check_options(path, reading)
    files = files_in(path, reading)
    sheets = [Sheet(file, reading, label_column(reading)) for file in files]
    empty = sum(_drop_empty(sheet) for sheet in sheets)
    samples, _ = labelled_rows(path, sheets, [*files.values()] if len(files) > 1 else [])
    texts = np.concatenate([_texts(sheet) for sheet in sheets])
    notes = [f"{empty:,} rows have no text, and are left out."] * bool(empty)
    return replace(samples, columns={"text": texts}, notes=notes + samples.notes)


def texts_in(path: Path, reading: ReadOptions) -> tuple[Sheet, np.ndarray]:
    """The text of every row of one table, which needs no labels."""
    assert reading.text
    sheet = Sheet(path, reading, reading.text)
    return sheet, _texts(sheet)


def files_in(path: Path, reading: ReadOptions) -> dict[Path, str]:
    """Each table, with the name of its part, as in `train`."""
    if path.is_file():
        return {path: ""}
    if not path.is_dir():
        raise UserError(f"{path.absolute()} does not exist. Correct the path.")
    tables = (file for file in sorted(path.iterdir()) if file.name.lower().endswith(TABLE_SUFFIXES))
    names = {file: _SHARD.sub("", file.name.partition(".")[0]) for file in tables}
    roles, kinds = assign_roles(filter(None, names.values()), reading.splits), defaultdict(set)
    used = {file: name for file, name in names.items() if roles.get(name, UNUSED) != UNUSED}
    for file, name in used.items():
        kinds[name if reading.splits else roles[name]].add((name, file.name.partition(".")[2]))
    if "train" not in roles.values() or any(len(kind) > 1 for kind in kinds.values()):
        raise UserError(
            f"{path} needs one table for each part, such as train.csv and test.csv, and it holds "
            f"{some_of([file.name for file in names]) or 'no table'}. Name one file, or say which "
            "is which, as in `splits: {train: first, test: second}`."
        )
    return used


def _texts(sheet: Sheet) -> np.ndarray:
    assert sheet.reading.text
    return sheet.prose(sheet.named("`text`", sheet.reading.text))


def _drop_empty(sheet: Sheet) -> int:
    texts, label = _texts(sheet), sheet.named("`label`", label_column(sheet.reading))
    if not (is_kept := texts != "").any():
        raise UserError(f"{sheet.path} has no text in the column {sheet.reading.text!r}. Check it.")
    check_quotes(sheet, texts, set(sheet.labels(label)) - {""})
    sheet.keep(is_kept)
    return int((~is_kept).sum())


def check_quotes(sheet: Sheet, texts: np.ndarray, labels: set[str]) -> None:
    """A stray quote makes one text of several rows, each of which leaves its label in it."""
    for last, text in zip(sheet.lines, texts, strict=True) if sheet.delimiter else ():
        if breaks := text.count("\n"):
            rows = [line.split(sheet.delimiter) for line in text.split("\n")]
            wide = [row for row in rows if len(row) > 1]
            if sum(not labels.isdisjoint(map(str.strip, row)) for row in wide) >= breaks:
                raise UserError(
                    f"{sheet.path}, line {last - breaks}, opens a quote that takes in the rows "
                    "after it. Close it, or remove it."
                )


def prepare_text(
    settings: DataSettings, path: Path, options: Mapping[str, Any], backbone: Result
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The backbone's token ids, stored under the images' names with one row per text."""
    if TOKENIZER not in backbone.names:
        raise UserError(
            f"{backbone.info['source']} is a model of images, but {settings.dataset} holds text. "
            "Set `weights` to a model of text."
        )
    name, reading = settings.dataset, options_of(settings.dataset, options)
    sizes = {"train": settings.train_size, "test": settings.test_size}
    parts, arrays, info = divided_texts(name, path, read(path, reading), sizes)
    texts, first_test = np.concatenate([parts["train"], parts["test"]]), len(parts["train"])
    most = min(settings.max_tokens, backbone.info["transformers"]["max_tokens"])
    tokens, cut = tokenize(backbone[TOKENIZER], texts, most)
    arrays |= {"train_images": tokens[:first_test], "test_images": tokens[first_test:]}
    return arrays, info | {
        "notes": info["notes"] + cut_notes(cut, len(texts), most),
        "reading": reading.model_dump(mode="json", exclude_unset=True),
        "max_tokens": most,
        "mean_tokens": round(float((tokens[:first_test] != PADDING).sum(1).mean())),
        "text_bytes": sum(len(text.encode()) + 1 for text in parts["train"]),
    }


def divided_texts(
    name: str, path: Path, samples: Samples, sizes: Mapping[str, int | None]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, Any]]:
    """The texts of each part, with the arrays and the header that `divide` gives.

    Texts that differ only in case and spacing are copies. A benchmark stays as it was published.
    """
    check_class_count(name, samples.classes, path)
    check_parts(path, samples)
    texts, copies = samples.columns["text"], np.arange(len(samples.labels))
    if name not in BUILT_IN:
        copies = first_equal(" ".join(text.casefold().split()) for text in texts)
    elif samples.test is None:
        raise UserError(f"Results on {name} need its own test texts. Add them, or rename it.")
    given = samples.classes, samples.labels, samples.train, samples.test
    rows = Rows(*given, copies, samples.clients, samples.groups, "text")
    chosen, arrays, info = divide(name, rows, sizes)
    if not len(chosen["test"]):
        raise UserError(f"{path} has no texts to test on. Add some.")
    info |= {"format": "text", "notes": samples.notes + info["notes"]}
    return {part: texts[own] for part, own in chosen.items()}, arrays, info
