"""Finding a dataset at a user's path. Runs when the config is read, so it imports little."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from posixpath import join

from oneshot_fl.config.datasets import BUILT_IN
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.choose import (
    FORMATS,
    check_layout,
    choose,
    contents,
    folders_with_images,
    is_doubtful,
    refuse_two_readings,
)
from oneshot_fl.data.columns import has_usual_header
from oneshot_fl.data.label_files import (
    choose_label_files,
    discover,
    refuse_other_labels,
    unread_label_files,
)
from oneshot_fl.data.layouts import (
    Layout,
    idx_part_names,
    is_part_of_a_set,
    layouts_in,
    official_archive,
)
from oneshot_fl.data.parts import tested_part
from oneshot_fl.data.tables import TABLE_SUFFIXES, is_leaf, read_text
from oneshot_fl.data.trees import (
    ARCHIVE_SUFFIXES,
    Folder,
    Tree,
    check_archive,
    check_head,
    open_tree,
    top_folder,
)
from oneshot_fl.errors import UserError

_SEARCH_DEPTH = 2  # reaches MNIST/raw from torchvision's root
_SUFFIXES = dict.fromkeys(TABLE_SUFFIXES, "manifest") | {".npz": "npz"}
_SETTINGS = {
    "folders": {"levels", "splits", "pixel_range"},
    "manifest": {"levels", "label_files", "columns", "splits", "encoding", "pixel_range"},
    "npz": {"pixel_range"},
    "table": set(ReadOptions.model_fields) - {"levels", "label_files", "pixel_range"},
}


def is_vectors(path: Path, format: str | None, reading: ReadOptions) -> bool:
    """Whether it is a table of features, or an .npz file of vectors."""
    if reading.text:
        return False
    if _single_file_format(path, format) == "npz":
        from oneshot_fl.data.readers.npz import holds_vectors  # imports NumPy

        return holds_vectors(path)
    return format == "table" or (not format and _is_table(path, reading))


def _is_table(path: Path, reading: ReadOptions) -> bool:
    return (bool(reading.label) and path.suffix.lower() != ".npz") or is_leaf(path)


@contextmanager
def open_dataset(
    name: str,
    path: Path,
    format: str | None,
    reading: ReadOptions | None = None,
    *,
    open_official: bool = True,
) -> Iterator[tuple[Tree, Layout]]:
    """Yield the folder or archive that holds the dataset, and where in it the dataset is."""
    reading = reading or ReadOptions.pick({})
    format = format or ("table" if _is_table(path, reading) else None)
    _check_request(name, path, format)
    with _opened(name, path, format, reading, open_official) as (tree, layout):
        given = {key for key, value in layout.reading if value} - {"exact_labels"}
        usable = _SETTINGS.get(layout.format, set())
        if layout.format == "npz" and is_vectors(path, "npz", reading):
            usable = {"scale"}
        if idle := sorted(given - usable):
            raise UserError(
                f"{path} is read in the format {layout.format}, which has no use for "
                f"datasets.{name}.{idle[0]}. Remove it."
            )
        yield tree, replace(layout, name=name)


@contextmanager
def _opened(
    name: str, path: Path, format: str | None, reading: ReadOptions, open_official: bool
) -> Iterator[tuple[Tree, Layout]]:
    if path.is_file() and (single := _single_file_format(path, format)):
        check_head(path)
        if reading.label_files:
            raise UserError(
                f"With datasets.{name}.label_files, datasets.{name}.path is the folder that holds "
                f"them and the images, and not {path}."
            )
        yield Folder(path.parent), Layout(single, "", files=(path.name,), reading=reading)
        return
    if path.is_dir():
        folder = Folder(path)
        found = list(_search(folder, "", _SEARCH_DEPTH))
        folders, files = folder.listing("")
        archives = [file for file in files if _is_archive(file)]
        is_extracted = folders and (reading.levels or reading.columns or reading.label_files)
        if not found and len(archives) == 1 and not is_extracted:
            path /= archives[0]
        else:
            layout = _resolve(name, folder, found, format, reading)
            if not layout.archived:
                yield folder, layout
                return
            path /= layout.root

    if not open_official and (official := official_archive(path.name)):
        check_archive(path)
        parent = Folder(path.parent)
        yield parent, _resolve(name, parent, [official], format, reading)
        return
    with open_tree(path) as archive:
        found = list(_search(archive, "", _SEARCH_DEPTH))
        yield archive, _resolve(name, archive, found, format, reading)


def _resolve(
    name: str, tree: Tree, found: list[Layout], format: str | None, reading: ReadOptions
) -> Layout:
    """The settings decide. Without them the files do, if they have only one reading."""
    top = top_folder(tree)
    others = [layout for layout in found if layout.format != "folders"]
    asks_for_labels = format == "manifest" or reading.label_files or reading.columns
    if asks_for_labels and format in (None, "manifest"):
        if not (files := choose_label_files(name, tree, top, reading)):
            raise UserError(
                f"{tree.path} holds no label file that names its images; it holds "
                f"{contents(tree, top)}. Check datasets.{name}.columns, or name the file with "
                f"datasets.{name}.label_files."
            )
        return Layout("manifest", top, files=files, inferred=True, reading=reading)
    if reading.splits and (picked := _picked_idx(found, reading)):
        return _resolve(name, tree, picked, format, reading.model_copy(update={"splits": None}))
    if (reading.levels or reading.splits) and (format == "folders" or not (format or others)):
        notes = unread_label_files(discover(tree, top, reading))
        return replace(_by_levels(name, tree, found, reading), notes=tuple(notes))
    top_files = [] if found or format == "folders" else tree.listing("")[1]
    singles = [file for file in top_files if _is_dataset(tree, file)]
    is_labelled = len(singles) > 1 or not (singles or others or _has_class_folders(tree, found))
    if (
        is_labelled
        and not format
        and name not in BUILT_IN
        and (files := choose_label_files(name, tree, top, reading))
    ):
        return Layout("manifest", top, files=files, inferred=True, reading=reading)
    if singles:  # the folders beside a manifest may be sites or years, and not classes
        raise UserError(
            f"{tree.path} holds {singles[0]}, which looks like a dataset. Set datasets.{name}.path "
            f"to that file. To read class folders, set `datasets.{name}.format: folders`."
        )
    layout = choose(name, tree, found, format)
    if layout.format == "folders" and name not in BUILT_IN:
        tables = discover(tree, layout.root, reading)
        if not format:
            refuse_other_labels(name, tree, tables, [*layout.parts.values()])
        notes = unread_label_files(tables) + refuse_two_readings(name, tree, layout.parts["train"])
        layout = replace(layout, notes=tuple(notes))
    return replace(layout, reading=reading)


def _has_class_folders(tree: Tree, found: list[Layout]) -> bool:
    """Whether every part has folders, and if it has no parts, more than one with images."""
    if found:
        used = [
            one.parts.get(role)
            for one in found
            for role in ("train", tested_part(one.parts)[0])
            if role
        ]
        return all(tree.listing(folder)[0] for folder in used if folder)
    return len(list(islice(folders_with_images(tree, top_folder(tree)), 2))) == 2


def _picked_idx(found: list[Layout], reading: ReadOptions) -> list[Layout]:
    wanted = [(reading.splits or {}).get(role, [""])[0] for role in ("train", "test")]
    return [one for one in found if one.format == "idx" and idx_part_names(one) == wanted]


def _by_levels(name: str, tree: Tree, found: list[Layout], reading: ReadOptions) -> Layout:
    """Where folders for training and testing are found, `levels` may start below them."""
    levels = reading.levels or ["split", "class"]
    if "class" not in levels:
        raise UserError(
            f"datasets.{name}.levels has no `class`. Say which level names the classes."
        )
    top, whole = top_folder(tree), [one for one in found if one.parts]
    whole = [one for one in whole if not is_doubtful(one)] or whole
    whole = [one for one in whole if one.root in ("", top)] or whole
    layout = Layout("folders", top, parts={"train": top})
    is_split = len(whole) == 1 and _has_class_folders(tree, whole)
    if is_split and "split" not in levels[1:] and not reading.splits:
        layout, levels = whole[0], [level for level in levels if level != "split"]
    is_plain = levels == ["class"] and not reading.splits
    if is_plain:
        check_layout(name, tree, layout)
    return replace(
        layout, reading=reading.model_copy(update={"levels": None if is_plain else levels})
    )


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
    if format == "table" and (
        not path.is_file() or ".tar" in path.suffixes or path.suffix == ".tgz"
    ):
        raise UserError(
            f"A table is one file, and datasets.{name}.path is {path}. Name the file. Where "
            "there is one for each part, join them, with a column `split`."
        )
    if path.is_file() and is_part_of_a_set(path.name):
        raise UserError(
            f"datasets.{name}.path is {path}, which is only one of the dataset's files. "
            f"Set it to the folder, {path.parent}."
        )


def _single_file_format(path: Path, format: str | None) -> str | None:
    if format == "table":
        return format
    if format:
        return format if format in _SUFFIXES.values() and not _is_archive(path.name) else None
    return next((kind for end, kind in _SUFFIXES.items() if path.name.lower().endswith(end)), None)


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


def _is_dataset(tree: Tree, file: str) -> bool:
    format = _single_file_format(Path(file), None)
    with suppress(UserError):  # any text may lie there
        return format == "npz" or bool(
            format and has_usual_header(read_text(Path(file), tree.read(file)))
        )
    return False
