"""A user's data, as people really save it, gives the arrays of a clean copy."""

import codecs
import io
import os
import shutil
import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
from checkout import tiny
from digit_files import digit_pixels, write_digits
from PIL import Image

from oneshot_fl.config.load import parse_config
from oneshot_fl.data.detect import open_dataset
from oneshot_fl.data.readers.manifest import read_label_files
from oneshot_fl.errors import UserError
from oneshot_fl.plan.plan import Plan

from .writers import assert_same, detect_format, pack, prepared

NAMES = ["007", "NA", 'café, "crème"']
FOLDER = "Zoë's photos"


def read(path, **options):
    return prepared("mine", path, image_size=16, **options)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = write_digits(tmp_path_factory.mktemp("own") / FOLDER, range(3), 10, names=NAMES)
    return folder, *read(folder)


@pytest.fixture
def copy(clean, tmp_path):
    return shutil.copytree(clean[0], tmp_path / FOLDER)


def test_with_no_test_split_a_stratified_one_is_made_and_stated(clean):
    _, arrays, info = clean
    assert info["classes"] == NAMES
    assert np.bincount(arrays["train_labels"]).tolist() == [8, 8, 8]
    assert np.bincount(arrays["test_labels"]).tolist() == [2, 2, 2]
    images = {image.tobytes() for part in ("train", "test") for image in arrays[f"{part}_images"]}
    assert len(images) == 30
    assert "6 of its 30 images were set aside" in info["notes"][0]


def test_a_class_of_one_image_stays_in_training(copy):
    arrays, info = read(write_digits(copy, [9], 1))
    assert (arrays["train_labels"] == info["classes"].index("9")).sum() == 1


def rotated(image, path):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def replaced(suffix, change=lambda image: image):
    def save(image, path):
        path.unlink()
        change(image).save(path.with_suffix(suffix))

    return save


IMAGE_FORMS = {
    "rgb": replaced(".png", lambda image: image.convert("RGB")),
    "palette": replaced(".gif", lambda image: image.convert("P")),
    "rgba": replaced(".png", lambda image: image.convert("RGBA")),
    "cmyk": replaced(".tif", lambda image: image.convert("CMYK")),
    "16-bit": replaced(".png", lambda image: Image.fromarray(np.asarray(image) * np.uint16(257))),
    "mixed sizes": replaced(".png", lambda i: i.resize((16, 16), Image.Resampling.BICUBIC)),
    "upper case": replaced(".PNG"),
    "exif": rotated,
}


@pytest.mark.parametrize("form", IMAGE_FORMS)
def test_an_image_in_another_form(clean, copy, form):
    for path in sorted(copy.glob("*/*"))[::2]:
        IMAGE_FORMS[form](Image.open(io.BytesIO(path.read_bytes())), path)
    assert_same(read(copy)[0], clean[1])


def test_strays_a_macs_accents_and_a_zip(clean, copy):
    for stray in (".DS_Store", "NA/.DS_Store", "__MACOSX/NA/._1.png", ".ipynb_checkpoints/a.png"):
        (copy / stray).parent.mkdir(parents=True, exist_ok=True)
        (copy / stray).write_text("stray")
    (copy / NAMES[2]).rename(copy / unicodedata.normalize("NFD", NAMES[2]))
    for arrays, info in (read(copy), read(pack(copy, copy.parent / "all.zip"))):
        assert_same(arrays, clean[1])
        assert info["classes"] == NAMES


@pytest.mark.parametrize(
    ("parts", "note"),
    [
        (("Training", "Testing"), None),
        (("train", "valid"), "validation images are tested on"),
        (("train", "test", "val"), "validation images are not used"),
        (("train", "test", "extra"), "not read: extra/"),
    ],
)
def test_split_folders_are_never_taken_for_classes(tmp_path, parts, note):
    for index, part in enumerate(parts):
        write_digits(tmp_path / part, range(2), 4 - index, start=10 * index)
    arrays, info = read(tmp_path)
    assert (info["classes"], len(arrays["train_labels"]), len(arrays["test_labels"])) == (
        ["0", "1"], 8, 6,
    )  # fmt: skip
    assert note in " ".join(info["notes"]) if note else not info["notes"]


@pytest.mark.parametrize(
    ("inside", "beside"), [("training", "cat"), ("data", "logs/train"), ("old", "loose")]
)
def test_a_split_below_the_path_is_read_and_what_is_left_is_named(tmp_path, inside, beside):
    for part, start in (("train", 0), ("test", 10)):
        write_digits(tmp_path / inside / part, range(2), 3, start=start)
    write_digits(tmp_path / beside, [5], 1)
    shutil.copy(tmp_path / beside / "5/000.png", tmp_path / inside)
    info = read(tmp_path)[1]
    assert info["classes"] == ["0", "1"]
    assert f"{beside.split('/')[0]}/" in info["notes"][0]
    assert f"{inside}/000.png" in info["notes"][0]


def test_the_folder_of_one_class_points_to_the_one_above(copy):
    with pytest.raises(UserError, match="the folder above it"):
        read(copy / "NA")


def test_accents_in_an_unflagged_zip_and_in_latin_1(tmp_path):
    folder = write_digits(tmp_path / "all", range(2), 5, names=["a", "cafXX"])
    zipped = pack(folder, tmp_path / "all.zip", keep=True)
    zipped.write_bytes(zipped.read_bytes().replace(b"cafXX", "café".encode()))
    (folder / "cafXX").rename(folder / os.fsdecode("café".encode("latin-1")))
    assert read(zipped)[1]["classes"] == read(folder)[1]["classes"] == ["a", "café"]


def test_a_class_may_be_named_train(tmp_path):
    write_digits(tmp_path, range(3), 5, names=["bus", "car", "train"])
    assert read(tmp_path)[1]["classes"] == ["bus", "car", "train"]


def manifest_text(folder, header="path,label", delimiter=",", path=str, cell="{}"):
    def quoted(text):
        return cell.format('"' + text.replace('"', '""') + '"' if '"' in text else text)

    files = sorted((file.relative_to(folder.parent) for file in folder.glob("*/*")), reverse=True)
    rows = [delimiter.join(map(quoted, (path(file), file.parent.name))) for file in files]
    return "\n".join([header.replace(",", delimiter), *rows]) + "\n"


MANIFESTS = {
    "clean": lambda f: manifest_text(f).encode(),
    "byte-order mark": lambda f: manifest_text(f).encode("utf-8-sig"),
    "crlf": lambda f: manifest_text(f).replace("\n", "\r\n").encode(),
    "cr": lambda f: manifest_text(f).replace("\n", "\r").encode(),
    "semicolons": lambda f: manifest_text(f, delimiter=";").encode(),
    "tabs": lambda f: manifest_text(f, delimiter="\t").encode(),
    "utf-16": lambda f: manifest_text(f, delimiter="\t").encode("utf-16"),
    "utf-16, big": lambda f: codecs.BOM_UTF16_BE + manifest_text(f).encode("utf-16-be"),
    "utf-16, unmarked": lambda f: manifest_text(f).encode("utf-16-le"),
    "windows-1252": lambda f: manifest_text(f).encode("cp1252"),
    "header case and spaces": lambda f: manifest_text(f, ' Path , "LABEL" ').encode(),
    "spaces around cells": lambda f: manifest_text(f, cell=" {} ").encode(),
    "blank rows": lambda f: manifest_text(f).replace("\n", "\n\n,\n").encode(),
    "title row": lambda f: manifest_text(f, "Birds of 2024, by site\n\npath,label").encode(),
    "trailing commas": lambda f: manifest_text(f).replace("\n", ",,\n").encode(),
    "backslashes": lambda f: manifest_text(f, path=lambda p: f"./{p}".replace("/", "\\")).encode(),
    "another case": lambda f: manifest_text(f, path=lambda p: str(p).upper()).encode(),
    "absolute": lambda f: manifest_text(f, path=lambda p: str(f.parent / p)).encode(),
    "a mac's accents": lambda f: unicodedata.normalize("NFD", manifest_text(f)).encode(),
}


def planned(path, results_dir, **override):
    top = {"datasets": {"mine": {"path": path}}, "results_dir": results_dir}
    return Plan(parse_config(tiny(top, dataset="mine", train_size=None, **override)))


@pytest.mark.parametrize("form", MANIFESTS)
def test_a_manifest_in_another_form_gives_the_same_arrays_and_reruns_nothing(clean, tmp_path, form):
    paths = [clean[0].parent / name for name in ("plain.csv", f"{tmp_path.name}.csv")]
    for path, name in zip(paths, ("clean", form), strict=True):
        path.write_bytes(MANIFESTS[name](clean[0]))
    arrays, info = read(paths[1])
    assert_same(arrays, clean[1])
    assert info["classes"] == NAMES
    assert len({planned(path, tmp_path).jobs()[-1].name for path in paths}) == 1


def test_every_fault_of_a_manifest_is_named_in_one_message(tmp_path):
    write_digits(tmp_path, [0], 8)
    (tmp_path / "0/001.png").write_text("cut off")
    (tmp_path / "m.csv").write_text(
        "path,label,client,split\n0/000.png,a,x,train\n0/001.png,a,x,train\ngone.png,a,x,train\n"
        "0/002.png,,x,train\n0/003.png,unseen,,TEST\n0/004.png,a,,train\n0/005.png,a,x,tset\n"
        "0/000.png,b,x,train\n0/006.png,a,x,train,more\n"
    )
    planned(tmp_path / "m.csv", tmp_path)  # leaves them to the one job that can see them all
    with pytest.raises(UserError) as error:
        read(tmp_path / "m.csv")
    for expected in (
        r"Missing files.*\n +line 4: gone.png",
        r"no client.*\n +line 7: 0/004.png",
        r"Splits other.*\n +line 8: 0/005.png",
        r"listed twice.*\n +line 9: 0/000.png",
        r"More cells.*\n +line 10: 0/006.png",
        r"not among the training classes: unseen",
        r"Unreadable images.*\n +0/001.png",
    ):
        error.match(expected)


def test_an_open_quote_never_swallows_rows_though_a_note_may_have_two_lines(tmp_path):
    write_digits(tmp_path, range(2), 3)
    rows = [f"{digit}/00{n}.png,{digit}," for digit in range(2) for n in range(3)]
    manifest = tmp_path / "m.csv"
    for note in ('"blurry,\nand dark, too"', '"blurry'):
        manifest.write_text("\n".join(["path,label,note", rows[0], rows[1] + note, *rows[2:]]))
        if note.endswith('"'):
            assert sum(read(manifest)[1]["available"].values()) == 6
    with pytest.raises(UserError, match="line 3, opens a quote"):
        planned(manifest, tmp_path)


def test_wrong_paths_are_named_before_the_clients_are_counted(tmp_path):
    (tmp_path / "m.csv").write_text("path,label,client\nwrong/a.png,a,north\n")
    with pytest.raises(UserError, match=r"Missing files.*\n.*wrong/a.png"):
        planned(tmp_path / "m.csv", tmp_path, partition="natural")


def test_the_folder_of_a_manifest_is_not_read_as_class_folders(copy):
    (copy.parent / "m.csv").write_text(manifest_text(copy))
    with pytest.raises(UserError, match=r"holds m\.csv.* Set datasets\.mine\.path to that file"):
        detect_format("mine", copy.parent, None)


def test_a_manifest_with_other_columns_shows_its_header(tmp_path):
    (tmp_path / "m.csv").write_text("file,class\na.png,b\n")
    with pytest.raises(UserError, match="`path` and `label`; it starts with 'file,class'"):
        planned(tmp_path / "m.csv", tmp_path)


GREY = np.concatenate([digit_pixels(digit)[:10] for digit in range(3)])
NUMBERS = np.repeat(range(3), 10)
ARRAYS = {
    "grey": {"images": GREY, "labels": NUMBERS},
    "x and y": {"X": GREY[..., None], "y": NUMBERS + 8},  # so that text order would put 10 first
    "channels first": {"images": np.stack([GREY] * 3, 1), "labels": np.array(NAMES)[NUMBERS]},
    "floats": {"images": GREY / np.float32(255), "labels": np.eye(3)[NUMBERS]},
    "16-bit": {"images": GREY * np.uint16(257), "labels": NUMBERS.astype(float)},
    "wide integers": {"images": GREY.astype(np.int64), "labels": NUMBERS[:, None]},
}


@pytest.mark.parametrize("form", ARRAYS)
def test_arrays_in_another_form(clean, tmp_path, form):
    np.savez_compressed(tmp_path / "a.npz", **ARRAYS[form])
    assert_same(read(tmp_path / "a.npz")[0], clean[1])


def test_a_head_leaves_small_arrays_small_until_it_reads_them(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.zeros((30, 28, 28, 3), np.uint8), labels=NUMBERS)
    top = {"datasets": {"mine": {"path": tmp_path / "a.npz"}}, "results_dir": tmp_path}
    config = tiny(top, {"studies": {"mine": {"methods": ["ridge_head"]}}}, dataset="mine")
    first, *_, last = Plan(parse_config(config)).jobs()
    assert (first.settings["image_size"], last.settings["image_size"]) == (28, 128)


def test_the_medmnist_layout(tmp_path):
    spans = {"train": np.s_[::2], "val": np.s_[1::4], "test": np.s_[3::4]}
    stored = {f"{part}_images": GREY[span] for part, span in spans.items()}
    stored |= {f"{p}_labels": NUMBERS[span, None].astype(np.uint8) for p, span in spans.items()}
    np.savez(tmp_path / "a.npz", **stored)
    arrays, info = prepared("mine", tmp_path / "a.npz", image_size=8)
    for part in ("train", "test"):
        np.testing.assert_array_equal(arrays[f"{part}_images"][..., 1], GREY[spans[part]])
        np.testing.assert_array_equal(arrays[f"{part}_labels"], NUMBERS[spans[part]])
    assert info["notes"] == ["Its validation images are not used."]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"labels": NUMBERS.astype(object)}, "could run code"),
        ({"labels": np.ones((30, 14))}, "exactly one"),
        ({"labels": NUMBERS[1:]}, "exactly one"),
        ({"images": np.zeros((30, 8, 8, 8), np.uint8)}, "Volumes"),
        ({"images": GREY / 127.5 - 1}, "without normalising"),
        ({"test_images": GREY}, "holds images, labels, test_images"),
        ({"test_images": GREY, "test_labels": NUMBERS + 1}, "training classes: 3"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, stored, message):
    np.savez(tmp_path / "a.npz", **ARRAYS["grey"] | stored)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.npz")


def test_sizes_past_a_limit_are_refused_from_their_headers(copy, tmp_path):
    png = bytearray((copy / "NA/000.png").read_bytes())
    png[16:24] = struct.pack(">II", 20_000, 20_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (copy / "NA/000.png").write_bytes(png)
    with pytest.raises(UserError, match=r"NA/000\.png: 20,000 × 20,000 pixels, over the limit"):
        read(copy)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as stream:
        header = {"descr": "u1", "fortran_order": False, "shape": (10**8, 32, 32)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(UserError, match="unpacks to 102 GB"):
        planned(tmp_path / "a.npz", tmp_path)


def test_too_many_classes_or_clients_are_refused_in_the_plan(copy, tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", **ARRAYS["grey"], clients=np.arange(30))
    monkeypatch.setattr("oneshot_fl.config.checks.MAX_CLIENTS", 29)
    with pytest.raises(UserError, match="names 30 clients, and the limit is 29"):
        planned(tmp_path / "a.npz", tmp_path, partition="natural")
    with pytest.raises(UserError, match="names no clients"):
        planned(copy, tmp_path, partition="natural")
    monkeypatch.setattr("oneshot_fl.data.catalog.MAX_CLASSES", 2)
    (tmp_path / "m.csv").write_text(manifest_text(copy))
    for path in (copy, tmp_path / "m.csv"):
        with pytest.raises(UserError, match=r"has 3 classes .* the limit is 2"):
            planned(path, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("label", ["≥65", "€5", "é", "Łódź", "20°C", "中文", "it’s"])
def test_a_label_that_is_no_word_keeps_its_spelling(tmp_path, encoding, label):
    label = label.encode(encoding, "replace").decode(encoding)
    for index in range(20):
        (tmp_path / f"{index}.png").touch()
    text = "path,label\n" + "".join(f"{index}.png,{label}\n" for index in range(20))
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    with open_dataset("mine", tmp_path / "list.csv", None) as opened:
        entries = read_label_files(*opened).entries
    assert [entry.label for entry in entries] == [label] * 20
