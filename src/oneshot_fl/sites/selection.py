"""Which of a site's samples go into its file, and under which class names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.finder import role_by_folder
from oneshot_fl.data.label_files import discover
from oneshot_fl.data.listing import list_by_levels
from oneshot_fl.data.messages import note, some_of
from oneshot_fl.data.names import matched_names, spelt_out
from oneshot_fl.data.parts import composed, role_within, split_name
from oneshot_fl.data.source import Source
from oneshot_fl.data.trees import Tree, top_folder, without_sidecars
from oneshot_fl.errors import UserError

FEW_SAMPLES = 5
Labels = list[str]
"""The class of each sample. It is empty for one that is left out."""
_HELD_OUT, _NO_LABEL = ("test", "val"), "-1"


def as_agreed(labels: Iterable[str], agreed: list[str] | None, exact: bool) -> Labels:
    """Each label by itself, as the agreed list spells it."""
    counts = Counter(labels := list(labels))
    spelt = matched_names(counts, agreed or (), exact)
    if agreed and (unlisted := sorted(set(spelt.values()) - {*agreed, _NO_LABEL, ""})):
        raise UserError(
            f"These classes are not in `--classes`: {some_of([*map(spelt_out, unlisted)], 100)}. "
            f"It has {some_of([*map(spelt_out, agreed)])}. Spell them alike, or move them away."
        )
    if agreed and _NO_LABEL not in agreed and (count := counts[_NO_LABEL]):
        note(f"Left out, as -1 stands for no label and is not in `--classes`: {count:,} samples.")
        spelt[_NO_LABEL] = ""
    return [spelt[label] for label in labels]


def without_small(labels: Iterable[str], fewest: int, noun: str) -> Labels:
    counts = Counter(filter(None, labels := list(labels)))
    small = {name: count for name, count in counts.items() if count < fewest}
    listed = some_of([f"{spelt_out(name)} ({count})" for name, count in small.items()], 100)
    if len(small) == len(counts):
        raise UserError(
            f"No class has {fewest} {noun}s: {listed}. Add some, or lower `--min-class-size`."
        )
    if small:
        note(
            f"Left out, as they have under {fewest} {noun}s: {listed}. `--min-class-size 1` keeps "
            f"them, and gives their {noun}s' features away."
        )
    return ["" if name in small else name for name in labels]


def unsafe(data: Path, what: str, fix: str) -> UserError:
    return UserError(
        f"One sample in {data} could change {what}, which would break the guarantee of "
        f"`--epsilon`. {fix}"
    )


def per_sample(
    labels: Labels,
    source: Source,
    format: str,
    data: Path,
    settings: Mapping[str, Any],
    agreed: list[str],
) -> Labels:
    """The labels of a private file: whether and how an image is used depends on it alone.

    The readers work out a layout from all the files, so one image can change how all are read.
    A reading is accepted only where it equals a rule that looks at one image at a time.
    """
    reading, tree = ReadOptions.pick(settings), source.tree
    assert tree

    if source.is_range_guessed:
        raise unsafe(
            data, "how all are scaled", "Give `--pixel-range 0,1` or `--pixel-range 0,255`."
        )
    if data.is_dir() and tree.path != data:
        raise unsafe(data, "which files are read", f"Give {tree.path} as the path.")
    if format not in ("folders", "manifest", "npz", settings.get("format")):
        raise unsafe(data, "which files are read", f"Give `--format {format}`.")
    if format == "idx" and len({name.isdigit() for name in agreed}) > 1:
        fix = "List only numbers or only words in `--classes`."
        raise unsafe(data, "whether its classes get Fashion-MNIST's names", fix)

    if format == "folders":
        is_given = settings.get("format") or reading.levels or reading.splits
        if not is_given and (found := discover(tree, top_folder(tree), reading)):
            fix = f"Give `--format folders` or `--label-files {found[0].file}`."
            raise unsafe(data, "whether its label file is read", fix)
        expected = _by_own_path(tree, reading, agreed)
        read = dict(zip(source.train.stored, labels, strict=True))
        if odd := expected.items() ^ {pair for pair in read.items() if pair[1]}:
            raise unsafe(
                data,
                f"whether and how others are used, such as {composed(min(odd)[0])}",
                "Give the folder that holds the class folders, or name every level of folders "
                "from the top, as in `--levels split,client,class`.",
            )
    elif format == "manifest" and tree.path == data and not reading.splits:
        found = [] if reading.label_files else discover(tree, top_folder(tree), reading)
        if len(found) == 1 and role_within(split_name(found[0].file))[0] in _HELD_OUT:
            fix = f"To contribute those, give `--label-files {found[0].file}`."
            raise unsafe(data, f"whether the images of {found[0].file} are used", fix)
        if held := {file for file in source.train.stored if role_by_folder(file) in _HELD_OUT}:
            note(
                f"Left out, as they lie in folders for testing: {len(held):,} images, such as "
                f"{composed(min(held))}. To use them, give the label file as the path."
            )
        pairs = zip(source.train.stored, labels, strict=True)
        return ["" if file in held else name for file, name in pairs]
    return labels


def _by_own_path(tree: Tree, reading: ReadOptions, agreed: list[str]) -> dict[str, str]:
    """The class of each training image, from its own path and the flags alone."""
    if reading.levels or reading.splits:
        levels = {"levels": reading.levels or ["split", "class"]}
        entries = list_by_levels(tree, {"train": ""}, reading.model_copy(update=levels)).entries
        above = {entry.file: [entry.label] for entry in entries if entry.role == "train"}
    else:
        files = without_sidecars(list(tree.walk("")))
        above = {file: [*map(composed, file.split("/")[:-1])] for file in files}
    names = (name for folders in above.values() for name in folders)
    spelt, known, found = matched_names(names, agreed, bool(reading.exact_labels)), set(agreed), {}
    for file, folders in above.items():
        for folder in folders:
            if spelt[folder] in known:
                found[file] = spelt[folder]
            if file in found or role_within(folder)[0] in _HELD_OUT:
                break
    return found
