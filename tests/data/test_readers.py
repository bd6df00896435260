import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from oneshot_fl.errors import DamagedFileError, UserError

from . import writers
from .writers import ERROR_PAGE, assert_same, cut, noise, pack, prepared, save_image


def test_digits_are_scikit_learns_split_80_20():
    from sklearn.datasets import load_digits

    reference = load_digits()
    arrays, info = prepared("digits", None, image_size=8)
    images = np.concatenate([arrays["train_images"], arrays["test_images"]])
    labels = np.concatenate([arrays["train_labels"], arrays["test_labels"]])
    ink = np.rint(images[..., 0] / 255 * 16).reshape(-1, 64)
    assert sorted(np.column_stack([labels, ink]).tolist()) == sorted(
        np.column_stack([reference.target, reference.data]).tolist()
    )
    assert images.max() == 255
    assert (images == images[..., :1]).all()
    assert np.abs(np.bincount(arrays["test_labels"]) - np.bincount(labels) / 5).max() < 1
    assert info["available"] == {"train": 1438, "test": 359}


def test_only_digits_need_no_path():
    with pytest.raises(UserError, match=r"datasets\.mnist\.path"):
        prepared("mnist", None)


def test_folders_skip_strays_and_note_sidecars(tmp_path, capsys):
    stored = writers.write_folders(tmp_path)
    (tmp_path / "train/ant/000.png").rename(tmp_path / "train/ant/000.PNG")
    (tmp_path / "train/ant/later").mkdir()
    (tmp_path / "train/ant/002.png").rename(tmp_path / "train/ant/later/002.png")
    save_image(tmp_path / "train/.ipynb_checkpoints/a.png", noise(4, 4, 3))
    save_image(tmp_path / "test/__MACOSX/a.png", noise(4, 4, 3))
    for file in (".DS_Store", "ant/._000.png", "bee/Thumbs.db", "bee/notes.txt"):
        (tmp_path / "train" / file).write_text("junk")
    arrays, info = prepared("mine", tmp_path)
    assert_same(arrays, stored)
    assert info["classes"] == ["ant", "bee", "cow"]
    assert "train/bee/notes.txt" in capsys.readouterr().err


def test_a_class_missing_from_test_keeps_the_labels_of_the_others(tmp_path):
    writers.write_folders(tmp_path)
    shutil.rmtree(tmp_path / "test/ant")
    assert prepared("mine", tmp_path)[0]["test_labels"].tolist() == [1, 1, 2, 2]


def test_all_problems_of_a_folder_come_in_one_message(tmp_path):
    writers.write_folders(tmp_path)
    cut(tmp_path / "train/ant/001.png")
    (tmp_path / "test/cow/photo.heic").write_bytes(b"\0\0\0\x18ftypheic")
    (tmp_path / "test/bee/link.png").symlink_to(tmp_path / "gone.png")
    (tmp_path / "train/eel").mkdir()
    save_image(tmp_path / "test/Bees/a.png", noise(4, 4, 3))
    save_image(tmp_path / "train/loose.png", noise(4, 4, 3))
    with pytest.raises(UserError) as raised:
        prepared("mine", tmp_path)
    for name in ("ant/001.png", "photo.heic", "link.png", "train/eel", "Bees", "loose.png"):
        assert name in str(raised.value)


@pytest.mark.parametrize("compress", [True, False])
def test_idx(tmp_path, compress):
    stored = writers.write_idx(tmp_path, writers.FASHION_START, compress)
    arrays, info = prepared("fashion_mnist", tmp_path)
    assert_same(arrays, stored)
    assert info["classes"][9] == "Ankle boot"


def test_idx_files_that_a_browser_decompressed_or_renamed(tmp_path):
    stored = writers.write_idx(tmp_path, compress=False)
    (tmp_path / "train-images-idx3-ubyte").rename(tmp_path / "train-images-idx3-ubyte.gz")
    (tmp_path / "t10k-images-idx3-ubyte").rename(tmp_path / "t10k-images.idx3-ubyte")
    assert_same(prepared("mnist", tmp_path)[0], stored)


def test_idx_labels_need_not_start_at_zero(tmp_path):
    writers.write_idx(tmp_path, start=[], values=[7, 1, 3])
    arrays, info = prepared("letters", tmp_path)
    assert info["classes"] == ["1", "3", "7"]
    assert arrays["test_labels"].tolist() == [2, 0, 1]
    with pytest.raises(UserError, match=r"mnist has 10 classes, but .* holds 3"):
        prepared("mnist", tmp_path)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("t10k-labels-idx1", "train-labels-idx1", r"20 images, but .* 10 labels"),
        ("train-labels-idx1", "train-images-idx3", "not an IDX file"),
    ],
)
def test_mixed_up_idx_files(tmp_path, source, target, message):
    writers.write_idx(tmp_path)
    shutil.copy(tmp_path / f"{source}-ubyte.gz", tmp_path / f"{target}-ubyte.gz")
    with pytest.raises(UserError, match=message):
        prepared("mine", tmp_path)


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("version", ["python2", 2, 4, 5, "binary"])
def test_cifar(tmp_path, classes, version):
    stored = writers.write_cifar(tmp_path / "files", classes, version == "binary", version)
    arrays, info = prepared(f"cifar{classes}", tmp_path)
    assert_same(arrays, stored)
    assert info["classes"] == [f"thing_{label}" for label in range(classes)]


def test_a_cifar_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    writers.write_cifar(tmp_path / "files")
    (tmp_path / "files/test_batch").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match=r"test_batch asks for \w+\.mkdir"):
        prepared("cifar10", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_cifar_pickle_cannot_hold_object_arrays(tmp_path):
    writers.write_cifar(tmp_path / "files")
    (tmp_path / "files/test_batch").write_bytes(pickle.dumps({"data": np.array([None])}))
    with pytest.raises(UserError, match="asks for an array of type"):
        prepared("cifar10", tmp_path)


def test_svhn_puts_samples_first_and_label_10_at_0(tmp_path):
    stored = writers.write_svhn(tmp_path)
    assert_same(prepared("svhn", tmp_path)[0], stored)


def test_svhn_with_other_axes_is_refused(tmp_path):
    from scipy.io import savemat

    writers.write_svhn(tmp_path)
    savemat(tmp_path / "test_32x32.mat", {"X": noise(5, 32, 32, 3), "y": np.ones(5)})
    with pytest.raises(UserError, match="not in SVHN's format"):
        prepared("svhn", tmp_path)


def test_tiny_imagenet_from_its_zip(tmp_path, capsys):
    stored = writers.write_tiny_imagenet(tmp_path / "tiny-imagenet-200", 200)
    pack(tmp_path / "tiny-imagenet-200", tmp_path / "tiny-imagenet-200.zip")
    arrays, info = prepared("tiny_imagenet", tmp_path)
    assert_same(arrays, stored)
    assert info["format"] == "tiny_imagenet"
    assert "Skipped" not in capsys.readouterr().err


@pytest.mark.parametrize("place", ["{}", "{}/images", "images/{}"])
@pytest.mark.parametrize("moved", [True, False])
def test_tiny_imagenet_with_val_sorted_into_classes(tmp_path, place, moved):
    stored = writers.write_tiny_imagenet(tmp_path)
    annotations = tmp_path / "val/val_annotations.txt"
    for name, wnid, *_ in map(str.split, annotations.read_text().splitlines()):
        folder = tmp_path / "val" / place.format(wnid)
        folder.mkdir(parents=True)
        (shutil.move if moved else shutil.copy)(tmp_path / "val/images" / name, folder)
    if moved:
        annotations.unlink()
        (tmp_path / "wnids.txt").unlink()
    assert_same(prepared("mine", tmp_path)[0], stored)


def test_tiny_imagenet_images_must_match_the_annotations(tmp_path):
    writers.write_tiny_imagenet(tmp_path)
    (tmp_path / "val/images/val_1.JPEG").rename(tmp_path / "val/images/other.JPEG")
    with pytest.raises(UserError, match=r"(?s)no line .*other\.JPEG.*missing: val_1\.JPEG"):
        prepared("mine", tmp_path)


DOWNLOADED_FILES = {
    "train-labels-idx1-ubyte.gz": writers.write_idx,
    "t10k-images-idx3-ubyte": lambda root: writers.write_idx(root, compress=False),
    "data_batch_3": writers.write_cifar,
    "test_batch.bin": lambda root: writers.write_cifar(root, binary=True),
    "test_32x32.mat": writers.write_svhn,
}


@pytest.mark.parametrize("file", DOWNLOADED_FILES)
def test_damaged_files_are_named(tmp_path, file):
    root = tmp_path / "files"
    DOWNLOADED_FILES[file](root)
    cut(root / file, 0.55)
    with pytest.raises(DamagedFileError, match=f"{file} is cut off"):
        prepared("mine", root)
    (root / file).write_bytes(ERROR_PAGE)
    with pytest.raises(DamagedFileError, match=f"{file} is a web page"):
        prepared("mine", root)


def test_real_fashion_mnist():
    path = Path("/usr/share/datasets/fashion-mnist")
    if not path.exists():
        pytest.skip("needs Debian's package dataset-fashion-mnist")
    arrays, info = prepared("fashion_mnist", path, train_size=500, test_size=100, image_size=28)
    assert info["available"] == {"train": 60_000, "test": 10_000}
    assert info["classes"][1] == "Trouser"
    # Trousers are tall and sneakers wide, which swapped axes or shifted labels would hide.
    ink = arrays["train_images"][..., 0] > 0
    width, height = ink.any(1).sum(1), ink.any(2).sum(1)
    assert np.median((height / width)[arrays["train_labels"] == 1]) > 1.5
    assert np.median((height / width)[arrays["train_labels"] == 7]) < 0.67


def test_real_cifar10():
    if not (path := os.environ.get("ONESHOT_FL_CIFAR10")):
        pytest.skip("set ONESHOT_FL_CIFAR10 to a copy of CIFAR-10")
    arrays, info = prepared("cifar10", Path(path), train_size=500, test_size=100)
    assert info["available"] == {"train": 50_000, "test": 10_000}
    assert info["classes"][:2] == ["airplane", "automobile"]
    assert np.bincount(arrays["train_labels"]).tolist() == [50] * 10
    channel_means = arrays["train_images"].mean((0, 1, 2)) / 255
    np.testing.assert_allclose(channel_means, [0.491, 0.482, 0.447], atol=0.02)
