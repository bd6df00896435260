"""Tables and label files as they are published, and labels as they are typed."""

import bz2
import gzip
import io
import json
import lzma
import tracemalloc
import zipfile
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from oneshot_fl.data import grid, records, tables
from oneshot_fl.data.direct import open_directly, vectors_in
from oneshot_fl.data.encoding import how_to_encode
from oneshot_fl.data.names import matched_names, merged_names, no_label
from oneshot_fl.errors import UserError
from oneshot_fl.sites.class_list import agreed_classes
from oneshot_fl.sites.classifier import Classifier
from oneshot_fl.sites.rows import RowSet

from .test_published import check, identity, write
from .test_published import read as read_images

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 2, 60)
X = (RANDOM.normal(size=(60, 12)) + Y[:, None]).round(4)
CLEAN = pd.DataFrame(X, columns=list("abcdefghijkl")).assign(label=np.array(["high", "low"])[Y])
CSV = CLEAN.to_csv(index=False)
BARE = CLEAN.to_csv(index=False, header=False)
NAMED_ROWS = CLEAN.set_axis([f"r{row}" for row in range(60)])


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **settings):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return vectors_in(tmp_path / name, {"label": "label"} | settings)

    return read


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, err_msg=name, strict=True)


def zipped(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def in_one_column(spell):
    return pd.DataFrame({"vector": [spell(row) for row in X], "label": CLEAN["label"]})


def relabelled(labels):
    return CLEAN.assign(label=labels)


FORMS = {
    "t.parquet": CLEAN.to_parquet(),
    "it's [a] *.parquet": NAMED_ROWS.astype({"label": "category"}).to_parquet(row_group_size=7),
    "lists.parquet": in_one_column(list).to_parquet(),
    "t.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "unpacked by the browser.csv.gz": CSV,
    "ended by an old program.csv": CSV + "\x1a\0\0",
    "PAR1 first.csv": CLEAN.add_prefix("PAR1").rename(columns={"PAR1label": "label"}),
    "t.csv.bz2": bz2.compress(CSV.encode()),
    "t.csv.xz": lzma.compress(CSV.encode()),
    "t.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "t.zip": zipped(**{"t.csv": CSV, "__MACOSX/._t.csv": "x"}),
    "t.jsonl.gz": gzip.compress(CLEAN.to_json(orient="records", lines=True).encode()),
    "lists.jsonl": in_one_column(list).to_json(orient="records", lines=True),
    "spaces.txt": CLEAN.to_csv(index=False, sep=" "),
    "aligned.txt": "The label comes last\n\n" + CLEAN.to_string(index=False),
    "numpy.txt": "# " + CLEAN.to_csv(index=False, sep=" "),
    "row names.txt": NAMED_ROWS.to_csv(sep="\t", index_label=False),
    "write.table.txt": NAMED_ROWS.to_csv(sep=" ", index_label=False, quoting=2),
    "json vectors.csv": in_one_column(lambda row: json.dumps(row.tolist())),
    "printed vectors.csv": in_one_column(str),
    "bare vectors.csv": in_one_column(lambda row: " ".join(map(str, row))),
    "dotted.csv": relabelled([name + "." * (row >= 20) for row, name in enumerate(CLEAN["label"])]),
    "typed.csv": CSV.replace("high", "HIGH", 2).replace("low", "l\u200bow\xa0", 3),
    "unlabelled.csv": CSV + "".join("9," * 12 + f"{label}\n" for label in ("", "-1", "NA", "-1.0")),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_in_another_form_gives_the_same_arrays(read, name):
    arrays, info = read(FORMS[name], name)
    assert_same(arrays, read(CSV)[0])
    assert info["classes"] == ["high", "low"]


@pytest.mark.parametrize("note", ["", "| second export\n", "Made in 2024, by us\n\n", "Title,,,\n"])
@pytest.mark.parametrize("delimiter", [",", ";", "  "])
def test_a_note_above_rows_with_no_header(read, note, delimiter):
    arrays, info = read(note + BARE.replace(",", delimiter), "t.data", label="13")
    assert_same(arrays, read(CSV)[0])
    assert ("below a note" in str(info["notes"])) == bool(note)


def test_leaf_gives_a_client_for_each_user(read, tmp_path):
    users = {
        f"u{n}": {"x": X[n * 20 :][:20].tolist(), "y": Y[n * 20 :][:20].tolist()} for n in range(3)
    }
    text = json.dumps({"users": [*users], "num_samples": [20] * 3, "user_data": users})
    expected = read(CLEAN.assign(label=Y, client=np.repeat([*users], 20)))[0]
    for label in (None, "y", "label"):
        arrays, info = read(text, "leaf.json", label=label)
        assert_same(arrays, expected)
        assert info["clients"] == [*users]
    with pytest.raises(UserError, match="lists `x` and `y` of one length"):
        read(text.replace('"y": [', '"y": [0, ', 1), "leaf.json")


def test_unlabelled_rows_are_counted_and_exact_labels_keeps_all_apart(read):
    assert "4 rows have no label" in str(read(FORMS["unlabelled.csv"])[1]["notes"])
    assert read(relabelled(2 * Y - 1))[1]["classes"] == ["-1", "1"]
    three = relabelled(np.arange(60) % 3 - 1)
    assert read(three)[1]["classes"] == ["0", "1"]
    assert read(three, exact_labels=True)[1]["classes"] == ["-1", "0", "1"]
    assert len(read(FORMS["dotted.csv"], exact_labels=True)[1]["classes"]) == 4
    assert no_label(["-2", "-1", "0"]) == no_label(["-1", "+1"]) == {""}


def test_names_are_one_whatever_the_order():
    for names in permutations(["Cat", "cat", "cat", " cat.", "c\u200bat", "\uff43at"]):
        assert set(merged_names(names).values()) == {"cat"}
    apart = ["a", "A", "C++", "7", "007", "cafe", "café", "x2", "x²", ".", "..", "\u200b", ""]
    assert merged_names(apart) == {name: name for name in apart}
    assert matched_names(["DOG.", "CO", "co"], ["dog", "CO", "Co"]) == {
        "DOG.": "dog", "CO": "CO", "co": "co",
    }  # fmt: skip


def test_clients_and_categories_are_one_too(read):
    tidy = CLEAN.assign(client=["north", "south"] * 30, sex=["male", "female", "female"] * 20)
    typed = tidy.to_csv(index=False).replace("north", "North", 3).replace(",male", ",MALE.", 4)
    assert_same(read(typed)[0], read(tidy)[0])


def test_ranges_and_telephone_numbers_are_no_vectors(read):
    more = {"age": ["(0, 10]", "(10, 20]"] * 30, "phone": [f"555 12 {n:04}" for n in range(60)]}
    encoding = {column["name"]: column for column in read(CLEAN.assign(**more))[1]["encoding"]}
    assert encoding["age"]["categories"] == ["(0, 10]", "(10, 20]"]
    assert len(encoding) == 13


@pytest.mark.parametrize("name", ["lists.parquet", "json vectors.csv", "dotted.csv"])
def test_new_rows_are_encoded_as_the_training_rows_were(read, tmp_path, name):
    info = read(FORMS[name], name, scale="none")[1]
    model = Classifier(info["classes"], 0, None, vectors=how_to_encode(info))
    (rows,) = RowSet.to_label([tmp_path / name], {}, model)
    np.testing.assert_array_equal(rows.inputs(model.form), X.astype(np.float32))
    assert list(rows.labels) == list(CLEAN["label"])


SHORT_VECTOR = in_one_column(lambda row: str(row.tolist()[: 11 if row[0] == X[3, 0] else 12]))


@pytest.mark.parametrize(
    ("name", "content", "label", "message"),
    [
        ("t.parquet", CLEAN.to_parquet()[:-20], "label", "cut off or damaged"),
        ("t.csv.gz", gzip.compress(CSV.encode())[:-20], "label", "cannot be unpacked"),
        ("t.csv", CSV.encode("utf-16")[:-1], "label", "not in utf-16.*Save it again"),
        ("t.zip", zipped(a=CSV, b=CSV), "label", "holds 2 files"),
        ("t.xlsx", zipped(**{"xl/workbook.xml": ""}), "label", "saved as CSV"),
        ("t.csv", SHORT_VECTOR, "label", "line 5, .* vectors have 12 finite numbers"),
        ("t.csv", BARE.partition(",")[2], "13", "line 1, has 12 cells"),
        ("t.csv", CSV.replace("a,b,", "b,", 1), "label", "line 2, has 13 cells"),
        (
            "t.csv",
            CSV.replace("high", "0\0,high", 1).replace(",0\0", "\0"),
            "label",
            "otherwise holds finite",
        ),
        ("t.csv", relabelled(""), "label", "no label in the column 'label'"),
        ("t.parquet", relabelled([[0, 1]] * 60).to_parquet(), "label", "Give each row one label"),
    ],
    ids=range(11),
)
def test_refusals(read, name, content, label, message):
    with pytest.raises(UserError, match=message):
        read(content, name, label=label)


def test_limits_are_refused_before_any_row_is_parsed(read, monkeypatch):
    monkeypatch.setattr(grid, "packed_block", None)
    monkeypatch.setattr(records, "packed_block", None)
    with pytest.raises(UserError, match="20,001 features"):
        read("".join(f"column{n}," for n in range(20_001)) + "label\n" + "1," * 20_001 + "a\n")
    monkeypatch.setattr(records, "MAX_CELLS", 700)
    with pytest.raises(UserError, match="780 values"):
        read(CLEAN.to_parquet())
    monkeypatch.setattr(tables, "MAX_BYTES", len(CSV) - 1)
    for content in (CSV, gzip.compress(CSV.encode())):
        with pytest.raises(UserError, match="the limit for a table"):
            read(content)


def test_a_table_takes_at_most_four_times_its_size_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(
        grid, "_BLOCK_BYTES", 2**14
    )  # as small beside this file as beside a big one
    path, rows = tmp_path / "t.csv", np.random.default_rng(0).normal(size=(3000, 100)).round(3)
    pd.DataFrame(rows).add_prefix("c").assign(label=np.arange(3000) % 2).to_csv(path, index=False)
    tracemalloc.start()
    try:
        vectors_in(path, {"label": "label"})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * path.stat().st_size


LISTED = "all/{id}.png", {"labels.csv": ("path,label,client", "all/{id}.png,{label},{site}")}
LABEL_FILES = {
    "labels.parquet": lambda text: pd.read_csv(io.StringIO(text)).to_parquet(),
    "labels.csv.gz": lambda text: gzip.compress(text.encode()),
    "spaces.txt": lambda text: text.replace(",", " ").encode(),
    "typed.csv": lambda text: text.replace("bee", "Bee.", 2).replace("south", "SOUTH", 2).encode(),
    "unlabelled.csv": lambda text: f"{text}all/a.png,-1,north\nall/b.png,,north\n".encode(),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_a_label_file_in_another_form_reruns_nothing(tmp_path, name):
    root = write(tmp_path / "data", *LISTED)
    clean, text = identity(root / "labels.csv"), (root / "labels.csv").read_text()
    (root / "labels.csv").unlink()
    (root / name).write_bytes(LABEL_FILES[name](text))
    assert identity(root / name) == identity(root, format="manifest") == clean
    arrays, info = read_images(root / name)
    check(arrays, info, "sites")
    assert ("2 rows have no label" in str(info["notes"])) == (name == "unlabelled.csv")


def test_class_folders_that_differ_in_case_are_one_class(tmp_path):
    root = write(tmp_path / "data", "{part}/{label}/{id}.png")
    (root / "test/ant").rename(root / "test/Ant")
    (root / "train/bee.").mkdir()
    (root / "train/bee/img_113.png").rename(root / "train/bee./img_113.png")
    check(*read_images(root), "parts")
    assert identity(root) != identity(root, exact_labels=True)
    with open_directly(root, {"exact_labels": True}) as (source, _):
        assert (source.classes, source.unseen) == (["ant", "bee", "bee.", "cow"], ["Ant"])


def test_a_class_list_has_each_class_once():
    assert agreed_classes(["dog", "cat", "Dog."]) == ["cat", "dog"]
    assert agreed_classes(["dog", "cat", "Dog."], exact=True) == ["Dog.", "cat", "dog"]
