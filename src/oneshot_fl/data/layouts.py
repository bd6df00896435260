"""How each format is recognised from the names in one folder."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from posixpath import basename, join

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.damage import cut_off
from oneshot_fl.data.parts import role_of, role_within
from oneshot_fl.data.trees import Tree, named_as_image, top_folder
from oneshot_fl.errors import UserError

EXPECTED = {
    "folders": "image files in <class>/, or in train/<class>/ and test/<class>/",
    "idx": "train-images-idx3-ubyte[.gz] and the three other MNIST-style files",
    "cifar": "CIFAR's python or binary version, as an archive or extracted",
    "svhn": "train_32x32.mat and test_32x32.mat",
    "tiny_imagenet": "tiny-imagenet-200.zip, or its train/ and val/ folders",
    "manifest": "a CSV, JSON Lines or text file that lists images and their labels",
    "npz": "an .npz file with images and labels, or train_images and the like",
    "table": "a CSV or Parquet file with a row of features for each sample, as the path itself",
}


@dataclass(frozen=True)
class Layout:
    """A dataset found in a tree."""

    format: str
    root: str
    dataset: str | None = None  # which one, where the files tell
    files: tuple[str, ...] = ()  # in the order that the format's reader expects
    missing: tuple[str, ...] = ()
    archived: bool = False  # `root` is an archive that has not been opened
    parts: dict[str, str] = field(default_factory=dict)  # the folder of class folders, by role
    inferred: bool = False  # whether its parts or files were found by more than a plain name
    name: str = "NAME"  # under `datasets`, for messages
    notes: tuple[str, ...] = ()
    reading: ReadOptions = field(
        default_factory=lambda: ReadOptions.pick({})
    )  # what is left to apply


ONE_OF_EACH = "one folder for each part"
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
# CIFAR's are ordered: training files, test file, class names.
_FIXED_FILES = (
    ("cifar", "cifar10", (*_BATCHES, "batches.meta")),
    ("cifar", "cifar10", (*(f"{batch}.bin" for batch in _BATCHES), "batches.meta.txt")),
    ("cifar", "cifar100", ("train", "test", "meta")),
    ("cifar", "cifar100", ("train.bin", "test.bin", "fine_label_names.txt")),
    ("svhn", "svhn", ("train_32x32.mat", "test_32x32.mat")),
)
_OFFICIAL_ARCHIVES = {
    "cifar-10-python.tar.gz": ("cifar", "cifar10"),
    "cifar-10-binary.tar.gz": ("cifar", "cifar10"),
    "cifar-100-python.tar.gz": ("cifar", "cifar100"),
    "cifar-100-binary.tar.gz": ("cifar", "cifar100"),
    "tiny-imagenet-200.zip": ("tiny_imagenet", "tiny_imagenet"),
}
_IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
# MNIST and Fashion-MNIST share file names and shapes, so their first labels tell them apart.
_FIRST_LABELS = {
    bytes([5, 0, 4, 1, 9, 2, 1, 3, 1, 4]): "mnist",
    bytes([9, 0, 0, 3, 0, 2, 7, 2, 5, 5]): "fashion_mnist",
}
_TORCHVISION_FOLDERS = {"MNIST": "mnist", "FashionMNIST": "fashion_mnist", "KMNIST": "KMNIST"}
_IDX_NAME = re.compile(r"(?i)(.+?)[-_.](image|label)s?(?:[-_.](?:idx\d?|ubyte))+(?:\.gz)?")
_WORDNET_ID = re.compile(r"n\d{8}")


def layouts_in(tree: Tree, root: str) -> Iterator[Layout]:
    folders, files = tree.listing(root)
    for format, dataset, names in _FIXED_FILES:
        missing = tuple(name for name in names if name not in files)
        if len(missing) < len(names):
            yield Layout(format, root, dataset, tuple(join(root, name) for name in names), missing)
    plain = _idx(tree, root, files)
    renamed = list(_renamed_idx(tree, root, files)) if not plain or plain.missing else []
    yield from renamed or filter(None, [plain])
    if "train" in folders and _is_tiny_imagenet(tree, root, folders, files):
        missing = () if "val" in folders else ("val/",)
        yield Layout("tiny_imagenet", root, "tiny_imagenet", missing=missing)
        return
    layout = _split_folders(tree, root, folders)
    if not layout or layout.missing:
        layout = _loosely_named(tree, root, folders) or layout
    if layout:
        yield _unwrapped(tree, layout)


def _unwrapped(tree: Tree, layout: Layout) -> Layout:
    """Extracting seg_train.zip into seg_train/ gives seg_train/seg_train/."""
    parts = {role: _innermost(tree, folder) for role, folder in layout.parts.items()}
    return replace(layout, parts=parts, inferred=layout.inferred or parts != layout.parts)


def _innermost(tree: Tree, folder: str) -> str:
    inner, files = tree.listing(folder)
    is_wrapped = inner == [basename(folder)] and not any(map(named_as_image, files))
    return join(folder, inner[0]) if is_wrapped else folder


def _loosely_named(tree: Tree, root: str, folders: list[str]) -> Layout | None:
    """`seg_train` and `seg_test` are parts, but `bullet_train` and `test_tube` are classes."""
    named = {folder: role_within(folder) for folder in folders}
    by_role = {
        role: [folder for folder in folders if named[folder][0] == role]
        for role in ("train", "test", "val")
    }
    tested = by_role["test"] or by_role["val"]
    if not (by_role["train"] and tested):
        return None
    pair = by_role["train"][0], tested[0]
    inside = [set(tree.listing(_innermost(tree, join(root, folder)))[0]) for folder in pair]
    if named[pair[0]][1] != named[pair[1]][1] and len(inside[0] & inside[1]) < 2:
        return None
    if len(by_role["train"]) > 1 or len(tested) > 1:
        several = tuple(folder for folder in folders if named[folder][0])
        return Layout("folders", root, files=several, missing=(ONE_OF_EACH,), inferred=True)
    parts = {role: join(root, own[0]) for role, own in by_role.items() if own}
    return Layout("folders", root, parts=parts, inferred=True)


def _split_folders(tree: Tree, root: str, folders: list[str]) -> Layout | None:
    # Sorted so that `train` wins over `Training`.
    named = sorted(filter(role_of, folders), key=lambda name: name == role_of(name))
    parts = {role_of(name) or "": join(root, name) for name in named}
    if "train" not in parts:
        return None
    inside = tree.listing(parts["train"])[0]
    if {"train", "test"} <= set(map(role_of, inside)):  # as in training/train and training/test
        return None
    if len(parts) > 1 or len(folders) == 1:
        return Layout("folders", root, parts=parts)
    # Beside `bus` and `car`, `train` is a class. With folders inside, nobody can tell.
    return Layout("folders", root, missing=("test/",)) if inside else None


def class_folders(tree: Tree) -> Layout | None:
    """The tree itself as a folder of class folders. An archive may wrap it in one more."""
    root = top_folder(tree)
    if any(next(tree.walk(join(root, name)), None) for name in tree.listing(root)[0]):
        return Layout("folders", root, parts={"train": root})
    return None


def official_archive(file: str) -> Layout | None:
    """Known by its name alone, because listing a .tar.gz decompresses all of it."""
    if known := _OFFICIAL_ARCHIVES.get(file.rpartition("/")[2]):
        return Layout(known[0], file, known[1], archived=True)
    return None


def is_part_of_a_set(file: str) -> bool:
    """Whether this is one of several files that only make a dataset together."""
    return bool(_IDX_NAME.fullmatch(file)) or any(file in row[2] for row in _FIXED_FILES)


def read_idx_bytes(tree: Tree, file: str) -> bytes:
    content = tree.read_download(file)
    # By content, since browsers decompress a .gz and keep its name.
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        return gzip.decompress(content)
    except (EOFError, OSError, zlib.error) as error:
        raise cut_off(tree.path / file, error) from error


def _plain_idx_name(file: str) -> str:
    return file.removesuffix(".gz").replace(".idx", "-idx")


def _idx(tree: Tree, root: str, files: list[str]) -> Layout | None:
    # Reversed, so that an extracted file wins over its .gz.
    present = {_plain_idx_name(file): join(root, file) for file in reversed(files)}
    missing = tuple(name for name in _IDX_FILES if name not in present)
    if len(missing) == len(_IDX_FILES):
        return None
    folder = (tree.path / root).absolute()
    dataset = _TORCHVISION_FOLDERS.get(folder.parent.name) if folder.name == "raw" else None
    if missing:
        return Layout("idx", root, dataset, missing=missing)
    return _named_by_labels(tree, root, dataset, tuple(present[name] for name in _IDX_FILES))


def _renamed_idx(tree: Tree, root: str, files: list[str]) -> Iterator[Layout]:
    """Such as emnist-letters-test-images-idx3-ubyte. One folder may hold several sets."""
    sets: dict[str, dict[tuple[str | None, str], str]] = {}
    for file in reversed(files):
        if found := _IDX_NAME.fullmatch(file):
            role, rest = role_within(found[1])
            sets.setdefault(rest, {})[role, found[2].lower()] = join(root, file)
    wanted = [(role, kind) for role in ("train", "test") for kind in ("image", "label")]
    for rest, present in sorted(sets.items()):
        if present.keys() >= set(wanted):
            paths = tuple(present[key] for key in wanted)
            yield replace(_named_by_labels(tree, root, rest or None, paths), inferred=True)


def idx_part_names(layout: Layout) -> list[str]:
    """What its training and its test files start with."""
    return [_IDX_NAME.sub(r"\1", basename(file)) for file in layout.files[::2]]


def _named_by_labels(tree: Tree, root: str, dataset: str | None, paths: tuple[str, ...]) -> Layout:
    # A damaged file may be another dataset's, under the same root. If not, the reader names it.
    with suppress(UserError):
        dataset = _FIRST_LABELS.get(read_idx_bytes(tree, paths[1])[8:18], dataset)
    return Layout("idx", root, dataset, paths)


def _is_tiny_imagenet(tree: Tree, root: str, folders: list[str], files: list[str]) -> bool:
    if "val" in folders and "val_annotations.txt" in tree.listing(join(root, "val"))[1]:
        return True
    # Its own test/ is unlabelled: everything is in test/images/.
    if "test" in folders and set(tree.listing(join(root, "test"))[0]) - {"images"}:
        return False
    classes = tree.listing(join(root, "train"))[0]
    return "wnids.txt" in files or (bool(classes) and all(map(_WORDNET_ID.fullmatch, classes)))
