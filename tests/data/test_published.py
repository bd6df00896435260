"""Datasets laid out as their makers publish them."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest
from checkout import tiny
from PIL import Image

from oneshot_fl.config.load import parse_config
from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.parts import role_within
from oneshot_fl.data.prepare import prepare
from oneshot_fl.errors import UserError
from oneshot_fl.stages.sources import dataset_source
from oneshot_fl.store.files import content_digest

from .writers import assert_same, pack, save_image, write_idx

CLASSES, SITES = ("ant", "bee", "cow"), ("north", "south")
# An image's colour is its class, its site and its number. Numbers from 4 on are for testing.
IMAGES = [
    {
        "colour": (100 * k, 100 * s, n),
        "k": k,
        "label": label,
        "s": s,
        "site": site,
        "part": "train" if n < 4 else "test",
        "id": f"img_{k}{s}{n}",
        "half": n % 2,
    }
    for k, label in enumerate(CLASSES)
    for s, site in enumerate(SITES)
    for n in range(6)
]


def write(root, pattern, tables=None):
    """`tables` gives each label file's header and the pattern of its rows."""
    for image in IMAGES:
        save_image(root / pattern.format(**image), np.full((4, 4, 3), image["colour"], np.uint8))
    files = {}
    for name, (header, row) in (tables or {}).items():
        for image in IMAGES:
            hot = ",".join(str(float(k == image["k"])) for k in range(3))
            files.setdefault(name.format(**image), [header] * bool(header)).append(
                row.format(**image, hot=hot)
            )
    for name, lines in files.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text("\n".join(lines) + "\n")
    return root


def planned(path, **settings):
    config = parse_config(tiny({"datasets": {"mine": {"path": path, **settings}}}))
    return dataset_source("mine", config, path.parent / ".digests")


def read(path, **settings):
    """As the workflow does: planned first, and then prepared from what the plan says."""
    source = json.loads(json.dumps(planned(path, **settings)))
    reading = ReadOptions(**source.get("reading", {}))
    sizes = {"train_size": None, "test_size": None, "image_size": 4}
    arrays, info = prepare("mine", path=path, format=source["format"], reading=reading, **sizes)
    assert source.get("clients", 0) == len(info.get("clients", []))
    return arrays, info


def identity(path, **settings):
    source = planned(path, **settings)
    return source.get("identity", source["digest"])


def check(arrays, info, expected):
    """Every image is there, under its own class and, as `expected` says, its site and part."""
    assert len(info["classes"]) == 3
    colours = {part: arrays[f"{part}_images"][:, 0, 0] for part in ("train", "test")}
    assert sorted(map(tuple, np.vstack([*colours.values()]))) == [i["colour"] for i in IMAGES]
    for part, colour in colours.items():
        assert (colour[:, 0] == 100 * arrays[f"{part}_labels"]).all()
    assert ("clients" in info) == ("sites" in expected)
    if "sites" in expected:
        assert (colours["train"][:, 1] == 100 * arrays["train_clients"]).all()
    assert (colours["train"][:, 2].max() < 4) == ("parts" in expected)


BY_SITE = {"levels": ["client", "class"]}
HAM = "images_part_{half}/{id}.png", {"metadata.csv": ("image_id,dx,site", "{id},{label},{site}")}
HAM_COLUMNS = {"columns": {"path": "image_id", "label": "dx", "client": "site"}}
# The images' paths, the label files, the message without settings, the settings, what is kept.
LAYOUTS = {
    "domains": ("{site}/{label}/{id}.png", {}, r"levels: \[client, class\]", BY_SITE, "sites"),
    "domains in parts": (
        "{part}/{site}/{label}/{id}.png", {}, r"levels: \[class\]", BY_SITE, "sites parts",
    ),
    "parts in domains": (
        "{site}/{part}/{label}/{id}.png", {}, r"levels: \[client, split, class\]",
        {"levels": ["client", "split", "class"]}, "sites parts",
    ),
    "parts in classes": (
        "{label}/{part}/{id}.png", {}, r"levels: \[class, split\]",
        {"levels": ["class", "split"]}, "parts",
    ),
    "office-31": (
        "{site}/images/{label}/{id}.png", {}, r"levels: \[client, skip, class\]",
        {"levels": ["client", "skip", "class"]}, "sites",
    ),
    "pacs": (
        "kfold/{site}/{label}/{id}.png", {}, r"levels: \[skip, client, class\]",
        {"levels": ["skip", "client", "class"]}, "sites",
    ),
    "eurosat": (
        "2750/{label}/{id}.png", {}, r"levels: \[skip, class\]", {"levels": ["skip", "class"]}, "",
    ),
    "seg_train": ("seg_{part}/{label}/{id}.png", {}, None, {}, "parts"),
    "seg_train twice": ("seg_{part}/seg_{part}/{label}/{id}.png", {}, None, {}, "parts"),
    "ham10000": (*HAM, r"metadata\.csv.*columns: \{path: image_id", HAM_COLUMNS, "sites"),
    "isic": (
        "Training_Input/{id}.png", {"GroundTruth.csv": ("image,AK,BCC,MEL", "{id},{hot}")},
        None, {}, "",
    ),
    "hugging face": (
        "{part}/{id}.png",
        {"{part}/metadata.jsonl": ("", '{{"file_name": "{id}.png", "label": {k}}}')},
        None, {}, "parts",
    ),
    "one table for both parts": (
        "{part}/{id}.png", {"metadata.csv": ("file_name,label", "{part}/{id}.png,{k}")},
        None, {}, "parts",
    ),
    "a manifest for each part": (
        "all/{id}.png", {"{part}.csv": ("path,label", "all/{id}.png,{k}")}, None, {}, "parts",
    ),
    "gtsrb": (
        "{part}/{id}.png", {"{part}.csv": ("Width;ClassId;Path", "4;{k};{part}/{id}.png")},
        None, {}, "parts",
    ),
    "domainnet": (
        "{site} pole/{label}/{id}.png",
        {"{site}_{part}.txt": ("", "{site} pole/{label}/{id}.png {k}")},
        r"label_files", {"label_files": "*_t*.txt", **BY_SITE}, "sites parts",
    ),
    "food-101": (
        "images/{label}/{id}.png", {"meta/{part}.txt": ("", "{label}/{id}")}, None, {}, "parts",
    ),
    "aircraft": (
        "images/{id}.png", {"images_variant_{part}.txt": ("", "{id} Type {k}")}, None, {}, "parts",
    ),
    "oxford pets": (
        "images/{id}.png", {"annotations/{part}.txt": ("", "{id} {k} {s} 1")},
        r"columns: \{path: 1", {"columns": {"path": 1, "label": 2}}, "parts",
    ),
    "cub": (
        "images/{label}/{id}.png", {"images.txt": ("", "{k}{s} {label}/{id}.png")},
        r"columns: \{path: 2", {"levels": ["skip", "class"]}, "",
    ),
    "camelyon17": (
        "patches/{s}/patch_{id}_x_{k}.png",
        {"metadata.csv": (",slide,x,tumor,center,split", "0,{id},{k},{k},{s},{part[1]}")},
        r"levels",
        {
            "columns": {"path": "patch_{slide}_x_{x}.png", "label": "tumor", "client": "center"},
            "splits": {"train": "r", "test": "e"},
        },
        "sites parts",
    ),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_layout_is_read_or_its_setting_is_named(tmp_path, layout):
    pattern, tables, message, settings, expected = LAYOUTS[layout]
    root = write(tmp_path / "data", pattern, tables)
    if message:
        with pytest.raises(UserError, match=message):
            planned(root)
    arrays, info = read(root, **settings)
    check(arrays, info, expected)
    assert_same(read(pack(root, tmp_path / "data.zip"), **settings)[0], arrays)


def test_a_label_file_may_be_the_path(tmp_path):
    table = write(tmp_path, *HAM) / "metadata.csv"
    with pytest.raises(UserError, match=r"columns are image_id, dx, site.*mine\.columns"):
        planned(table)
    check(*read(table, **HAM_COLUMNS), "sites")
    with pytest.raises(UserError, match="has no column `diagnosis`"):
        planned(table, columns={"path": "image_id", "label": "diagnosis"})


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_from_names_to_labels_is_read(tmp_path, indent):
    text = json.dumps({f"{image['id']}.png": image["label"] for image in IMAGES}, indent=indent)
    flat, by_site = write(tmp_path / "a", "{id}.png"), write(tmp_path / "b", "{site}/{id}.png")
    for root in (flat, by_site):
        (root / "labels.json").write_text(text)
        check(*read(root / "labels.json"), "")
    check(*read(flat), "")
    with pytest.raises(UserError, match=r"two ways.\n  The labels are in labels.json"):
        planned(by_site)
    check(*read(by_site, columns={"path": 1, "label": 2}), "")


def test_one_domain_can_be_held_out(tmp_path):
    root = write(tmp_path / "data", "{site}/{label}/{id}.png")
    arrays, info = read(root, **BY_SITE, splits={"test": "south"})
    assert info["clients"] == ["north"]
    assert arrays["test_images"][:, 0, 0, 1].tolist() == [100] * 18
    with pytest.raises(UserError, match="names soth, but the data has north, south"):
        planned(root, **BY_SITE, splits={"test": "soth"})


def test_only_a_reading_that_changes_the_arrays_renames_them(tmp_path):
    root = write(tmp_path / "data", "{label}/{site}/{id}.png")
    released = content_digest([root], tmp_path / "cache")
    assert identity(root, levels="class") == released
    others = {"levels": ["class", "client"]}, BY_SITE, {"levels": "class", "pixel_range": [0, 99]}
    assert len({released, *(identity(root, **settings) for settings in others)}) == 4
    # The same archive used to be read as the two classes seg_test and seg_train.
    zipped = pack(write(tmp_path / "seg", "seg_{part}/{label}/{id}.png"), tmp_path / "seg.zip")
    assert identity(zipped) != content_digest([zipped], tmp_path / "cache")


def test_a_table_that_agrees_with_the_class_folders_changes_nothing(tmp_path):
    table = {"about.csv": ("file,class,site", "{id}.png,{k},{site}")}
    root = write(tmp_path / "data", "{label}/{id}.png", table)
    assert identity(root) == content_digest([root], tmp_path / "cache")
    assert read(root)[1]["classes"] == list(CLASSES)
    root = write(tmp_path / "other", *HAM)
    assert read(root, format="folders")[1]["classes"] == ["images_part_0", "images_part_1"]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("Train_Data", "train"), ("trainingSet", "train"), ("testset", "test"), ("val2017", "val"),
        ("TestImages", "test"), ("trainval", "train"), ("t10k", "test"), ("contest", None),
        ("valley", None), ("train_test_split", None),
    ],
)  # fmt: skip
def test_the_role_within_a_name(name, role):
    assert role_within(name)[0] == role


def test_classes_that_sound_like_parts_stay_classes(tmp_path):
    root = write(tmp_path / "data", "{label}/{id}.png")
    (root / "ant").rename(root / "bullet_train")
    (root / "bee").rename(root / "test_tube")
    assert read(root)[1]["classes"] == ["bullet_train", "cow", "test_tube"]


@pytest.mark.parametrize(
    ("pattern", "settings", "message"),
    [
        ("seg_{part}/{id}.png", {}, "has no class folders"),
        ("{part}_{site}/{label}/{id}.png", {}, r"several folders for one part.*splits"),
        ("{site}/{part}/{label}/{id}.png", BY_SITE, "Call their level `split`"),
        ("{label}/{id}.png", BY_SITE, "fewer than 2 folders above them"),
        ("{label}/{id}.png", {"levels": ["client"]}, "has no `class`"),
        ("{label}/{id}.png", {"encoding": "cp1251"}, "has no use for datasets.mine.encoding"),
        ("{label}/{id}.png", {"label_files": "*.csv"}, r"No file inside .* fits \*\.csv"),
    ],
)
def test_a_wrong_reading_is_refused(tmp_path, pattern, settings, message):
    with pytest.raises(UserError, match=message):
        planned(write(tmp_path / "data", pattern), **settings)


def test_an_id_never_finds_the_wrong_image(tmp_path):
    root = write(tmp_path / "data", "images/{id}.png", {"a.csv": ("id,label", "{id},{label}")})
    save_image(root / "masks/img_000.png", np.zeros((4, 4), np.uint8))
    with pytest.raises(UserError, match=r"fit several images.*\n +line 2: img_000"):
        read(root / "a.csv")
    columns = {"path": "images/{id}.png"}
    check(*read(root / "a.csv", columns=columns), "")
    (root / "images/img_000.png").unlink()
    with pytest.raises(UserError, match=r"Missing files.*\n +line 2: images/img_000"):
        read(root / "a.csv", columns=columns)


def test_a_row_with_two_hot_columns_is_named(tmp_path):
    root = write(tmp_path / "data", *LAYOUTS["isic"][:2])
    table = root / "GroundTruth.csv"
    table.write_text(table.read_text().replace("img_001,1.0,0.0", "img_001,1.0,1.0"))
    with pytest.raises(UserError, match=r"more than one.*\n +line 3: img_001"):
        read(root)


@pytest.mark.parametrize("spelling", ["{root}/a/1.png", "../data/a/1.png", "b/1.png", "link.png"])
def test_one_file_on_both_sides_is_refused_under_any_spelling(tmp_path, spelling):
    root = tmp_path / "data"
    for name in ("a/1.png", "a/2.png"):
        save_image(root / name, np.zeros((4, 4), np.uint8))
    (root / "b").symlink_to("a")
    os.link(root / "a/1.png", root / "link.png")
    rows = "path,label,split\na/1.png,x,train\na/2.png,x,test\n{},x,test\n"
    (root / "m.csv").write_text(rows.format(spelling.format(root=root)))
    with pytest.raises(UserError, match=r"both for training and for testing.*\n +line 4"):
        read(root / "m.csv")


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["жук", "муха", "шмель"]),
        ("cp1253", ["αγελάδα", "γάτα", "ψάρι"]),
        ("cp1250", ["mrówka", "pszczoła", "żuk"]),
        ("shift_jis", ["犬", "猫", "鳥"]),
        ("gbk", ["牛", "蚂蚁", "蜜蜂"]),
    ],
)
def test_another_alphabet_is_never_garbled(tmp_path, encoding, names):
    root = write(tmp_path / "data", "{half}/{id}.png")
    rows = [f"{image['half']}/{image['id']}.png,{names[image['k']]}" for image in IMAGES]
    (root / "m.csv").write_bytes("\r\n".join(["path,label", *rows]).encode(encoding))
    with pytest.raises(UserError, match=r"Save it as CSV in UTF-8.*mine\.encoding"):
        planned(root / "m.csv")
    with pytest.raises(UserError, match=r"m\.csv"):
        planned(root)
    arrays, info = read(root / "m.csv", encoding=encoding)
    check(arrays, info, "")
    assert info["classes"] == names


def test_idx_files_under_other_names(tmp_path):
    stored, root = write_idx(tmp_path / "plain", [3, 1]), tmp_path / "data"
    root.mkdir()

    def add(prefix):
        for file in (tmp_path / "plain").iterdir():
            name = prefix + file.name.replace("t10k", "test").replace("-idx", ".idx")
            (root / name.removesuffix(".gz")).write_bytes(gzip.decompress(file.read_bytes()))

    def arrays(**settings):
        sizes = {"train_size": None, "test_size": None, "image_size": 32}
        return prepare("mine", path=root, format="idx", reading=ReadOptions(**settings), **sizes)[0]

    add("")
    assert_same(arrays(), stored)
    add("emnist-letters-")
    with pytest.raises(UserError, match=r"several datasets(.|\n)*mine\.splits"):
        arrays()
    letters = arrays(splits={part: f"emnist-letters-{part}" for part in ("train", "test")})
    np.testing.assert_array_equal(letters["test_images"], stored["test_images"].swapaxes(1, 2))


def grey_copy(source, target, save):
    for file in source.glob("*/*.png"):
        (target / file.parent.name).mkdir(parents=True, exist_ok=True)
        save(np.asarray(Image.open(file)), target / file.parent.name / file.name)
    return target


@pytest.fixture(scope="module")
def grey(tmp_path_factory):
    root = tmp_path_factory.mktemp("grey") / "data"
    for index, pixels in enumerate(np.arange(256, dtype=np.uint8).reshape(16, 4, 4)):
        save_image(root / str(index % 2) / f"{index:02}.png", pixels)
    return root, read(root)[0]


@pytest.mark.parametrize("widen", [lambda v: v * 16, lambda v: np.rint(v / 255 * 4095)])
def test_twelve_bits_in_sixteen_need_their_range(grey, tmp_path, widen):
    def save(pixels, path):
        Image.fromarray(widen(pixels.astype(int)).astype(np.uint16)).save(path)

    root = grey_copy(grey[0], tmp_path / "data", save)
    with pytest.raises(UserError, match=r"from 0 to 40.. .*mine\.pixel_range: \[0, 4095\]"):
        planned(root)
    shutil.copy(grey[0] / "0/00.png", root / "0")  # one of 8 bits among them
    assert_same(read(root, pixel_range=[0, 4095])[0], grey[1])
    released = content_digest([root], tmp_path / "cache")
    assert (
        identity(root, pixel_range=[0, 65535]) == released != identity(root, pixel_range=[0, 4095])
    )
    assert "are clipped" in " ".join(read(root, pixel_range=[0, 1023])[1]["notes"])


def test_twelve_bits_in_arrays(grey, tmp_path):
    np.savez(tmp_path / "a.npz", **{k: v * np.uint16(16) for k, v in grey[1].items()})
    with pytest.raises(UserError, match=r"pixel_range: \[0, 4095\]"):
        planned(tmp_path / "a.npz")
    assert_same(read(tmp_path / "a.npz", pixel_range=[0, 4095])[0], grey[1])


def test_a_deep_tiff_whose_white_is_zero_is_turned_and_renamed(grey, tmp_path):
    def save(pixels, path):
        if path.name != "07.png":
            return Image.fromarray(pixels).save(path)
        negative = Image.fromarray((255 - pixels) * np.uint16(257))
        return negative.save(path, "TIFF", tiffinfo={262: 0})

    root = grey_copy(grey[0], tmp_path / "data", save)
    assert_same(read(root)[0], grey[1])
    assert identity(root) != content_digest([root], tmp_path / "cache")
