"""Finds the label files among a dataset's folders, and notices when they contradict the folders."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from posixpath import dirname, join, normpath
from typing import TYPE_CHECKING

from oneshot_fl.config.reading import Columns, ReadOptions
from oneshot_fl.data.columns import (
    columns_setting,
    find_table,
    grouping_columns,
    image_columns,
    label_columns,
)
from oneshot_fl.data.finder import Finder
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import name_key
from oneshot_fl.data.parts import composed, role_within, split_name
from oneshot_fl.data.tables import MAX_BYTES, TABLE_SUFFIXES, TEXT_SUFFIXES, read_text
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError

if TYPE_CHECKING:
    from oneshot_fl.data.grid import Table

_MOST_TABLES = 60  # more are captions or boxes, one for each image
_MOST_ROWS_COMPARED = 2000


@dataclass(frozen=True)
class LabelFile:
    file: str
    table: Table
    finder: Finder

    def image(self, cell: str) -> str | None:
        return self.finder.first(dirname(self.file), cell)

    def is_image(self, cell: str) -> bool:
        return bool(self.image(cell))


def _candidates(tree: Tree, root: str) -> list[str]:
    def tables(folder: str) -> list[str]:
        with suppress(UserError):  # closed to this user
            files = [f for f in tree.listing(folder)[1] if f.lower().endswith(TABLE_SUFFIXES)]
            return [join(folder, file) for file in files if len(files) <= _MOST_TABLES]
        return []

    below = [file for name in tree.listing(root)[0] for file in tables(join(root, name))]
    return tables(root) + (below if len(below) <= _MOST_TABLES else [])


def discover(tree: Tree, root: str, reading: ReadOptions) -> list[LabelFile]:
    """The tables in `root` and in its folders that list images."""
    finder, found = Finder(tree, root), list[LabelFile]()
    columns = reading.columns or Columns.pick({})
    files = _candidates(tree, root)
    plain = [file for file in files if file.lower().endswith(TEXT_SUFFIXES)]
    # Beside plain label files, a compressed or Parquet one is as a rule a copy.
    for some in (plain, [file for file in files if file not in plain]):
        for file in tree.in_reading_order([] if found else some):
            is_image = cache(partial(finder.is_image, dirname(file)))
            with suppress(UserError):  # any text may lie there
                text = read_text(tree.path / file, tree.head(file, MAX_BYTES + 1), reading.encoding)
                table = find_table(text, columns, is_image)
                if table and (columns.path or image_columns(table, is_image)):
                    found.append(LabelFile(file, table, finder))
    return sorted(found, key=lambda one: one.file)


def choose_label_files(name: str, tree: Tree, root: str, reading: ReadOptions) -> tuple[str, ...]:
    """Those that `label_files` names, or the only one, or one for each part. Empty if none."""
    if reading.label_files:
        each = map(partial(_matching, name, tree, root), reading.label_files)
        return tuple(dict.fromkeys(file for files in each for file in files))
    files = [one.file for one in discover(tree, root, reading)]
    roles = [role_within(split_name(file))[0] for file in files]
    if len(files) > 1 and not ("train" in roles and all(roles) and len(set(roles)) == len(roles)):
        shown = [file.removeprefix(root).lstrip("/") for file in files]
        example = [shown[roles.index(role)] for role in ("train", "test") if role in roles]
        raise UserError(
            f"{tree.path} holds several label files: {some_of(shown, 20)}. List those to read, "
            f"as in `datasets.{name}.label_files: [{', '.join(example or shown[:1])}]`."
        )
    return tuple(files)


def _matching(name: str, tree: Tree, root: str, pattern: str) -> list[str]:
    *folders, last = normpath(pattern.replace("\\", "/")).split("/")

    def fitting(parents: list[str], part: str, among_files: bool) -> list[str]:
        return [
            join(parent, child)
            for parent in parents
            for child in tree.listing(parent)[among_files]
            if child == part or fnmatchcase(child, part)
        ]

    for top in dict.fromkeys([root, ""]):
        parents = [top]
        for part in folders:
            parents = fitting(parents, part, among_files=False)
        if files := fitting(parents, last, among_files=True):
            return files
    raise UserError(
        f"No file inside {tree.path} fits {pattern}. Correct datasets.{name}.label_files; "
        f"there are {some_of(_candidates(tree, root), 20) or 'no text files near its top'}."
    )


def unread_label_files(found: list[LabelFile]) -> list[str]:
    """A note, since they may hold the split that others report on."""
    names = composed(some_of([one.file for one in found], 4))
    return [f"These list its images, and are not read: {names}. See `label_files`."] * bool(found)


def refuse_other_labels(name: str, tree: Tree, tables: list[LabelFile], parts: list[str]) -> None:
    """Beside a table that groups the images otherwise, folders may be sites, years or batches."""
    classes = tree.listing(parts[0])[0]
    for found in tables:
        table = found.table.sample(_MOST_ROWS_COMPARED)
        named = table.values(image_columns(found.table, found.is_image)[0])
        folders = [_class_folder(found.image(cell), parts) for cell in named]
        columns = label_columns(table) or grouping_columns(table)
        agreeing = [_same_groups(folders, table.values(column)) for column in columns]
        if not any(folders) or (any if label_columns(table) else all)(agreeing):
            continue
        others = [table.names[c] for c, same in zip(columns, agreeing, strict=True) if not same]
        files = ", ".join(one.file for one in tables[:12])
        which = f" and, of these, those to read: `datasets.{name}.label_files: [{files}]`"
        which = which if len(tables) > 1 else ""
        raise UserError(
            f"{tree.path} can be read in two ways.\n"
            f"  The labels are in {found.file}, in a column such as {some_of(others)}: "
            f"set {columns_setting(name, found.table, found.is_image)}{which}.\n"
            f"  The classes are the folders {some_of(sorted(classes), 5)}: "
            f"set `datasets.{name}.format: folders`."
        )


def _class_folder(file: str | None, parts: list[str]) -> str | None:
    for prefix in (join(part, "") for part in parts):
        if file and file.startswith(prefix) and "/" in file.removeprefix(prefix):
            return file.removeprefix(prefix).partition("/")[0]
    return None


def _same_groups(folders: list[str | None], values: list[str]) -> bool:
    both = zip(folders, map(name_key, values), strict=True)
    pairs = {(name_key(folder), value) for folder, value in both if folder}
    return len(pairs) == len(dict(pairs)) == len({value for _, value in pairs})
