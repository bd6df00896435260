"""Finding a dataset at a user's path. Runs when the config is read, so it imports little."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mimetypes import guess_type
from pathlib import Path
from posixpath import basename, join

from oneshot_fl.data.catalog import BUILT_IN, check_class_count
from oneshot_fl.data.layouts import (
    EXPECTED,
    Layout,
    class_folders,
    is_part_of_a_set,
    layouts_in,
    official_archive,
)
from oneshot_fl.data.manifest import is_manifest
from oneshot_fl.data.messages import some_of
from oneshot_fl.data.parts import tested_part
from oneshot_fl.data.trees import (
    ARCHIVE_SUFFIXES,
    Folder,
    Tree,
    check_archive,
    check_head,
    open_tree,
)
from oneshot_fl.errors import UserError

FORMATS = tuple(EXPECTED)
_SEARCH_DEPTH = 2  # reaches MNIST/raw from torchvision's root
_SUFFIXES = {".csv": "manifest", ".tsv": "manifest", ".txt": "manifest", ".npz": "npz"}
OFFICIAL_FORMATS = {
    "mnist": "idx",
    "fashion_mnist": "idx",
    "cifar10": "cifar",
    "cifar100": "cifar",
    "svhn": "svhn",
    "tiny_imagenet": "tiny_imagenet",
}


def detect_format(name: str, path: Path, format: str | None) -> str:
    """The format of the dataset at `path`, or a UserError that says what is there instead."""
    with open_dataset(name, path, format, open_official=False) as (_, layout):
        return layout.format


@contextmanager
def open_dataset(
    name: str, path: Path, format: str | None, *, open_official: bool = True
) -> Iterator[tuple[Tree, Layout]]:
    """Yield the folder or archive that holds the dataset, and where in it the dataset is."""
    _check_request(name, path, format)
    if path.is_file() and (single := _single_file_format(path, format)):
        check_head(path)
        yield Folder(path.parent), Layout(single, "", files=(path.name,))
        return
    if path.is_dir():
        folder = Folder(path)
        found = list(_search(folder, "", _SEARCH_DEPTH))
        archives = [file for file in folder.listing("")[1] if _is_archive(file)]
        if not found and len(archives) == 1:
            path /= archives[0]
        else:
            layout = _choose(name, folder, found, format)
            if not layout.archived:
                yield folder, layout
                return
            path /= layout.root

    if not open_official and (official := official_archive(path.name)):
        check_archive(path)
        parent = Folder(path.parent)
        yield parent, _choose(name, parent, [official], format)
        return
    with open_tree(path) as archive:
        yield archive, _choose(name, archive, list(_search(archive, "", _SEARCH_DEPTH)), format)


def _check_request(name: str, path: Path, format: str | None) -> None:
    if format is not None and format not in FORMATS:
        raise UserError(f"datasets.{name}.format is {format!r}. Use one of {', '.join(FORMATS)}.")
    try:
        path.stat()
    except FileNotFoundError:
        raise UserError(
            f"datasets.{name}.path is {path}, but {path.absolute()} does not exist. "
            "Correct the path" + (", or remove it." if name in BUILT_IN else ".")
        ) from None
    except OSError as error:
        raise UserError(f"datasets.{name}.path is {path}: {error.strerror}.") from error
    if path.is_file() and is_part_of_a_set(path.name):
        raise UserError(
            f"datasets.{name}.path is {path}, which is only one of the dataset's files. "
            f"Set it to the folder, {path.parent}."
        )


def _single_file_format(path: Path, format: str | None) -> str | None:
    if format:
        return format if format in _SUFFIXES.values() else None
    return _SUFFIXES.get(path.suffix.lower())


def _is_archive(file: str) -> bool:
    return file.lower().endswith(ARCHIVE_SUFFIXES)


def _search(tree: Tree, root: str, depth: int) -> Iterator[Layout]:
    yield from layouts_in(tree, root)
    folders, files = tree.listing(root)
    if isinstance(tree, Folder):
        yield from filter(None, (official_archive(join(root, file)) for file in files))
    for folder in folders if depth else ():
        if folder not in ("train", "test", "val"):
            with suppress(UserError):  # closed to this user, as lost+found is
                yield from _search(tree, join(root, folder), depth - 1)


def _choose(name: str, tree: Tree, found: list[Layout], format: str | None) -> Layout:
    if not found and format != "folders":
        _refuse_single_files(name, tree)
    if not found and name not in BUILT_IN and (flat := class_folders(tree)):
        found = [flat]
    found = [layout for layout in found if not _is_doubtful(layout)] or found
    fitting = [layout for layout in found if _fits(name, layout, format)]
    if not fitting:
        raise UserError(_nothing_fits(name, tree, found, format))

    def rank(layout: Layout) -> tuple[bool, ...]:
        is_named_one = layout.dataset == name
        is_at_path = layout.root == ""
        return not is_named_one, not is_at_path, bool(layout.missing), layout.archived

    best = min(fitting, key=rank)
    # A guess is safe only if all else that was found is a copy of the same dataset.
    if best.dataset != name and best.root != "":
        complete = [layout for layout in (fitting if format else found) if not layout.missing]
        if len({layout.dataset or layout.root for layout in [best, *complete]}) > 1:
            raise UserError(
                f"{tree.path} holds several datasets: {_describe(found)}.\n"
                f"Set datasets.{name}.path to one of them."
            )
    _check(name, tree, best)
    return best


def _is_doubtful(layout: Layout) -> bool:
    """Below the path, a `train` with no `test` beside it may as well be a folder of logs."""
    names = {basename(folder) for folder in layout.parts.values()}
    return bool(layout.root and names and not {"train", "test"} <= names)


def _refuse_single_files(name: str, tree: Tree) -> None:
    """The folders beside a manifest may be sites or years. They must not pass for classes."""
    for file in tree.listing("")[1]:
        format = _single_file_format(Path(file), None)
        if format == "npz" or (format and is_manifest(tree.read(file))):
            raise UserError(
                f"{tree.path} holds {file}, which looks like a dataset. Set datasets.{name}.path "
                "to that file. To read class folders in its place, move it away."
            )


def _fits(name: str, layout: Layout, format: str | None) -> bool:
    if format not in (None, layout.format):
        return False
    if name not in BUILT_IN or layout.format == "folders":
        return True
    return layout.format == OFFICIAL_FORMATS.get(name) and layout.dataset in (name, None)


def _check(name: str, tree: Tree, layout: Layout) -> None:
    where = tree.path / layout.root
    if layout.missing:
        raise UserError(
            f"{where} lacks {', '.join(layout.missing)}; it holds {_contents(tree, layout.root)}.\n"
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
                f"{where} lacks test/; it holds {_contents(tree, layout.root)}.\n"
                f"Results on {name} need its own test images. Add them, or use another name."
            )
        _check_class_folders(name, tree, layout.parts)


def _check_class_folders(name: str, tree: Tree, parts: dict[str, str]) -> None:
    for folder in (parts[role] for role in ("train", tested_part(parts)[0]) if role):
        if not tree.listing(folder)[0]:
            raise UserError(
                f"{tree.path / folder} has no class folders; it holds {_contents(tree, folder)}.\n"
                f"Put each image in {basename(folder)}/<class>/."
            )
    check_class_count(name, tree.listing(parts["train"])[0], tree.path / parts["train"])


def _nothing_fits(name: str, tree: Tree, found: list[Layout], format: str | None) -> str:
    if format:
        formats = [format]
    elif name in BUILT_IN:
        formats = [known for known in FORMATS if known in ("folders", OFFICIAL_FORMATS.get(name))]
    else:
        formats = list(FORMATS)
    folders, files = tree.listing("")
    if name not in BUILT_IN and not folders and any(map(_looks_like_image, files)):
        return (
            f"{tree.path} holds images, and no class folders. If it is one class, set "
            f"datasets.{name}.path to the folder above it. Otherwise sort them into class folders."
        )
    lines = [
        f"{tree.path} does not hold {name}" + (f" in the format {format}." if format else "."),
        f"Found: {_describe(found) if found else _contents(tree, '')}.",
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


def _contents(tree: Tree, folder: str) -> str:
    folders, files = tree.listing(folder)
    return some_of([f"{name}/" for name in folders] + files) or "nothing"
