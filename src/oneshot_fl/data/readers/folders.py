"""Image files in `<class>/`, or in `train/<class>/` and `test/<class>/`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from posixpath import join

from oneshot_fl.config.reading import PixelRange
from oneshot_fl.data.decode import file_split
from oneshot_fl.data.layouts import Layout
from oneshot_fl.data.listing import Listing, list_by_levels
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import matched_names, merge_notes, merged_names
from oneshot_fl.data.parts import composed, tested_part
from oneshot_fl.data.source import Source, Split
from oneshot_fl.data.trees import Tree, is_sidecar, without_sidecars


def read(tree: Tree, layout: Layout) -> Source:
    problems: list[str] = []
    pixel_range = layout.reading.pixel_range
    if layout.reading.levels:
        source = listed_source(
            tree, list_by_levels(tree, layout.parts, layout.reading), pixel_range
        )
        notes = source.notes
    else:
        tested, notes = tested_part(layout.parts)
        train = images_by_class(tree, layout.parts["train"], problems)
        test = images_by_class(tree, layout.parts[tested], problems) if tested else None
        merged = merged_classes(tree, layout)
        train, test = _joined(train, merged), test and _joined(test, merged)
        source = labelled_source(tree, train, test, problems, pixel_range)
        notes += merge_notes("classes", merged)
    if unread := list(_unread(tree, "", set(layout.parts.values()))):
        notes.append(f"These are not read: {composed(some_of(unread))}.")
    return replace(source, notes=[*notes, *layout.notes])


def merged_classes(tree: Tree, layout: Layout) -> dict[str, str]:
    """The class that each class folder stands for, from their names alone."""
    used = [layout.parts[role] for role in ("train", tested_part(layout.parts)[0]) if role]
    train, *test = ([*map(composed, tree.listing(folder)[0])] for folder in used)
    exact = bool(layout.reading.exact_labels)
    merged = merged_names(train, exact)
    return matched_names(chain(*test), merged.values(), exact) | merged


def _joined(images: dict[str, list[str]], merged: dict[str, str]) -> dict[str, list[str]]:
    joined = defaultdict[str, list[str]](list)
    for name, files in images.items():
        joined[merged[name]] += files
    return dict(sorted(joined.items()))


def listed_source(tree: Tree, listing: Listing, pixel_range: PixelRange) -> Source:
    files: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for entry in listing.entries:
        files[entry.role].setdefault(entry.label, []).append(entry.file)
    tested, notes = tested_part(files)
    test = files[tested] if tested else None
    source = labelled_source(tree, files["train"], test, listing.problems, pixel_range)
    clients = [entry.client for entry in listing.entries if entry.client]
    groups = {entry.file: entry.group or "" for entry in listing.entries}

    def grouped(split: Split) -> Split:
        return replace(split, groups=[groups[file] for file in split.stored])

    source = replace(source, train=grouped(source.train), test=source.test and grouped(source.test))
    return replace(source, notes=notes + listing.notes, clients=clients or None)


def _unread(tree: Tree, folder: str, parts: set[str]) -> Iterator[str]:
    """What lies under `folder` and in none of the dataset's parts."""
    if folder in parts:
        return
    folders, files = tree.listing(folder)
    for inner in (join(folder, name) for name in folders):
        if any(f"{part}/".startswith(f"{inner}/") for part in parts):
            yield from _unread(tree, inner, parts)
        else:
            yield f"{inner}/"
    yield from (join(folder, file) for file in without_sidecars(files))


def images_by_class(
    tree: Tree, folder: str, problems: list[str], known: str | tuple[str, ...] = ()
) -> dict[str, list[str]]:
    """The image files under each class folder. Adds what is wrong with them to `problems`.

    Text files are skipped with a note, unless their names end in `known`.
    """
    classes, loose = tree.listing(folder)
    loose = [join(folder, file) for file in loose]
    found: dict[str, list[str]] = {}
    for name in sorted(classes, key=composed):
        found.setdefault(composed(name), []).extend(tree.walk(join(folder, name)))
    images = {name: without_sidecars(files) for name, files in found.items()}

    everything = loose + [file for files in found.values() for file in files]
    if sidecars := [file for file in everything if is_sidecar(file) and not file.endswith(known)]:
        note(f"Skipped, as they are not images: {some_of(sidecars)}")
    if unlabelled := without_sidecars(loose):
        problems.append(f"Files outside any class folder: {some_of(unlabelled)}. Move them.")
    if empty := [join(folder, name) for name, files in images.items() if not files]:
        problems.append(f"Classes with no image: {some_of(empty)}. Fill or remove these folders.")
    return images


def labelled_source(
    tree: Tree,
    train: dict[str, list[str]],
    test: dict[str, list[str]] | None,
    problems: list[str],
    pixel_range: PixelRange = None,
) -> Source:
    unseen = sorted(set(test or ()) - set(train))
    # Unseen classes get labels too, so that their unreadable files are reported in the same go.
    labels = {name: label for label, name in enumerate([*train, *unseen])}

    def split(images: dict[str, list[str]]) -> Split:
        return file_split(
            tree,
            [file for files in images.values() for file in files],
            [labels[name] for name, files in images.items() for _ in files],
            pixel_range,
        )

    tested = None if test is None else split(test)
    return Source(list(train), split(train), tested, problems, unseen=unseen)
