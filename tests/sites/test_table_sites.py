"""Sites with tables, against scikit-learn on the pooled rows."""

import json
import re
import shlex

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from checkout import ROOT
from pipeline import results, run_all
from site_world import command
from sklearn.datasets import load_breast_cancer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from oneshot_fl import api
from oneshot_fl.errors import UserError
from oneshot_fl.methods.heads import privacy
from oneshot_fl.methods.heads.statistics import Statistics

CLASSES = ["benign", "malign", "unclear"]
RANGES = {
    "age": [20, 80],
    "dose": [0, 0.01],
    "weight": [4e4, 1e5],
    "ward": ["A1", "B2", "café", "no"],
}
PRIVATE = {"label": "dx", "epsilon": 8, "classes": CLASSES, "ranges": RANGES}


def patients(count, seed, wards=("A1", "B2", "café"), classes=3, shift=0, gaps=()):
    draw = np.random.default_rng(seed)
    labels = draw.integers(classes, size=count)
    columns = {
        "age": draw.normal(40 + shift + 9 * labels, 8).round(3),
        "dose": draw.normal(0.004 + 0.002 * (labels == 1), 0.001).round(7),
        "weight": draw.normal(7e4 + 500 * shift, 1e4, count).round(1),
        "ward": np.array(wards, object)[(labels + draw.integers(2, size=count)) % len(wards)],
    }
    frame = pd.DataFrame(columns | {"dx": np.array(CLASSES)[labels]})
    for column in gaps:
        frame.loc[draw.random(count) < 0.15 + 0.1 * labels, column] = None
    return frame


@pytest.fixture(autouse=True)
def own_machine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def send(frame, name, **options):
    frame.to_csv(f"{name}.csv", index=False)
    usual = PRIVATE if "epsilon" in options else {"label": "dx", "exact": True}
    return api.contribute(f"{name}.csv", f"{name}.st", force=True, **usual | options)


@pytest.fixture
def pooled():
    """Three sites that agree on nothing but the columns."""
    north = patients(120, 0, gaps=["age", "ward"])
    south = patients(90, 1, ["B2", "no"], classes=2, shift=8, gaps=["dose"])
    west = patients(60, 2, classes=1, shift=-5).assign(weight=np.nan, dose=0.005)
    send(north.assign(PatientId=range(120)), "north")
    typed = south.assign(dx=south["dx"].str.upper() + ".", ward=south["ward"].replace("B2", "b2"))
    typed = typed.rename(columns={"age": "AGE", "dx": "Diagnosis"}).iloc[:, ::-1].fillna(-999)
    typed.to_csv("south.csv", sep=";", decimal=",", index=False)
    flags = "--label", "diagnosis", "--missing", "-999", "--exact"
    command("contribute", "south.csv", "--out", "south.st", *flags)
    west.to_parquet("west.parquet")
    api.contribute("west.parquet", "west.st", label="dx", exact=True)
    patients(200, 3, ["A1", "B2", "café", "no", "new"], gaps=RANGES).to_csv("new.csv", index=False)
    return pd.concat([north, south, west])


def encoded(frame, like):
    numbers, wards = like[["age", "dose", "weight"]], sorted(set(like["ward"].fillna("")))
    scaled = ((frame[numbers.columns] - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    one_hot = frame["ward"].fillna("").to_numpy()[:, None] == wards
    return np.hstack([scaled, frame[numbers.columns].isna(), one_hot]).astype(float)


def test_the_joined_head_is_scikit_learns_on_the_pooled_rows(pooled):
    rows, new = encoded(pooled, pooled), encoded(pd.read_csv("new.csv"), pooled)
    files = ["north.st", "south.st", "west.st"]
    printed = command("combine", *files, "--out", "m.st", "--shrinkage", 0.1, "--temperature", 1)
    assert "270 rows" in printed and "Warning" not in printed
    lda = LinearDiscriminantAnalysis("lsqr", 0.1).fit(rows, pooled["dx"])
    labels = api.predict("m.st", "new.csv")
    assert list(labels["label"]) == list(lda.predict(new))
    np.testing.assert_allclose(labels["confidence"], lda.predict_proba(new).max(1), atol=1e-5)
    accuracy = lda.score(new, labels["true_label"])
    assert f"{accuracy:.2%} on 200 rows" in command("predict", "m.st", "new.csv", "--out", "l.csv")
    scored = command("evaluate", "m.st", "new.csv", "--against", "south.st")
    assert f"accuracy {accuracy:.1%}" in scored and "Against south.st" in scored
    assert "Columns: AGE, dose, ward, weight." in command("inspect", "m.st")

    api.combine(files, "m.st", method="ridge_head", shrinkage=0.2, temperature=1)
    ridge = Ridge(0.25 * len(rows) * rows.var(0).mean()).fit(rows, pd.get_dummies(pooled["dx"]))
    scores = np.exp(ridge.predict(new))
    expected = scores.max(1) / scores.sum(1)
    np.testing.assert_allclose(api.predict("m.st", "new.csv")["confidence"], expected, atol=1e-5)


def test_exported_models_equal_predict(pooled, tmp_path, capsys):
    api.combine(["north.st", "south.st", "west.st"], "exact.st")
    api.combine([send(patients(400, 4), "p", epsilon=8).path, "north.st"], "private.st")
    top = {"datasets": {"own": {"path": tmp_path / "north.csv", "label": "dx"}}}
    whole = {"dataset": "own", "train_size": None, "test_size": None, "model": "mlp"}
    (network,) = results(run_all(tmp_path, {"methods": ["average"]}, top=top, **whole))
    new = pd.read_csv("new.csv")
    new.loc[0, ["age", "ward"]], new.loc[1, "dose"] = (150, "CAFÉ"), -999
    new.to_csv("new.csv", index=False)
    page = (ROOT / "docs/sites.md").read_text(encoding="utf-8")
    *_, script = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    for model in ("exact.st", "private.st", network.path):
        assert "`numbers` and `categories`" in command("export", model, "--out", "model.onnx")
        about = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
        spelt = {name.lower(): name for name in json.loads(about["numbers"])}
        new.rename(columns=spelt).to_csv("new_wines.csv", index=False)
        exec(script, found := {})
        expected = api.predict(model, "new.csv")
        assert list(found["labels"]) == list(expected["label"])
        np.testing.assert_allclose(found["probabilities"].max(1), expected["confidence"], atol=1e-4)


def test_nothing_is_written_until_the_owner_chooses_and_both_commands_work(tmp_path):
    patients(60, 0).to_csv("my site.csv", index=False)
    with pytest.raises(UserError, match=r"(?s)these 60 rows.*label='dx', exact=True.*ranges="):
        api.contribute("my site.csv", "a.st", label="dx")
    printed = command("contribute", "my site.csv", "--label", "dx", "--out", "a.st", fails=True)
    assert [file.name for file in tmp_path.iterdir()] == ["my site.csv"]
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    ranges = "age: [20, 60]\r\nWard:\r\n  - a1\r\n  - no\r\n  - café\r\n"
    (tmp_path / "ranges.yaml").write_text(ranges, encoding="utf-16")
    exact, private = (shlex.split(line)[1:] for line in printed.splitlines() if "--out" in line)
    assert "of ward: A1, B2, café" in command(*exact)
    printed = command(*private, "--force")
    assert "of Ward: (missing), a1, café, no" in printed
    assert "not in `--ranges`: 'dose', 'weight'" in printed
    assert re.search(r"clipped or taken as unknown: 'age' \(\d+\), 'Ward' \(\d+\)", printed)


def test_what_sets_a_few_people_apart_leaves_no_trace():
    frame = patients(100, 0).assign(flag=0.0, score=np.nan)
    usual = frame["ward"].mode()[0]
    frame.loc[:1, "ward"], frame.loc[2, "age"] = usual, frame["age"].drop(2).mean()
    plain = send(frame, "plain")
    frame.loc[:1, "ward"], frame.loc[2, "age"] = "royal suite", np.nan
    frame.loc[3, "flag"], frame.loc[4:5, "score"] = 1, [17.5, 19.5]
    odd = send(pd.concat([frame, patients(4, 1).assign(dx="leprosy")]), "odd")
    assert odd.header.classes == CLASSES
    for name, values in plain.arrays.items():
        np.testing.assert_allclose(odd.arrays[name], values, atol=1e-5)
    assert b"royal" not in odd.path.read_bytes()
    assert b"royal" in send(frame, "kept", min_class_size=1).path.read_bytes()


def test_someone_with_many_rows_is_no_category():
    frame, people = patients(200, 0), np.repeat([f"Person {n}" for n in range(25)], 8)
    frame.loc[:7, "ward"] = "royal suite"
    content = send(frame.assign(patient=people, Name=people), "a").path.read_bytes()
    assert b"Person" not in content and b"royal" not in content and b"B2" in content


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop(columns="age"), {}, r"b\.st lacks the column 'age' of a\.st"),
        (lambda rows: rows.assign(ward=range(500, 0, -5)), {}, "read 'ward' as numbers"),
        (lambda rows: rows, {"epsilon": 8, "ranges": RANGES | {"age": [0, 99]}}, "differ in 'age'"),
    ],
)
def test_sites_that_disagree_on_a_column_are_named(change, options, message):
    first = send(patients(100, 0), "a", **{"epsilon": 8} if options else {})
    with pytest.raises(UserError, match=message):
        api.combine([first.path, send(change(patients(100, 1)), "b", **options).path], "m.st")


def test_the_server_warns_of_other_units_and_drops_a_column_that_names_the_sites():
    south = patients(100, 1).assign(hospital="Mercy", weight=lambda rows: rows["weight"] / 1000)
    files = [send(patients(100, 0).assign(hospital="Grace"), "a").path, send(south, "b").path]
    model = api.combine(files, "m.st")
    assert [note for note in model.notes if "units differ" in note and "'weight'" in note]
    assert not re.search(b"Mercy|Grace", model.path.read_bytes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 1, "ranges": None}, "give `--ranges FILE`"),
        ({"epsilon": 1, "ranges": {"age": [9, 1]}}, "the lower first"),
        ({"epsilon": 1, "ranges": {"age": 9}}, "no list for 'age'"),
        ({"epsilon": 1, "ranges": {"height": [1, 9]}}, "lacks .*height"),
        ({"epsilon": 1, "ranges": {"dx": CLASSES}}, "'dx' is no feature"),
        ({"epsilon": 1, "classes": CLASSES[:2]}, "not in `--classes`: 'unclear'"),
        ({"ranges": RANGES}, "is for `--epsilon`"),
        ({"kind": "model"}, "`--kind` is not for rows"),
        ({"label": "diagnosis"}, "has no column 'diagnosis'"),
    ],
)
def test_mistakes_are_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        send(patients(50, 0), "a", **options)
    assert not (tmp_path / "a.st").exists()


@pytest.mark.parametrize("options", [{}, {"epsilon": 100}], ids=["exact", "private"])
def test_no_row_counts_twice(options, monkeypatch, capsys):
    rows, more = patients(100, 0, gaps=["age"]), patients(20, 1)
    api.combine([send(rows, "a", **options).path.rename("old.st")], "m.st")
    mixed = pd.concat([rows[:3], more]).sample(frac=1, random_state=0).iloc[:, ::-1]
    mixed.assign(note="x").to_csv("mixed.csv", sep=";", decimal=",")
    assert api.evaluate("m.st", "mixed.csv")["samples"][0] == 20
    assert "3 of the 23 samples are left out" in capsys.readouterr().err
    printed = command("predict", "m.st", "mixed.csv", "--out", "labels.csv")
    assert "made from 3 of these rows" in printed and "on 20 rows" in printed
    with pytest.raises(UserError, match="All 100 samples"):
        api.evaluate("m.st", "a.csv")
    send(mixed, "moved", **options)
    assert ("up to ε = 200" in capsys.readouterr().err) == bool(options)
    with pytest.raises(UserError, match="count twice"):
        api.combine(["old.st", "moved.st"], "twice.st")
    send(pd.concat([rows, more[:1]]), "a", **options)
    monkeypatch.setenv("XDG_STATE_HOME", "/nonexistent")
    with pytest.raises(UserError, match="count twice"):
        api.combine(["old.st", "a.st"], "twice.st")


@pytest.mark.parametrize("step", [1, 5, 40])
def test_rows_that_are_equal_by_chance_are_different_people(step):
    def coarse(seed):
        rows = patients(150, seed)
        return rows.assign(
            age=rows["age"] // step,
            dose=rows["dose"] > 0.005,
            weight=rows["weight"] // (2e3 * step),
        )

    api.combine([send(coarse(seed), f"site{seed}").path for seed in range(3)], "m.st")
    assert len(coarse(0).merge(coarse(3), on=list(RANGES)))
    coarse(3).to_csv("new.csv", index=False)
    assert api.evaluate("m.st", "new.csv")["samples"][0] == 150
    with pytest.raises(UserError, match="All 150 samples"):
        api.evaluate("m.st", "site0.csv")


ADDED = ["50,0.004,7e4,new ward,benign,train", "1e30,-5,,A1,Malign.,train", ",,,,benign,train"]
ADDED += ['"1,5",0.004,7e4,A1,benign,train', "old,1,1,1,benign,train", "1,1,1,A1,,train"]
ADDED += [
    "1,1,1,A1,-1,train",
    "1,1,1,A1,benign,test",
    "1,1,1,a1,benign,other",
    "1,1,1,é,benign,train",
]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_more_row_changes_a_private_file_by_that_row_alone(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr("oneshot_fl.sites.contribute.from_system", lambda _: lambda exact, _: exact)
    before = send(patients(30, 0).assign(split="train"), "a", epsilon=1)
    rows, changes = (tmp_path / "a.csv").read_bytes(), []
    for row in ADDED:
        (tmp_path / "a.csv").write_bytes(rows + row.encode(encoding))
        try:
            after = api.contribute("a.csv", "a.st", force=True, **PRIVATE | {"epsilon": 1})
        except UserError:
            continue
        assert after.header == before.header
        one, other = (privacy.as_vector(Statistics(**file.arrays)) for file in (before, after))
        changes.append(np.linalg.norm(other - one))
    assert len(changes) == 7 - (encoding == "cp1252")
    assert 1.3 < max(changes) <= privacy.SENSITIVITY + 1e-9


def test_a_private_model_is_near_the_exact_one_and_takes_exact_files_too(monkeypatch):
    seeded = privacy.from_generator(np.random.default_rng(0))
    monkeypatch.setattr("oneshot_fl.sites.contribute.from_system", lambda _: seeded)
    sites = [patients(500, seed, gaps=["age", "ward"]) for seed in range(3)]
    patients(1000, 9, gaps=["age"]).to_csv("new.csv", index=False)
    exact = [send(rows, f"exact{n}").path for n, rows in enumerate(sites)]
    private = [send(rows, f"private{n}", epsilon=8).path for n, rows in enumerate(sites)]
    found = []
    for files in (exact, private, [*exact[:2], private[2]]):
        labels = api.predict(api.combine(files, "m.st").path, "new.csv")
        found.append(np.mean(labels["label"] == labels["true_label"]))
        assert abs(labels["confidence"].mean() - found[-1]) < 0.1
    assert found[0] > 0.8 and min(found) > found[0] - 0.05


def test_no_model_is_written_of_a_table_that_noise_drowns(monkeypatch):
    seeded = privacy.from_generator(np.random.default_rng(0))
    monkeypatch.setattr("oneshot_fl.sites.contribute.from_system", lambda _: seeded)
    cancer = load_breast_cancer(as_frame=True)
    rows = cancer.data.assign(dx=np.array(CLASSES)[cancer.target])
    agreed = {
        "classes": CLASSES[:2],
        "ranges": rows.iloc[:, :-1].agg(["min", "max"]).to_dict("list"),
    }
    files = [send(rows[n::6], f"site{n}", epsilon=1, **agreed).path for n in range(3)]
    with pytest.raises(UserError, match=r"drowns every class.* rows in a class"):
        api.combine(files, "m.st")


def test_vectors_in_a_column_or_in_an_npz_file():
    draw = np.random.default_rng(0)
    labels = draw.integers(3, size=150)
    vectors = (draw.normal(size=(3, 12))[labels] + 2 * draw.normal(size=(150, 12))).round(3)
    for n, rows in enumerate(np.split(np.arange(150), 3)):
        np.savez(f"{n}.npz", features=vectors[rows], labels=labels[rows])
        table = pd.DataFrame({"x": map(str, vectors[rows].tolist()), "label": labels[rows]})
        table.to_csv(f"{n}.csv", index=False)
    scaled = (vectors - vectors[:100].mean(0)) / vectors[:100].std(0)
    lda = LinearDiscriminantAnalysis("lsqr", 0.1).fit(scaled[:100], labels[:100])
    for end, reading in (("npz", {}), ("csv", {"label": "label"})):
        files = [
            api.contribute(f"{n}.{end}", f"{n}{end}.st", exact=True, **reading).path for n in "01"
        ]
        api.combine(files, end, shrinkage=0.1, temperature=1)
        expected = lda.predict_proba(scaled[100:]).max(1)
        np.testing.assert_allclose(api.predict(end, f"2.{end}")["confidence"], expected, atol=1e-5)
