"""Image files that label files list, with their labels and perhaps their clients and split."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import dirname

from oneshot_fl.config.reading import Columns, ReadOptions
from oneshot_fl.data.columns import LabelRow, read_rows
from oneshot_fl.data.finder import Finder, role_by_folder
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.listing import Entry, Listing, merged_listing
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.names import no_label, unlabelled_notes
from oneshot_fl.data.parts import assign_roles, composed, role_within, split_name, tested_part
from oneshot_fl.data.readers.folders import listed_source
from oneshot_fl.data.source import Source
from oneshot_fl.data.tables import read_text
from oneshot_fl.data.trees import Tree
from oneshot_fl.errors import UserError

_MOST_NAMED = 1000
# What other alphabets become in Windows-1252, and Western words do not hold.
_GARBLED = re.compile(
    r"[\x80-\x9f]|[^\x00-\x7f]{4}|(?<!\S)[^\x00-\x7f]{2,}(?!\S)|[£¥³¹¯][^\W\d]|Ã[\xa0-\xbf]"
)


@dataclass(frozen=True)
class _Found:
    """A row, with the images that it may mean and the name that gives its role."""

    where: str
    row: LabelRow
    files: list[str]
    named: dict[str, str]
    """Its `class`, `client`, `group` and `split`, as far as it has them."""


def read(tree: Tree, layout: Layout) -> Source:
    return listed_source(tree, read_label_files(tree, layout), layout.reading.pixel_range)


def read_label_files(tree: Tree, layout: Layout) -> Listing:
    """A row that cannot be used becomes a problem, so that one message can name them all."""
    finder, reading, notes = Finder(tree, layout.root), layout.reading, list[str]()
    found = [one for file in layout.files for one in _found_in(layout, finder, file, notes)]
    found = _labelled(found, reading, notes)
    _follow_folders(found, layout, notes)
    entries, problems = _checked(found, finder, reading)
    listing = merged_listing(entries, problems, list(dict.fromkeys(notes)), reading.exact_labels)
    if layout.inferred:  # the user gave the whole folder
        listing.notes.append(f"Its labels are read from {composed(some_of(layout.files))}.")
        if others := sorted(set(finder.images) - {entry.file for entry in entries}):
            listing.notes.append(
                f"Images that are not listed are not read: {composed(some_of(others, 3))}."
            )
    return listing


def _follow_folders(found: list[_Found], layout: Layout, notes: list[str]) -> None:
    """Gives rows that name no split that of their image's folder, where that is safe."""
    parts = [role_by_folder(one.files[0]) for one in found if one.files]
    if {"train"} < set(parts) - {None} and not any("split" in one.named for one in found):
        if layout.inferred and all(parts) and not layout.reading.splits:
            for one, part in zip((one for one in found if one.files), parts, strict=True):
                one.named["split"] = part or ""
        else:
            notes.append(
                "Its images lie in folders for training and testing, which the label file does "
                "not follow. To keep that split, name their level with `levels`, as in [split]."
            )


def _checked(
    found: list[_Found], finder: Finder, reading: ReadOptions
) -> tuple[list[Entry], list[str]]:
    """The rows that can be used, and what is wrong with the others."""
    by = "split" if any("split" in one.named for one in found) or not reading.splits else "client"
    roles = assign_roles((one.named[by] for one in found if by in one.named), reading.splits)
    tested = tested_part(set(roles.values()))[0]
    faults, places, sides = defaultdict[str, list[str]](list), set(), dict[object, str | None]()
    entries = []
    for one in found:
        file = one.files[0] if len(one.files) == 1 else ""
        role = roles.get(one.named[by]) if by in one.named else "train"
        client = one.named.get("client") if role == "train" else None
        place = file and finder.place(file)
        is_used = bool(file and tested and role in ("train", tested))
        crosses = is_used and sides.setdefault(finder.inode(file), role) != role
        checks = {
            "More cells than the header has; put quotes around the text": one.row.overflows,
            "Missing files; correct the path, or remove the row": not one.files,
            "Names that fit several images; give `path` under `columns` as a pattern, such as "
            '"images/{COLUMN}.jpg"': len(one.files) > 1,
            "No class, or more than one; give it one, or remove the row": bool(one.files)
            and (one.row.is_unclear or not one.named.get("class")),
            "Splits other than train, val and test; say which is which with "
            "`splits`, as in {train: [0, 1], test: 2}": role is None,
            "Training images with no client; fill it in": client == "",
            "Files that are listed both for training and for testing; keep one row": crosses,
            "Files that are listed twice; keep one row": place in places and not crosses,
        }
        failed = list(filter(checks.get, checks))
        for fault in failed:
            faults[fault].append(f"{one.where}: {one.row.path:.200}")
        if not failed:
            places.add(place)
            group = one.named.get("group", one.named.get("client"))
            entries.append(Entry(one.named["class"], file, client, role or "", group))
    problems = [
        f"{fault}:\n    " + some_of(lines, _MOST_NAMED, "\n    ") for fault, lines in faults.items()
    ]
    return entries, problems


def _labelled(found: list[_Found], reading: ReadOptions, notes: list[str]) -> list[_Found]:
    if "class" in (reading.levels or ()):
        return found
    none = no_label((one.row.label or "" for one in found), bool(reading.exact_labels))
    kept = [one for one in found if one.row.label not in none or one.row.is_unclear]
    spellings = none.intersection(one.row.label for one in found)
    notes += unlabelled_notes(len(found) - len(kept), "rows", spellings)
    return kept if kept else found


def _found_in(layout: Layout, finder: Finder, file: str, notes: list[str]) -> list[_Found]:
    name, reading, is_one_of_several = layout.name, layout.reading, len(layout.files) > 1
    tree, folder = finder.tree, dirname(file)
    text = read_text(tree.path / file, tree.read(file), reading.encoding)
    levels = reading.levels or []
    rows, remarks = read_rows(
        name,
        text,
        reading.columns or Columns.pick({}),
        partial(finder.is_image, folder),
        needs_label="class" not in levels,
    )
    notes += remarks
    if text.is_guess:
        notes += _check_encoding(name, text.path, rows)
    part = split_name(file)
    has_role = is_one_of_several and bool(reading.splits or role_within(part)[0])
    # One rule for the whole file, so that a lost image is never replaced by its namesake.
    exact = [finder.exactly(folder, row.path) for row in rows]
    is_exact, found = any(exact), []
    for row, image in zip(rows, exact, strict=True):
        if is_exact:
            files = [image] if image else []
        else:
            files = finder.anywhere(row.path, role_within(row.split or part)[0] or "train")
        folders = dirname(files[0]).removeprefix(finder.root).strip("/").split("/") if files else []
        named = {"split": part} if has_role else {}
        if row.label is None and "class" not in levels:
            named |= {"class": folders[-1]} if folders else {}
        cells = {"class": row.label, "client": row.client, "split": row.split, "group": row.group}
        named |= {key: value for key, value in cells.items() if value is not None}
        named |= zip(levels, folders + [""] * len(levels), strict=False)
        where = f"{file}, line {row.line}" if is_one_of_several else f"line {row.line}"
        found.append(_Found(where, row, files, {k: composed(v) for k, v in named.items()}))
    return found


def _check_encoding(name: str, path: Path, rows: list[LabelRow]) -> list[str]:
    names = {cell for row in rows for cell in (row.label, row.client) if cell}
    accented = sorted(cell for cell in names if not cell.isascii())
    if garbled := list(filter(_GARBLED.search, accented)):
        raise UserError(
            f"{path} is not in UTF-8, and in Windows-1252 it has names such as {garbled[0]!r:.60}. "
            "Save it as CSV in UTF-8, or name its encoding, as in "
            f"`datasets.{name}.encoding: cp1251`."
        )
    return [
        f"Its label file is read as Windows-1252. If {cell!r:.60} is misspelt, set `encoding`."
        for cell in accented[:1]
    ]
