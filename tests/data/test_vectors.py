"""Tables and vectors: their encoding, the ways to save them, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import wines

from oneshot_fl.data.cells import number
from oneshot_fl.data.direct import open_directly, vectors_in
from oneshot_fl.errors import UserError
from oneshot_fl.sites.inspection import describe


@pytest.fixture
def read(tmp_path):
    def read(content, **settings):
        path = tmp_path / "table.csv"
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return vectors_in(path, {"label": "cultivar"} | settings)

    return read


def assert_same(found, expected):
    assert found[0].keys() == expected[0].keys()
    for name, values in expected[0].items():
        np.testing.assert_array_equal(found[0][name], values, err_msg=name)


def test_the_encoding_is_scikit_learns(read):
    frame = wines()
    frame.loc[0, ["cask", "hue"]] = "glass", np.nan  # a test row, with what no training row has
    arrays, info = read(frame)
    frame["cask"] = frame["cask"].fillna("")
    train, numeric = frame[frame["split"] == "train"], sorted(frame.columns[:13])
    imputer, scaler = SimpleImputer().fit(train[numeric]), StandardScaler()
    scaler.fit(train[numeric].to_numpy())
    marks = MissingIndicator(error_on_new=False).fit(train[numeric])
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(train[["cask"]])
    for part, rows in frame.groupby("split"):
        scaled = scaler.transform(imputer.transform(rows[numeric]))
        after_ash = marks.transform(rows[numeric]), one_hot.transform(rows[["cask"]])
        expected = np.hstack([scaled[:, :3], *after_ash, scaled[:, 3:]])
        np.testing.assert_allclose(arrays[f"{part}_images"], expected, atol=1e-6)
        assert [info["classes"][i] for i in arrays[f"{part}_labels"]] == list(rows["cultivar"])
    assert [info["clients"][i] for i in arrays["train_clients"]] == list(train["client"])
    tested = frame["client"][frame["split"] == "test"]
    assert [info["groups"][i] for i in info["test_groups"]] == list(tested)
    assert "cask ('glass')" in " ".join(info["notes"])


@pytest.mark.parametrize("has_split", [True, False])
def test_the_test_rows_decide_nothing(read, has_split):
    frame = wines() if has_split else wines().drop(columns="split")
    frame["zone"] = np.arange(len(frame)) + 0.5
    before = read(frame, scale="none")
    tested = frame["zone"].isin(before[0]["test_images"][:, -1])
    before = read(frame)
    frame.loc[tested, ["alcohol", "hue", "cask"]] = 1e6, np.nan, "glass"
    after = read(frame)
    assert after[1]["encoding"] == before[1]["encoding"]
    np.testing.assert_array_equal(after[0]["train_images"], before[0]["train_images"])
    assert after[0]["test_images"][:, 1].min() > 1e5


def test_files_as_people_save_them(read):
    frame = wines()
    plain, clean = frame.to_csv(index=False), read(frame)
    thousands = frame.assign(proline=frame["proline"].map("${:,.2f}".format))
    for content in (
        frame.to_csv(sep=";", decimal=",", na_rep="#N/A").encode("cp1252"),
        frame.to_csv(sep="\t", index=False, na_rep="?").encode("utf-16"),
        frame.to_csv(index=False, quoting=1, lineterminator="\r\n").encode("utf-8-sig"),
        "Wines of 1991,,\n\n" + plain.replace(",", " , ").replace("\n", ",,\n") + ",,,\n",
        plain.replace("cultivar", "Cultivar").replace("ê", "e\u0302"),
        thousands,
        frame.iloc[:, ::-1],
    ):
        assert_same(read(content), clean)
    numbered = {"label": "7", "columns": {"client": "5", "split": "16"}}
    assert_same(read(frame.sort_index(axis=1).to_csv(index=False, header=False), **numbered), clean)
    assert_same(read(frame.to_csv(index=False, na_rep="-999.0"), missing=[-999]), clean)


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1.234,5", ",", 1234.5),
        ("1\u00a0234,5", ",", 1234.5),
        ("\u22121,5E+2", ",", -150),
        ("12 %", ".", 12),
        ("1,5", ".", None),
        ("18_25", ".", None),
        ("1.2.3", ".", None),
    ],
)
def test_numbers(cell, mark, value):
    assert number(cell, mark) == value


def test_ids_and_constants_are_left_out_and_named(read):
    frame, count = wines(), len(wines())
    more = {"n": range(count), "WineId": 7 * np.arange(count), "year": 1991, "empty": None}
    more |= {"name": [f"wine {i}" for i in range(count)]}
    found = read(frame.assign(**more))
    assert_same(found, read(frame))
    notes = " ".join(found[1]["notes"])
    assert "not used: n, name, WineId." in notes
    assert "not used: empty, year." in notes
    kept = read(frame.assign(**more), numeric="n", categorical="magnesium", ignore="cask")
    kinds = {one["name"]: "categories" in one for one in kept[1]["encoding"]}
    assert (kinds["n"], kinds["magnesium"], "cask" in kinds) == (False, True, False)


def test_splits_may_name_a_client(read):
    arrays, info = read(wines(), columns={"split": None}, ignore="split", splits={"test": "west"})
    assert (info["clients"], info["groups"]) == (["north", "south"], ["west"])
    assert len(arrays["test_labels"]) == sum(wines()["client"] == "west")


def with_cell(column, value, row=4):
    frame = wines().astype(object)
    frame.loc[row, column] = value
    return frame


def many_categories(columns, count):
    rows = np.arange(3 * count)
    cells = {f"c{i}": [f"k{row % count}" for row in rows] for i in range(columns)}
    return pd.DataFrame(cells | {"cultivar": rows % 2})


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: with_cell("hue", "-inf"), {}, "line 6, has '-inf' in the column 'hue'"),
        (lambda: with_cell("hue", "<0.5"), {}, "line 6, has '<0.5'"),
        (lambda: with_cell("hue", "1,5"), {}, "decimals or thousands"),
        (lambda: with_cell("hue", 1e300), {}, "'hue' has values too large"),
        (lambda: with_cell("hue", 1e100, 0), {}, "'hue' has values too large"),
        (lambda: with_cell("cultivar", "new", 0), {}, "not among the training classes: new"),
        (lambda: with_cell("split", "later"), {}, "has the splits later"),
        (lambda: wines().to_csv() + "Total,5\n", {}, "line 180, has 2 cells"),
        (lambda: wines().rename(columns={"hue": "Ash"}), {}, "two columns named 'ash'"),
        (lambda: 'x,cultivar\n"1,234",a\n"2,500",b\n', {}, "decimals or thousands"),
        (lambda: "x;cultivar\n" + "950;a\n1.200;b\n" * 9, {}, "1.200.*decimals or thousands"),
        (lambda: "x,cultivar\n" + "1,a\n1,b\n" * 9, {}, "nothing to learn from"),
        (lambda: "x,cultivar\n", {}, "no rows"),
        (wines, {"label": "kind"}, "no column 'kind'"),
        (wines, {"label": "hue"}, "they are not classes"),
        (wines, {"ignore": "hues"}, "no such column.*hue"),
        (wines, {"pixel_range": [0, 1]}, "no use for --pixel-range"),
        (lambda: many_categories(1, 1100), {}, "categories, and the limit is 1,000"),
        (lambda: many_categories(27, 1000), {}, "features per sample, and the limit is 20,000"),
    ],
)
def test_refusals(read, make, settings, message):
    with pytest.raises(UserError, match=message):
        read(make(), **settings)


def test_an_npz_is_read_as_the_same_table(read, tmp_path):
    frame, file = wines().drop(columns=["cask", "client"]), tmp_path / "wine.npz"
    arrays = {}
    for part, rows in frame.groupby("split"):
        arrays[f"x_{part}"] = rows.iloc[:, :13].sort_index(axis=1).to_numpy()
        arrays[f"y_{part}"] = rows["cultivar"].to_numpy(str)
    np.savez(file, **arrays)
    assert_same(vectors_in(file, {}), read(frame))
    raw = vectors_in(file, {"scale": "none"})[0]["test_images"]
    np.testing.assert_allclose(raw[:, 0], arrays["x_test"][:, 0], rtol=1e-6)
    assert "13 columns, which give 14 features:" in describe(file, None, {})
    with pytest.raises(UserError, match="this needs images"), open_directly(file, {}):
        pass
    infinite = np.where(arrays["x_test"] == 14.23, np.inf, arrays["x_test"])
    for test, message in ((infinite, r"infinite value at \[0, 1\]"), (raw, "rows of 13 numbers")):
        np.savez(file, **arrays | {"x_test": test})
        with pytest.raises(UserError, match=message):
            vectors_in(file, {})


def test_features_beside_images_are_not_used(tmp_path):
    images, file = np.zeros((4, 8, 8), np.uint8), tmp_path / "both.npz"
    np.savez(file, images=images, labels=[0, 1, 0, 1], features=np.eye(4))
    with open_directly(file, {}) as (source, _):
        assert source.notes == ["Its arrays features are not used."]


def test_a_column_called_group_can_be_a_feature_or_be_ignored(read):
    frame = wines().rename(columns={"cask": "Group"})  # it has gaps
    assert "Group" in read(frame, categorical="group")[1]["missing"]
    assert read(frame, ignore="Group")[1]["groups"] == ["north", "south", "west"]


def test_a_split_under_another_name_is_pointed_out(read):
    assert "looks like a split" not in str(read(wines())[1]["notes"])
    notes = read(wines().rename(columns={"split": "set"}))[1]["notes"]
    assert "The column 'set' looks like a split" in str(notes)
