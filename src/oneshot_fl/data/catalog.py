"""Where the built-in datasets' official files are, and whether a copy has their classes."""

from dataclasses import dataclass
from pathlib import Path

from oneshot_fl.config.datasets import BUILT_IN, MAX_CLASSES
from oneshot_fl.data.messages import some_of
from oneshot_fl.errors import UserError


@dataclass(frozen=True)
class OfficialFiles:
    format: str
    mirrors: tuple[str, ...]
    md5_by_file: dict[str, str]


OFFICIAL_FILES = {
    "mnist": OfficialFiles(
        "idx",
        ("https://ossci-datasets.s3.amazonaws.com/mnist/", "http://yann.lecun.com/exdb/mnist/"),
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion_mnist": OfficialFiles(
        "idx",
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": OfficialFiles(
        "cifar",
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "cifar100": OfficialFiles(
        "cifar",
        ("https://www.cs.toronto.edu/~kriz/",),
        {"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    ),
    "svhn": OfficialFiles(
        "svhn",
        ("http://ufldl.stanford.edu/housenumbers/",),
        {
            "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
            "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        },
    ),
    "tiny_imagenet": OfficialFiles(
        "tiny_imagenet",
        ("https://cs231n.stanford.edu/", "http://cs231n.stanford.edu/"),
        {"tiny-imagenet-200.zip": "90528d7ca1a48142e341f4ef8d21d0de"},
    ),
    "banking77": OfficialFiles(
        "text",
        (
            "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/"
            "57ec275d8078af65b7731c2a98be812d844a6d6b/banking_data/",
        ),
        {
            "train.csv": "cec64185f4197906aabce0781ef9a19b",
            "test.csv": "8dcd9dc31b686c75ec1f24bf23c140cb",
        },
    ),
}
OFFICIAL_FORMATS = {name: files.format for name, files in OFFICIAL_FILES.items()}


def check_class_count(name: str, classes: list[str], path: Path) -> None:
    """A built-in name promises that dataset, since results are compared with published ones."""
    if len(classes) > MAX_CLASSES:
        raise UserError(
            f"{path} has {len(classes):,} classes ({some_of(classes, 3)}), and the limit is "
            f"{MAX_CLASSES:,}. Check that these are labels, and not the names of single images."
        )
    if name in BUILT_IN and len(classes) != BUILT_IN[name].classes:
        raise UserError(
            f"{name} has {BUILT_IN[name].classes} classes, but {path} holds {len(classes)} "
            f"({some_of(classes, 12)}).\n"
            f"Correct datasets.{name}.path, or list this data under a name of your own."
        )
