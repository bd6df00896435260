"""How each format is recognised from the names in one folder."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from posixpath import join

from oneshot_fl.data.damage import cut_off
from oneshot_fl.data.parts import role_of
from oneshot_fl.data.trees import Folder, Tree
from oneshot_fl.errors import UserError

EXPECTED = {
    "folders": "image files in <class>/, or in train/<class>/ and test/<class>/",
    "idx": "train-images-idx3-ubyte[.gz] and the three other MNIST-style files",
    "cifar": "CIFAR's python or binary version, as an archive or extracted",
    "svhn": "train_32x32.mat and test_32x32.mat",
    "tiny_imagenet": "tiny-imagenet-200.zip, or its train/ and val/ folders",
    "manifest": "a CSV file with the columns path and label",
    "npz": "an .npz file with images and labels, or train_images and the like",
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
_WORDNET_ID = re.compile(r"n\d{8}")


def layouts_in(tree: Tree, root: str) -> Iterator[Layout]:
    folders, files = tree.listing(root)
    for format, dataset, names in _FIXED_FILES:
        missing = tuple(name for name in names if name not in files)
        if len(missing) < len(names):
            yield Layout(format, root, dataset, tuple(join(root, name) for name in names), missing)
    if layout := _idx(tree, root, files):
        yield layout
    if "train" in folders and _is_tiny_imagenet(tree, root, folders, files):
        missing = () if "val" in folders else ("val/",)
        yield Layout("tiny_imagenet", root, "tiny_imagenet", missing=missing)
    elif layout := _split_folders(tree, root, folders):
        yield layout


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
    root, (folders, _) = "", tree.listing("")
    if not isinstance(tree, Folder) and len(folders) == 1 and tree.listing(folders[0])[0]:
        root = folders[0]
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
    return _plain_idx_name(file) in _IDX_FILES or any(file in row[2] for row in _FIXED_FILES)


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
    paths = tuple(present[name] for name in _IDX_FILES)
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
