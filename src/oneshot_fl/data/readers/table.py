"""A table with a row per sample: its label, and columns of numbers, vectors and categories."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from oneshot_fl.config.reading import Columns, ReadOptions
from oneshot_fl.data.columns import patient_column, patient_note
from oneshot_fl.data.messages import Progress, some_of
from oneshot_fl.data.names import (
    matched_names,
    merge_notes,
    merged_names,
    no_label,
    unlabelled_notes,
)
from oneshot_fl.data.parts import assign_roles, role_of, tested_part
from oneshot_fl.data.samples import Samples, check_width
from oneshot_fl.data.sheet import Sheet
from oneshot_fl.data.subset import stratified_split
from oneshot_fl.data.units import FEWEST_GROUPS, first_equal
from oneshot_fl.errors import UserError

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|index|idx|uuid)|unnamed: \d+|row.?(number)?)|.*[a-z]I[dD]"
)
_FEWEST_FOR_IDS = 20
_KINDS = {"label": "classes", "client": "clients", "group": "groups"}


class _Features(Mapping[str, np.ndarray]):
    """Columns by name. Numbers are kept in the smallest type that loses nothing."""

    def __init__(self) -> None:
        self._columns: dict[str, tuple[np.ndarray, int]] = {}
        self.vector_widths: dict[str, int] = {}

    def add(self, name: str, values: np.ndarray) -> None:
        if name in self._columns:
            raise UserError(f"Two columns give the feature {name!r}. Rename one.")
        self._columns[name] = (values, 1) if values.dtype == object else _compact(values)

    def __getitem__(self, name: str) -> np.ndarray:
        values, factor = self._columns[name]
        return values if values.dtype == object else values.astype(np.float64) / factor

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def _compact(values: np.ndarray) -> tuple[np.ndarray, int]:
    """A short array, and what to divide it by to get back exactly `values`."""
    with np.errstate(over="ignore"):
        for factor in (10**decimals for decimals in range(8)):
            whole = np.rint(values * factor)
            if np.array_equal(whole / factor, values, equal_nan=True):
                each = (whole.astype(kind) for kind in (np.float16, np.float32, np.float64))
                return next(a for a in each if np.array_equal(a, whole, equal_nan=True)), factor
    return values, 1


def label_column(reading: ReadOptions) -> str:
    columns = reading.columns or Columns()
    given = [*filter(None, [reading.label]), *(columns.label or ())]
    if columns.path or len(set(given)) > 1:
        raise UserError(
            "A table has one column of classes, and no images. Set `label`, and remove `path` "
            "and `label` from `columns`."
        )
    return given[0] if given else "label"


def read(path: Path, reading: ReadOptions) -> Samples:
    sheet = Sheet(path, reading, label_column(reading))
    samples, special = labelled_rows(path, [sheet])
    fitting = stratified_split(samples.labels)[0] if samples.test is None else samples.train
    features, left_out = _features(sheet, special, fitting, samples.labels)
    notes = samples.notes + [
        f"The column {name!r} looks like a split, and is a feature. Name it as `split` under "
        "`columns`, or list it under `ignore`."
        for name, values in features.items()
        if values.dtype == object and {"train"} < set(map(role_of, set(values))) - {None}
    ]
    return replace(
        samples, columns=features, notes=notes + left_out, vector_widths=features.vector_widths
    )


def labelled_rows(
    path: Path, sheets: Sequence[Sheet], parts: Sequence[str] = ()
) -> tuple[Samples, Collection[str]]:
    """The sheets' rows without features, and the columns that gave their labels, clients and so on.

    `parts` names the part that each sheet holds, if there are several.
    """
    reading, notes, each = sheets[0].reading, list[str](), []
    roles = assign_roles(parts, reading.splits) if parts else {}
    specials = [
        _special_columns(sheet, is_tested=roles.get(part, "train") != "train")
        for sheet, part in zip_longest(sheets, parts)
    ]
    patients = _patient_column(sheets, specials)
    for sheet, special, part in zip_longest(sheets, specials, parts):
        notes += sheet.notes + _drop_unlabelled(sheet, special["label"])
        each.append({key: sheet.names(name, key) for key, name in special.items()})
        if patients and (found := sheet.find(patients)):
            special["group"], each[-1]["group"] = found, sheet.categories(found)  # may have gaps
        each[-1] |= {"split": np.full(len(sheet.lines), part, object)} if part else {}
    own = {
        key: np.concatenate([one.get(key, np.full(len(one["label"]), "", object)) for one in each])
        for key in {key: None for one in each for key in one}
    }
    for key in (key for key in _KINDS if key in own):
        merged = merged_names(own[key].tolist(), bool(reading.exact_labels))
        own[key] = _respelt(own[key], merged)
        notes += merge_notes(_KINDS[key], merged)
    classes, labels = np.unique(own["label"], return_inverse=True)
    _check_classes(path, special["label"], classes.tolist(), len(labels))
    train, test, said = _parts(path, reading, own)
    notes += said
    if "client" in own and "" in own["client"][train]:
        raise UserError(f"Only some tables in {path} name clients. Name them in all training rows.")
    if patients:
        notes.append(patient_note(patients))
    elif "group" in special and not (reading.columns and reading.columns.group):
        notes.append(f"The column {special['group']!r} names groups to score, and is no feature.")
    names = sorted({name for values in own.values() for name in values if not name.isascii()})
    if any(sheet.is_guess for sheet in sheets) and (names or reading.text):
        doubtful = f"{names[0]!r:.60}" if names else "a text"
        notes.append(f"It is read as Windows-1252. If {doubtful} is misspelt, set `encoding`.")
    clients, groups = own.get("client"), own.get("group", own.get("client"))
    given = classes.tolist(), labels, train, test, clients, groups
    return Samples({}, *given, notes, len(sheets[0].columns)), special.values()


def _special_columns(sheet: Sheet, is_tested: bool) -> dict[str, str]:
    """A table that is only tested on needs no clients."""
    reading, columns = sheet.reading, sheet.reading.columns or Columns()
    special = {"label": sheet.named("`label`", label_column(reading))}
    listed = (*(reading.numeric or ()), *(reading.categorical or ()), *(reading.ignore or ()))
    taken = {None, special["label"], *(sheet.find(n) for n in listed if n.casefold() == "group")}
    taken.add(sheet.find(reading.text or ""))
    for key in ("client", "split", "group"):
        if given := getattr(columns, key):
            if sheet.find(given) or not (is_tested and key == "client"):
                special[key] = sheet.named(f"`columns.{key}`", given)
        elif key not in columns.model_fields_set and sheet.find(key) not in taken:
            special[key] = sheet.named(key, key)
    return special


def _patient_column(sheets: Sequence[Sheet], specials: Sequence[Mapping[str, str]]) -> str | None:
    """As a feature, a patient's number would give away the labels of their other rows."""
    sheet, reading = sheets[0], sheets[0].reading
    if "group" in (reading.columns or Columns()).model_fields_set or "group" in specials[0]:
        return None
    listed = (*(reading.numeric or ()), *(reading.categorical or ()), reading.text or "")
    taken = {*specials[0].values(), *map(sheet.find, listed)}

    def cells_of(name: str) -> list[str]:
        found = ((each, each.find(name)) for each in sheets)
        return [cell for each, own in found if own for cell in each.categories(own)]

    classes = len(set(sheet.texts(specials[0]["label"])))  # one that names those is no group
    names = (name for name in sheet.columns if name not in taken)
    return patient_column(names, cells_of, max(FEWEST_GROUPS, classes + 1))


def _drop_unlabelled(sheet: Sheet, column: str) -> list[str]:
    labels = sheet.labels(column)
    none = no_label(labels.tolist(), bool(sheet.reading.exact_labels))
    is_kept = np.array([label not in none for label in labels])
    if not is_kept.any():
        raise UserError(f"{sheet.path} has no label in the column {column!r}. Check `label`.")
    notes = unlabelled_notes(int((~is_kept).sum()), "rows", sheet.texts(column)[~is_kept])
    sheet.keep(is_kept)
    return notes


def _respelt(values: np.ndarray, spellings: Mapping[str, str]) -> np.ndarray:
    return np.array([spellings[value] for value in values], object)


def _check_classes(path: Path, column: str, classes: list[str], rows: int) -> None:
    is_measure = len(classes) > 20 and any(re.fullmatch(r"-?\d*[.,]\d+", c) for c in classes)
    if is_measure or len(classes) > max(rows / 2, 2):
        raise UserError(
            f"The column {column!r} of {path} has {len(classes):,} values in {rows:,} rows "
            f"({some_of(classes, 3)}), so they are not classes. Set `label` to a column of classes."
        )


def _parts(
    path: Path, reading: ReadOptions, own: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Without a column for the split, `splits` names clients."""
    if not ("split" in own or reading.splits):
        return np.arange(len(own["label"])), None, []
    cells = [*own.get("split", own.get("client", ()))]
    known = assign_roles(cells, reading.splits)
    if unknown := sorted(set(cells) - known.keys()):
        raise UserError(
            f"{path} has the splits {some_of(unknown)}. Use train, val and test, or say "
            "which is which, as in `splits: {train: [0, 1], test: 2}`."
        )
    roles = np.array([known[cell] for cell in cells])
    if "train" not in roles:
        raise UserError(f"{path} has no training rows. Check its splits.")
    tested, notes = tested_part(set(known.values()), "rows")
    test = np.flatnonzero(roles == tested) if tested else None
    return np.flatnonzero(roles == "train"), test, notes


def _features(
    sheet: Sheet, special: Collection[str], train: np.ndarray, labels: np.ndarray
) -> tuple[_Features, list[str]]:
    """Each column's kind follows from the training rows."""
    ignored, numeric, categorical = (
        {sheet.named(f"`{key}`", name) for name in getattr(sheet.reading, key) or ()}
        for key in ("ignore", "numeric", "categorical")
    )
    if taken := (numeric | categorical) & {*special, *ignored} or numeric & categorical:
        raise UserError(f"The column {min(taken)!r} is given two roles. Keep one.")
    names = [name for name in sheet.columns if name not in ignored and name not in special]
    names.sort(
        key=lambda name: name.casefold().zfill(9 * name.isdigit())
    )  # not by the file's order
    chosen = numeric | categorical
    numeric |= {name for name in names if name not in chosen and sheet.is_numeric(name, train)}
    rest = [
        name
        for name in names
        if name not in categorical and (name in chosen or name not in numeric)
    ]
    widths = {name: sheet.vector_width(name, train, name in chosen) for name in rest}
    check_width(sheet.path, sum(widths.values()))
    mark = sheet.decimal_mark(name for name in names if name in numeric and not widths.get(name))
    columns, ids, notes = _Features(), [], []
    exact = bool(sheet.reading.exact_labels)
    with Progress(f"Reading {sheet.path.name}", len(names)) as progress:
        for name in names:
            if widths.get(name):
                columns.vector_widths[name] = widths[name]
                for place, values in enumerate(sheet.vectors(name, widths[name]).T):
                    columns.add(f"{name}[{place}]", values)
            else:
                values = sheet.numbers(name, mark) if name in numeric else sheet.categories(name)
                if name not in chosen and _is_id(name, values[train], len(values)):
                    ids.append(name)
                elif name not in chosen and _is_label(values[train], labels[train]):
                    notes.append(
                        f"The column {name!r} is the label under other names, and is not used. "
                        "To use it, list it under `numeric` or `categorical`."
                    )
                elif name in numeric:
                    columns.add(name, values)
                else:
                    merged = merged_names(values[train].tolist(), exact)
                    merged = matched_names(values.tolist(), merged.values(), exact) | merged
                    columns.add(name, _respelt(values, merged))
                    notes += merge_notes(f"categories of {name!r}", merged)
            sheet.release(name)
            progress.advance()
    return columns, notes + [
        f"These columns look like ids or free text, and are not used: {some_of(ids, 30)}. To use "
        "one, list it under `numeric` or `categorical`, or name it as `text`."
    ] * bool(ids)


def _is_label(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether it has one value for each class, as `label_text` has beside `label`."""
    return len(labels) >= _FEWEST_FOR_IDS and all(
        np.array_equal(first_equal(values[:rows].tolist()), first_equal(labels[:rows].tolist()))
        for rows in (100, None)  # the first few settle it for nearly any column
    )


def _is_id(name: str, values: np.ndarray, rows: int) -> bool:
    """In a file that is sorted by class, a row's number gives its label away."""
    known = values[values != ""] if values.dtype == object else values[~np.isnan(values)]
    if values.dtype != object and (known != known.round()).any():
        return False
    distinct, is_named = len(set(known.tolist())), bool(_ID_NAME.fullmatch(name))
    if distinct <= len(known) / 2 or not (is_named or len(known) >= _FEWEST_FOR_IDS):
        return False
    if values.dtype == object:
        return True
    counts_rows = distinct == len(known) and np.ptp(known) < rows
    return bool(is_named or counts_rows)
