"""torchvision's readers, on the same files, are the independent reference."""

import numpy as np
import pytest
from torchvision import datasets

from oneshot_fl.data.catalog import OFFICIAL_FILES

from . import writers
from .writers import assert_same, prepared


def arrays_of(train, test):
    arrays = {}
    for part, dataset in (("train", train), ("test", test)):
        images, labels = zip(*(dataset[index] for index in range(len(dataset))), strict=True)
        arrays[f"{part}_images"] = np.stack([image.convert("RGB") for image in images])
        arrays[f"{part}_labels"] = np.array(labels)
    return arrays


def test_image_folders(tmp_path):
    writers.write_folders(tmp_path, classes=("b", "B2", "a10", "a9"))
    train, test = (datasets.ImageFolder(tmp_path / part) for part in ("train", "test"))
    arrays, info = prepared("mine", tmp_path)
    assert_same(arrays, arrays_of(train, test))
    assert info["classes"] == train.classes


def test_mnist(tmp_path):
    writers.write_idx(tmp_path / "MNIST/raw", compress=False)
    reference = arrays_of(datasets.MNIST(tmp_path), datasets.MNIST(tmp_path, train=False))
    assert_same(prepared("mnist", tmp_path)[0], reference)


@pytest.mark.parametrize(("classes", "reader"), [(10, datasets.CIFAR10), (100, datasets.CIFAR100)])
def test_cifar(tmp_path, monkeypatch, classes, reader):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    writers.write_cifar(tmp_path / reader.base_folder, classes)
    arrays, info = prepared(f"cifar{classes}", tmp_path)
    assert_same(arrays, arrays_of(reader(tmp_path), reader(tmp_path, train=False)))
    assert info["classes"] == reader(tmp_path).classes


def test_svhn(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *_: True)
    writers.write_svhn(tmp_path)
    reference = arrays_of(datasets.SVHN(tmp_path), datasets.SVHN(tmp_path, "test"))
    assert_same(prepared("svhn", tmp_path)[0], reference)


def test_addresses_and_checksums():
    def idx(reader):
        return {host + file: md5 for host in reader.mirrors for file, md5 in reader.resources}

    svhn = [datasets.SVHN.split_list[part] for part in ("train", "test")]
    expected = {
        "mnist": idx(datasets.MNIST),
        "fashion_mnist": idx(datasets.FashionMNIST),
        "cifar10": {datasets.CIFAR10.url: datasets.CIFAR10.tgz_md5},
        "cifar100": {datasets.CIFAR100.url: datasets.CIFAR100.tgz_md5},
        "svhn": {url: md5 for url, _, md5 in svhn},
    }
    for name, md5_by_url in expected.items():
        files = OFFICIAL_FILES[name].md5_by_file.items()
        ours = {host + file: md5 for host in OFFICIAL_FILES[name].mirrors for file, md5 in files}
        assert ours == md5_by_url
