"""Which of a label file's columns hold the path, the label, the client and the split."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oneshot_fl.config.reading import Columns
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import role_of
from oneshot_fl.data.tables import (
    Text,
    above_first_image,
    parted_by_spaces,
    with_header,
    with_own_names,
)
from oneshot_fl.errors import UserError

if TYPE_CHECKING:
    from oneshot_fl.data.grid import Table

_PATH_NAMES = re.compile(r"(file|image|img)?[_ ]?(path|name|id|file)?")
_LABEL_NAMES = re.compile(r"(label|class|category|target)s?[_ ]?(name|id)?")
_PATIENT = re.compile(
    r"(patient|participant|speaker|subject)([\W_]?(id|no|nbr|number))?|(case|lesion|person)[\W_]?id",
    re.IGNORECASE,
)
_FIELD = re.compile(r"\{([^{}]+)\}")


@dataclass(frozen=True)
class LabelRow:
    """`client` and `split` are None without such a column, and `label` too."""

    line: int
    path: str
    label: str | None
    client: str | None
    split: str | None
    overflows: bool
    group: str | None
    is_unclear: bool
    """Whether it has several labels, or one-hot columns that name none."""


def _folded(names: list[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _path_columns(columns: Columns) -> list[str]:
    return _FIELD.findall(columns.path or "") or [columns.path or "path"]


def _pattern(columns: Columns) -> str:
    return columns.path if columns.path and _FIELD.search(columns.path) else "{path}"


def has_usual_header(text: Text) -> bool:
    return with_header(text, lambda names: {"path", "label"} <= set(_folded(names))) is not None


def find_table(text: Text, columns: Columns, is_image: Callable[[str], bool]) -> Table | None:
    wanted = _folded([*_path_columns(columns), *(columns.label or ["label"])])

    def has_names(names: list[str]) -> bool:
        return not wanted[0].isdigit() and set(wanted) <= set(_folded(names))

    def starts_a_pattern(names: list[str]) -> bool:
        return bool(columns.path) and len(names) > 1 and wanted[0] in _folded(names)

    def is_image_or_id(cell: str) -> bool:
        return is_image(_FIELD.sub(lambda _: cell, _pattern(columns)))

    def is_header(names: list[str]) -> bool:
        is_path = _PATH_NAMES.fullmatch(names[0].casefold()) or has_names(names)
        return len(names) > 1 and bool(is_path) and not any(map(is_image_or_id, names))

    return (
        with_own_names(text)
        or with_header(text, has_names)
        or (None if wanted[0].isdigit() else with_header(text, starts_a_pattern))
        or above_first_image(text, is_image_or_id)
        or parted_by_spaces(text, is_image_or_id, is_header)
    )


def image_columns(table: Table, is_image: Callable[[str], bool]) -> list[int]:
    """Those that name an image in most of some rows, and rarely the same one."""
    some = table.sample(50)
    named = [set(filter(is_image, some.values(column))) for column in range(len(table.names))]
    return [column for column, found in enumerate(named) if 2 * len(found) > len(some)]


def label_columns(table: Table) -> list[int]:
    """Those whose name says so."""
    return [i for i, name in enumerate(_folded(table.names)) if _LABEL_NAMES.fullmatch(name)]


def grouping_columns(table: Table) -> list[int]:
    """Those whose values could be classes, as they repeat."""
    distinct = [set(table.values(column)) - {""} for column in range(len(table.names))]
    return [
        column
        for column, values in enumerate(distinct)
        if 2 <= len(values) <= len(table) / 2 and not all(map(role_of, values))
    ]


def patient_column(
    names: Iterable[str], cells_of: Callable[[str], Sequence[str]], fewest: int
) -> str | None:
    """The column that stands for `group`: its name says so, and it has `fewest` values that repeat.

    Of several, it is the one with the largest groups, as patients are beside their lesions.
    """
    counts = {}
    for name in filter(_PATIENT.fullmatch, names):
        cells = [cell for cell in cells_of(name) if cell]
        if fewest <= len(set(cells)) < len(cells):
            counts[name] = len(set(cells))
    return min(sorted(counts), key=counts.__getitem__, default=None)


def patient_note(column: str) -> str:
    return (
        f"The column {column!r} is taken for `group`, so that no split parts its samples. "
        "`columns: {group: null}` undoes that."
    )


def columns_setting(name: str, table: Table | None, is_image: Callable[[str], bool]) -> str:
    """To paste into a config, as far as the table tells."""
    path = label = "COLUMN"
    if table:
        names = [n if re.fullmatch(r"\w+", n) else json.dumps(n) for n in table.names]
        images = image_columns(table, is_image)
        labels = label_columns(table) or grouping_columns(table)
        path = names[images[0]] if len(images) == 1 else path
        label = names[labels[0]] if len(labels) == 1 else label
    return f"`datasets.{name}.columns: {{path: {path}, label: {label}}}`"


def _bit(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value in (0, 1) else None


def _one_hot_columns(table: Table, path: int) -> list[int]:
    """All the others, if they are mostly 0 and 1. A row that is not is named later."""
    others = [column for column, name in enumerate(table.names) if name and column != path]
    bits = ([_bit(cell) for cell in table.values(column)] for column in others)
    is_binary = all(2 * column.count(None) < len(column) for column in bits)
    return others if table.has_header and len(others) > 1 and is_binary else []


def _hot_name(names: list[str], cells: list[str]) -> str:
    bits = [_bit(cell) for cell in cells]
    return names[bits.index(1)] if bits.count(1) == 1 and None not in bits else ""


@dataclass(frozen=True)
class _Picker:
    """Takes the columns that `columns` names, or else those that leave no doubt."""

    name: str
    text: Text
    table: Table
    columns: Columns
    is_image: Callable[[str], bool]

    @property
    def names(self) -> list[str]:
        return _folded(self.table.names)

    def _refusal(self, reason: str) -> UserError:
        return UserError(
            f"{self.text.path} {reason}. Its columns are {some_of(self.table.names, 30)}. "
            f"Pick them with {columns_setting(self.name, self.table, self.is_image)}."
        )

    def _index(self, column: str) -> int:
        if (count := self.names.count(column.strip().casefold())) > 1:
            raise UserError(f"{self.text.path} has two columns named `{column}`. Keep one.")
        if not count:
            raise self._refusal(f"has no column `{column}`")
        return self.names.index(column.strip().casefold())

    def paths(self) -> list[int]:
        if self.columns.path or "path" in self.names:
            return [self._index(column) for column in _path_columns(self.columns)]
        if len(found := image_columns(self.table, self.is_image)) > 1:
            found = [column for column in found if _PATH_NAMES.fullmatch(self.names[column])]
        if len(found) != 1:
            raise self._refusal("does not say which column names the images")
        return found

    def labels(self, path: int, is_needed: bool) -> list[int]:
        if self.columns.label or "label" in self.names:
            return [self._index(column) for column in self.columns.label or ["label"]]
        if not is_needed or len(self.names) == 1:
            return []
        if not self.table.has_header and len(self.names) == 2 and path == 0:
            return [1]
        if len(named := label_columns(self.table)) == 1:
            return named
        if one_hot := _one_hot_columns(self.table, path):
            return one_hot
        raise self._refusal("does not say which column holds the labels")

    def optional(self, role: str) -> int | None:
        if role in self.columns.model_fields_set:
            return self._index(column) if (column := getattr(self.columns, role)) else None
        return self._index(role) if role in self.names else None

    def patients(self, taken: set[int | None], labels: list[int]) -> str | None:
        if "group" in self.columns.model_fields_set:
            return None
        classes = len(set(self.table.values(labels[0]))) if len(labels) == 1 else len(labels)
        names = (name for column, name in enumerate(self.names) if column not in taken)
        return patient_column(
            names, lambda name: self.table.values(self.names.index(name)), max(2, classes + 1)
        )

    def notes(self, labels: list[int]) -> list[str]:
        label_names, notes = [self.table.names[column] for column in labels], []
        if labels and not self.columns.label and _folded(label_names) != ["label"]:
            notes.append(f"Its labels are those of the column {some_of(label_names)}.")
        if "split" not in {*self.columns.model_fields_set, *self.names}:
            notes += [
                f"Its column {name} looks like a split, and is not used. "
                "Name it as `split` under `columns` to use it."
                for column, name in enumerate(self.table.names)
                if {"train"} < set(map(role_of, self.table.values(column))) - {None}
            ]
        return notes


def read_rows(
    name: str, text: Text, columns: Columns, is_image: Callable[[str], bool], needs_label: bool
) -> tuple[list[LabelRow], list[str]]:
    """The rows, and what a reader should know about the columns that were taken."""
    table = find_table(text, columns, is_image)
    if not table:
        raise UserError(
            f"{text.path} has no row with the columns `path` and `label`; it starts with "
            f"{text.first_line!r:.100}, and names no image in or below its folder. Save it as CSV "
            f"in UTF-8, and name its columns with {columns_setting(name, None, is_image)}. If the "
            "images are elsewhere, give the folder that holds them and this file, with "
            f"`datasets.{name}.label_files: {text.path.parent.name}/{text.path.name}`. If it "
            f"is a table of features, name its classes' column with `datasets.{name}.label`."
        )
    picker, width = _Picker(name, text, table, columns, is_image), len(table.names)
    paths = picker.paths()
    labels = picker.labels(paths[0], needs_label)
    client, split = picker.optional("client"), picker.optional("split")
    group = picker.optional("group") if columns.group or picker.names.count("group") == 1 else None
    notes = picker.notes(labels)
    if group is None and (patients := picker.patients({*labels, client, split}, labels)):
        group, notes = picker.names.index(patients), [*notes, patient_note(patients)]
    around = _FIELD.split(_pattern(columns))[::2]
    label_names, rows = [table.names[column] for column in labels], []
    used = [column for column in {*paths, *labels, client, split, group} if column is not None]
    each = zip(table.lines.tolist(), table.filled.tolist(), *map(table.values, used), strict=True)
    for line, size, *values in each:
        cells = dict(zip(used, values, strict=True))
        filled = [*(cells[column] for column in paths), ""]
        chosen = [cells[column] for column in labels]
        label = _hot_name(label_names, chosen) if len(labels) > 1 else next(iter(chosen), None)
        is_list = bool(label and labels[0] in table.nested and re.fullmatch(r"\[.*,.*\]", label))
        rows.append(
            LabelRow(
                line,
                "".join(fixed + cell for fixed, cell in zip(around, filled, strict=True)),
                label,
                None if client is None else cells[client],
                None if split is None else cells[split],
                size > width,
                None if group is None else cells[group],
                is_list or (len(labels) > 1 and not label),
            )
        )
    return rows, notes
