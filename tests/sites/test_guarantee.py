"""In any layout, one more sample changes a private file's sums by that sample, or is refused."""

import shutil
from itertools import count

import numpy as np
import pandas as pd
import pytest
from data.writers import FASHION_START, noise, write_cifar, write_idx, write_svhn
from PIL import Image
from scipy.io import loadmat, savemat

from oneshot_fl import api
from oneshot_fl.data.readers.idx import _FASHION_CLASSES
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads import privacy
from oneshot_fl.methods.heads.statistics import Statistics

CLASSES = ["cat", "dog", "-1", "0", "1"]
_seeds = count()


def image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(next(_seeds)).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(path)


@pytest.fixture
def sums(small, tmp_path, monkeypatch):
    """What `contribute` adds its noise to, or None if it refuses."""
    monkeypatch.setattr("oneshot_fl.sites.contribute.from_system", lambda _: lambda exact, _: exact)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def made(data, **reading):
        options = small | {"classes": CLASSES, "epsilon": 1, "force": True} | reading
        try:
            return Statistics(**api.contribute(data, tmp_path / "out.st", **options).arrays)
        except UserError:
            return None

    return made


def assert_neighbours(before, after, what):
    if before and after:
        change = privacy.as_vector(after) - privacy.as_vector(before)
        assert np.linalg.norm(change) <= privacy.SENSITIVITY + 1e-4, what


ADDED = ["cat/x", "Cat./x", "dog/train/cat/x", "train/cat/x", "Training/cat/x", "test/cat/x"]
ADDED += ["val/dog/x", "north/cat/x", "other/train/dog/x", "x"]


@pytest.mark.parametrize(
    ("folders", "reading", "used"),
    [
        (["cat", "dog"], {}, 6),
        (["train/cat", "train/dog", "test/cat"], {}, 6),
        (["Training/cat", "Training/dog", "Testing/cat"], {}, 6),
        (["seg_train/cat", "seg_train/dog", "seg_test/cat", "seg_test/dog"], {}, 6),
        (["north/cat", "south/cat", "south/dog"], {"levels": ["client", "class"]}, 9),
        (["north/train/cat", "north/test/cat"], {"levels": ["client", "split", "class"]}, 3),
    ],
)
@pytest.mark.parametrize("archived", [False, True])
def test_folders(sums, tmp_path, folders, reading, used, archived):
    def read(folder):
        return sums(shutil.make_archive(folder, "zip", folder) if archived else folder, **reading)

    for folder, index in np.ndindex(len(folders), 3):
        image(tmp_path / "data" / folders[folder] / f"{index}.png")
    before = read(tmp_path / "data")
    assert before.samples == used if before else archived and reading
    for number, added in enumerate(ADDED):
        image(shutil.copytree(tmp_path / "data", tmp_path / str(number)) / f"{added}.png")
        assert_neighbours(before, read(tmp_path / str(number)), added)


ROWS = ["elsewhere/x.png,cat", "train/x.png,CAT.", "test/x.png,dog", "cat/x.png,-1", "x.png,"]
ROWS += ["images/x.png,cat,more,cells", "images/x.png", "images/x.png;cat", "images/0.png,cat"]


@pytest.mark.parametrize(
    ("folders", "used"), [(["train", "test"], 4), (["images"], 4), (["test"], None), (["dog"], 4)]
)
@pytest.mark.parametrize("given", ["", "labels.csv"])
def test_label_files(sums, tmp_path, folders, used, given):
    rows = [f"{folder}/{n}.png,{CLASSES[n % 2]}" for folder in folders for n in range(4)]

    def read(name, more):
        for row in more:
            image(tmp_path / name / row.replace(";", ",").split(",")[0])
        (tmp_path / name / "labels.csv").write_text("\n".join(["image,label", *rows, *more]))
        return sums(tmp_path / name / given)

    for row in rows:
        image(tmp_path / "data" / row.split(",")[0])
    before = read("data", [])
    assert (before and before.samples) == (len(rows) if given else used)
    for number, row in enumerate(ROWS):
        shutil.copytree(tmp_path / "data", tmp_path / str(number))
        assert_neighbours(before, read(str(number), [row]), row)


FORMS = {
    "rows.jsonl": lambda rows, file: rows.to_json(file, orient="records", lines=True),
    "rows.parquet": lambda rows, file: rows.to_parquet(file),
    "spaces.txt": lambda rows, file: rows.to_csv(file, sep=" ", header=False, index=False),
    "paths.txt": lambda rows, file: rows["image"].to_csv(file, header=False, index=False),
    "hot.csv": lambda rows, file: pd.get_dummies(
        rows.set_index("image")["label"], dtype=int
    ).to_csv(file),
    "parts.csv": lambda rows, file: rows.assign(
        split=["test" if "9" in path else "train" for path in rows["image"]],
        patient=[path[-5] for path in rows["image"]],
    ).to_csv(file, index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_label_file(sums, tmp_path, form):
    def read(name, paths):
        labels = [path.split("/")[-2] for path in paths]
        FORMS[form](pd.DataFrame({"image": paths, "label": labels}), tmp_path / name / form)
        return sums(tmp_path / name, label_files=[form])

    paths = [f"{label}/{n}.png" for label in ("cat", "dog") for n in range(3)]
    for path in paths:
        image(tmp_path / "data" / path)
    before = read("data", paths)
    assert before.samples == 6
    for place, added in enumerate(["cat/9.png", "train/dog/0.png", "test/cat/1.png", "dog/4.png"]):
        image(shutil.copytree(tmp_path / "data", tmp_path / str(place)) / added)
        after = read(str(place), [*paths[: 2 * place], added, *paths[2 * place :]])
        assert_neighbours(before, after, added)
    assert after.samples == 7


@pytest.mark.parametrize("names", [(-1, 1), (0, 1), ("cat", "dog")])
@pytest.mark.parametrize("top", [1.0, 255])
def test_arrays(sums, tmp_path, names, top):
    pixels = (top * np.random.default_rng(0).random((7, 8, 8))).astype(float if top == 1 else "u1")
    labels, reading = [*names * 3], {"pixel_range": (0, 1)} if top == 1 else {}

    def read(images, labels, **more):
        np.savez(tmp_path / "data.npz", images=images, labels=labels, **more)
        return sums(tmp_path / "data.npz", **reading)

    before = read(pixels[:6], labels)
    assert before.samples == 6
    for label in ("Cat.", "dog") if "cat" in names else (-1, 0):
        for added in (pixels[6], pixels[0], pixels[6] * 200):
            after = read(np.stack([*pixels[:6], added]), [*labels, label])
            assert after.samples == 7
            assert_neighbours(before, after, label)
    tested = read(pixels[:6], labels, test_images=pixels[:1], test_labels=labels[:1])
    assert tested.samples == 6  # the copy of a test image stays


DIGITS = [str(digit) for digit in range(10)]


def add_to_idx(root):
    for kind, header, sample in (("images-idx3", 16, noise(32, 32)), ("labels-idx1", 8, [7])):
        old = (file := root / f"train-{kind}-ubyte").read_bytes()
        count = (int.from_bytes(old[4:8]) + 1).to_bytes(4)
        file.write_bytes(old[:4] + count + old[8:header] + bytes(sample) + old[header:])


def add_to_cifar(root):
    file = root / "data_batch_1.bin"
    file.write_bytes(bytes([7]) + bytes(noise(3, 32, 32)) + file.read_bytes())


def add_to_svhn(root):
    old = loadmat(file := root / "train_32x32.mat")
    pixels = np.concatenate([noise(32, 32, 3, 1), old["X"]], 3)
    savemat(file, {"X": pixels, "y": np.vstack([[7], old["y"]])})


@pytest.mark.parametrize(
    ("format", "write", "add", "classes"),
    [
        ("idx", lambda root: write_idx(root, compress=False), add_to_idx, DIGITS),
        ("svhn", write_svhn, add_to_svhn, DIGITS),
        (
            "cifar",
            lambda root: write_cifar(root, binary=True),
            add_to_cifar,
            [f"thing_{digit}" for digit in DIGITS],
        ),
    ],
)
def test_official_formats(sums, tmp_path, format, write, add, classes):
    stored = write(tmp_path / "data")
    before = sums(tmp_path / "data", format=format, classes=classes)
    add(tmp_path / "data")
    after = sums(tmp_path / "data", format=format, classes=classes)
    assert before.samples == len(stored["train_labels"]) == after.samples - 1
    assert_neighbours(before, after, format)


@pytest.mark.parametrize("also", [[], DIGITS])
def test_one_image_cannot_rename_the_classes_of_idx_files(sums, tmp_path, also):
    reading = {"format": "idx", "classes": [*_FASHION_CLASSES, *also]}
    write_idx(tmp_path / "data", FASHION_START, compress=False)
    before = sums(tmp_path / "data", **reading)
    assert also or before.samples == 20
    add_to_idx(tmp_path / "data")
    assert_neighbours(before, sums(tmp_path / "data", **reading), "a new first label")
