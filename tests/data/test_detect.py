import os
import shutil
import subprocess
import sys
import tarfile

import pytest

from oneshot_fl.errors import DamagedFileError, UserError

from . import writers
from .writers import ERROR_PAGE, assert_same, cut, detect_format, pack, prepared


@pytest.mark.parametrize("archive", ["cifar-10-python.tar.gz", "renamed.tar", "renamed.zip"])
def test_an_archive_or_its_folder_is_read_in_place(tmp_path, archive):
    stored = writers.write_cifar(tmp_path / "cifar-10-batches-py")
    packed = pack(tmp_path / "cifar-10-batches-py", tmp_path / archive)
    for path in (packed, tmp_path):
        assert detect_format("cifar10", path, None) == "cifar"
        assert_same(prepared("cifar10", path)[0], stored)
    assert list(tmp_path.iterdir()) == [packed]


def test_image_folders_in_a_tar_made_from_inside(tmp_path):
    stored = writers.write_folders(tmp_path / "pets")
    with tarfile.open(tmp_path / "pets.tgz", "w:gz") as archive:
        archive.add(tmp_path / "pets", ".")
    assert_same(prepared("pets", tmp_path / "pets.tgz")[0], stored)


@pytest.fixture(scope="module")
def shared_root(tmp_path_factory):
    """One folder that torchvision filled with everything."""
    root = tmp_path_factory.mktemp("root")
    stored = {
        "mnist": writers.write_idx(root / "MNIST/raw"),
        "fashion_mnist": writers.write_idx(root / "FashionMNIST/raw", writers.FASHION_START),
        "cifar10": writers.write_cifar(root / "cifar-10-batches-py"),
        "cifar100": writers.write_cifar(root / "cifar-100-python", 100),
        "svhn": writers.write_svhn(root),
    }
    pack(root / "cifar-10-batches-py", root / "cifar-10-python.tar.gz", keep=True)
    pack(root / "cifar-100-python", root / "cifar-100-python.tar.gz")
    return root, stored


@pytest.mark.parametrize("name", ["mnist", "fashion_mnist", "cifar10", "cifar100", "svhn"])
def test_the_name_picks_from_a_shared_root(shared_root, name):
    root, stored = shared_root
    assert_same(prepared(name, root)[0], stored[name])


@pytest.mark.parametrize(
    ("name", "path", "format", "message"),
    [
        ("cifar10", "cifar-100-python.tar.gz", None, "Found: cifar100"),
        ("cifar100", "cifar-10-batches-py", None, "Found: cifar10 "),
        ("mnist", "FashionMNIST", None, "Found: fashion_mnist"),
        ("cifar10", "MNIST", None, "Found: mnist"),
        ("mnist", "MNIST", "folders", "not hold mnist in the format folders"),
        ("mine", "", "idx", "several datasets"),
        ("mine", "", "jpeg", "datasets.mine.format is 'jpeg'. Use one of folders, idx"),
        ("mine", "absent", None, "datasets.mine.path is .* does not exist"),
        ("svhn", "train_32x32.mat", None, "only one of the dataset's files"),
    ],
)
def test_wrong_paths_are_explained(shared_root, name, path, format, message):
    with pytest.raises(UserError, match=message):
        detect_format(name, shared_root[0] / path, format)


def test_an_archive_with_a_misleading_name_is_refused_when_opened(shared_root, tmp_path):
    shutil.copy(shared_root[0] / "cifar-100-python.tar.gz", tmp_path / "cifar-10-python.tar.gz")
    with pytest.raises(UserError, match="Found: cifar100"):
        prepared("cifar10", tmp_path)


def test_a_built_in_name_needs_its_class_count(tmp_path):
    writers.write_folders(tmp_path)
    with pytest.raises(UserError, match=r"cifar10 has 10 classes, but .* 3 \(ant, bee, cow\)"):
        detect_format("cifar10", tmp_path, None)


def test_a_neighbour_with_ten_classes_is_not_taken_for_cifar10(tmp_path):
    writers.write_folders(tmp_path / "pets", "abcdefghij", 1, 1)
    writers.write_idx(tmp_path / "MNIST/raw")
    with pytest.raises(UserError, match="several datasets"):
        detect_format("cifar10", tmp_path, None)


def test_an_unknown_layout_names_what_is_there_and_what_is_expected(tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "labels.csv").touch()
    with pytest.raises(UserError, match=r"(?s)Found: cats/, labels.csv.*train/<class>/"):
        detect_format("mine", tmp_path, None)


def test_missing_parts_are_named(tmp_path):
    writers.write_folders(tmp_path / "pets")
    (tmp_path / "pets/test").rename(tmp_path / "pets/val")
    with pytest.raises(UserError, match="lacks test/; it holds train/, val/"):
        detect_format("cifar10", tmp_path / "pets", None)
    writers.save_image(tmp_path / "pets/test/1.png", writers.noise(4, 4))
    with pytest.raises(UserError, match=r"test has no class folders; it holds 1\.png"):
        detect_format("mine", tmp_path / "pets", None)
    writers.write_cifar(tmp_path / "cifar")
    (tmp_path / "cifar/data_batch_4").unlink()
    with pytest.raises(UserError, match="lacks data_batch_4;"):
        detect_format("cifar10", tmp_path / "cifar", None)


def test_tiny_imagenet_is_never_taken_for_plain_folders(tmp_path):
    writers.write_tiny_imagenet(tmp_path)
    assert detect_format("mine", tmp_path, None) == "tiny_imagenet"
    with pytest.raises(UserError, match="Found: tiny_imagenet"):
        detect_format("mine", tmp_path, "folders")
    shutil.rmtree(tmp_path / "val")
    with pytest.raises(UserError, match="lacks val/"):
        detect_format("mine", tmp_path, None)


def test_wordnet_classes_with_a_labelled_test_folder_are_plain_folders(tmp_path):
    writers.write_folders(tmp_path, ("n01443537", "n01629819"))
    assert detect_format("mine", tmp_path, None) == "folders"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ERROR_PAGE, "is a web page"),
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "is a Git LFS pointer"),
        (b"Too many requests", "neither a folder nor a zip or tar archive"),
    ],
)
def test_what_was_saved_in_place_of_an_archive_is_named(tmp_path, content, message):
    (tmp_path / "cifar-10-python.tar.gz").write_bytes(content)
    with pytest.raises(UserError, match=message):
        detect_format("cifar10", tmp_path, None)


@pytest.mark.parametrize("archive", ["a.tar.gz", "a.tar", "a.zip"])
@pytest.mark.parametrize("share", [0.01, 0.6])
def test_a_cut_off_archive_is_named(tmp_path, archive, share):
    writers.write_folders(tmp_path / "pets")
    cut(pack(tmp_path / "pets", tmp_path / archive), share)
    with pytest.raises(DamagedFileError, match=f"{archive} is cut off"):
        prepared("pets", tmp_path)


def test_a_tar_cut_between_two_files_is_not_read_as_a_smaller_dataset(tmp_path):
    writers.write_folders(tmp_path / "pets")
    path = pack(tmp_path / "pets", tmp_path / "a.tar")
    with tarfile.open(path) as archive:
        os.truncate(path, archive.getmembers()[-1].offset)
    with pytest.raises(DamagedFileError, match="no end marker"):
        prepared("pets", path)


def test_a_flipped_bit_in_a_compressed_tar_is_found(tmp_path):
    writers.write_cifar(tmp_path / "files", binary=True)
    path = pack(tmp_path / "files", tmp_path / "cifar-10-binary.tar.gz")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(DamagedFileError, match="cut off or damaged"):
        prepared("cifar10", path)


def test_imports_stay_light():
    script = """
import sys
import oneshot_fl.data.detect
assert not {"numpy", "PIL", "scipy", "torch"} & set(sys.modules)
import oneshot_fl.data.prepare, oneshot_fl.data.download
assert not {"scipy", "sklearn", "torch"} & set(sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
