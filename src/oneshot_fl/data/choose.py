"""Picks the dataset that a name means among those found, or says what is there instead."""

from collections import Counter
from collections.abc import Iterator, Sequence
from mimetypes import guess_type
from posixpath import basename, join

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.data.catalog import OFFICIAL_FORMATS, check_class_count
from oneshot_fl.data.layouts import (
    EXPECTED,
    ONE_OF_EACH,
    Layout,
    class_folders,
    idx_part_names,
)
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import composed, tested_part
from oneshot_fl.data.trees import (
    Folder,
    Tree,
    check_head,
    named_as_image,
)
from oneshot_fl.errors import UserError

FORMATS = tuple(EXPECTED)


def choose(name: str, tree: Tree, found: list[Layout], format: str | None) -> Layout:
    if not found and name not in BUILT_IN and (flat := class_folders(tree)):
        found = [flat]
    found = [layout for layout in found if not is_doubtful(layout)] or found
    fitting = [layout for layout in found if _fits(name, layout, format)]
    if not fitting:
        raise UserError(_nothing_fits(name, tree, found, format))

    def rank(layout: Layout) -> tuple[bool, ...]:
        is_named_one = layout.dataset == name
        is_at_path = layout.root == ""
        return not is_named_one, not is_at_path, bool(layout.missing), layout.archived

    best = min(fitting, key=rank)
    rivals = [
        one for one in fitting if one.format == best.format == "idx" and one.root == best.root
    ]
    if len(rivals) > 1 and best.dataset != name:
        train, test = idx_part_names(best)
        raise UserError(
            f"{tree.path} holds several datasets: {_describe(rivals)}.\n"
            f"Pick one, as in `datasets.{name}.splits: {{train: {train}, test: {test}}}`."
        )
    # A guess is safe only if all else that was found is a copy of the same dataset.
    if best.dataset != name and best.root != "":
        complete = [layout for layout in (fitting if format else found) if not layout.missing]
        if len({layout.dataset or layout.root for layout in [best, *complete]}) > 1:
            raise UserError(
                f"{tree.path} holds several datasets: {_describe(found)}.\n"
                f"Set datasets.{name}.path to one of them." + _as_one_dataset(name, complete)
            )
    check_layout(name, tree, best)
    return best


def _as_one_dataset(name: str, found: list[Layout]) -> str:
    if any(layout.format != "folders" for layout in found):
        return ""
    above = ["skip"] * max((layout.root.count("/") for layout in found), default=0)
    sites, classes = (
        [*above, *rest] for rest in (["client", "split", "class"], ["class", "split"])
    )
    return (
        f" If they are the clients of one dataset, set {_levels_setting(name, sites)}; "
        f"if they are its classes, {_levels_setting(name, classes)}."
    )


def is_doubtful(layout: Layout) -> bool:
    """Below the path, a `train` with no `test` beside it may as well be a folder of logs."""
    names = {basename(folder) for folder in layout.parts.values()}
    return bool(layout.root and names and not {"train", "test"} <= names)


def _fits(name: str, layout: Layout, format: str | None) -> bool:
    if format not in (None, layout.format):
        return False
    if name not in BUILT_IN or layout.format == "folders":
        return True
    return layout.format == OFFICIAL_FORMATS.get(name) and layout.dataset in (name, None)


def check_layout(name: str, tree: Tree, layout: Layout) -> None:
    where = tree.path / layout.root
    if ONE_OF_EACH in layout.missing:
        raise UserError(
            f"{where} has several folders for one part: {some_of(layout.files)}. Say which to use, "
            f"as in `datasets.{name}.splits: {{train: [FOLDER], test: [FOLDER]}}`."
        )
    if layout.missing:
        raise UserError(
            f"{where} lacks {', '.join(layout.missing)}; it holds {contents(tree, layout.root)}.\n"
            f"The format {layout.format} needs {EXPECTED[layout.format]}. "
            f"Add what is missing, or correct datasets.{name}.path."
        )
    if isinstance(tree, Folder):
        for file in layout.files:
            check_head(tree.path / file)
    if layout.format == "tiny_imagenet" and not layout.archived:
        _check_class_folders(name, tree, {"train": join(layout.root, "train")})
    elif layout.format == "folders":
        if name in BUILT_IN and "test" not in layout.parts:
            raise UserError(
                f"{where} lacks test/; it holds {contents(tree, layout.root)}.\n"
                f"Results on {name} need its own test images. Add them, or use another name."
            )
        _check_class_folders(name, tree, layout.parts)


def _check_class_folders(name: str, tree: Tree, parts: dict[str, str]) -> None:
    for folder in (parts[role] for role in ("train", tested_part(parts)[0]) if role):
        if not tree.listing(folder)[0]:
            raise UserError(
                f"{tree.path / folder} has no class folders; it holds {contents(tree, folder)}.\n"
                f"Put each image in {basename(folder)}/<class>/, or name the files that label them "
                f"with datasets.{name}.label_files."
            )
    check_class_count(name, tree.listing(parts["train"])[0], tree.path / parts["train"])


def _nothing_fits(name: str, tree: Tree, found: list[Layout], format: str | None) -> str:
    if format:
        formats = [format]
    elif name in BUILT_IN:
        formats = [known for known in FORMATS if known in ("folders", OFFICIAL_FORMATS.get(name))]
    else:
        formats = [known for known in FORMATS if known != "table"]
    folders, files = tree.listing("")
    if name not in BUILT_IN and not folders and any(map(_looks_like_image, files)):
        return (
            f"{tree.path} holds images, and no class folders. If it is one class, set "
            f"datasets.{name}.path to the folder above it. Otherwise sort them into class folders."
        )
    lines = [
        f"{tree.path} does not hold {name}" + (f" in the format {format}." if format else "."),
        f"Found: {_describe(found) if found else contents(tree, '')}.",
        "Expected" + (" one of:" if len(formats) > 1 else ":"),
        *(f"  {known}: {EXPECTED[known]}" for known in formats),
        f"Correct datasets.{name}.path" + (f" or datasets.{name}.format." if format else "."),
    ]
    return "\n".join(lines)


def _looks_like_image(file: str) -> bool:
    return (guess_type(file)[0] or "").startswith("image/")


def _describe(layouts: list[Layout]) -> str:
    return some_of(
        [
            f"{layout.dataset or 'a dataset'} in the format {layout.format}"
            + (f" ({layout.root})" if layout.root else "")
            for layout in layouts
        ]
    )


def contents(tree: Tree, folder: str) -> str:
    folders, files = tree.listing(folder)
    return some_of([f"{name}/" for name in folders] + files) or "nothing"


def _holds_images(tree: Tree, folder: str) -> bool:
    return any(map(named_as_image, tree.listing(folder)[1]))


def _inner_names(tree: Tree, folder: str) -> tuple[list[str], int]:
    """The folders inside, past lone ones such as `images`, and how many of those were passed."""
    inner = [] if _holds_images(tree, folder) else tree.listing(folder)[0]
    if len(inner) == 1 and len((below := _inner_names(tree, join(folder, inner[0])))[0]) > 1:
        return below[0], below[1] + 1
    return inner, 0


def folders_with_images(tree: Tree, folder: str) -> Iterator[str]:
    for name in tree.listing(folder)[0]:
        if any(map(named_as_image, tree.walk(join(folder, name)))):
            yield name


def _deeper_reading(tree: Tree, folder: str) -> tuple[str, list[str]] | None:
    """If the classes may lie further down than in `folder`: what they are, and the levels."""
    outer = list(folders_with_images(tree, folder))
    inside = [_inner_names(tree, join(folder, one)) for one in outer]
    counts = Counter(inner for names, _ in inside for inner in names)
    if len(counts) < 2:
        return None
    skips = ["skip"] * max(passed for _, passed in inside)
    classes = f"The classes are {some_of(sorted(counts), 5)}"
    if len(outer) == 1:
        meaning, levels = _deeper_reading(tree, join(folder, outer[0])) or (
            classes,
            [*skips, "class"],
        )
        return meaning, ["skip", *levels]
    if len({inner.casefold() for inner in counts}) < counts.total():  # they share some
        return f"{classes}, and {some_of(outer, 5)} are clients", ["client", *skips, "class"]
    return None


def refuse_two_readings(name: str, tree: Tree, folder: str) -> list[str]:
    """Stop if the folders in `folder` could as well be sites as classes. Returns notes."""
    outer = list(folders_with_images(tree, folder))
    if deeper := _deeper_reading(tree, folder):
        raise UserError(
            f"{tree.path / folder} can be read in two ways.\n"
            f"  {deeper[0]}: set {_levels_setting(name, deeper[1])}.\n"
            f"  The classes are {some_of(outer, 5)}: set {_levels_setting(name, ['class'])}."
        )
    inner = sorted({name for one in outer for name in _inner_names(tree, join(folder, one))[0]})
    return [
        f"The folders inside its classes, such as {composed(some_of(inner, 2))}, are merged. If "
        "they are the classes, set `levels` to [client, class] or [skip, class]."
    ] * (len(inner) > 1)


def _levels_setting(name: str, levels: Sequence[str]) -> str:
    return f"`datasets.{name}.levels: [{', '.join(levels)}]`"
