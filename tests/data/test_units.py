"""Copies of a sample, and the samples of one patient, stay on one side of every split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from oneshot_fl.config.datasets import BUILT_IN, DatasetFacts
from oneshot_fl.data.direct import open_directly, vectors_in
from oneshot_fl.data.partition import held_out, iid
from oneshot_fl.data.preview import preview
from oneshot_fl.data.subset import stratified_split
from oneshot_fl.data.summary import summarize_arrays
from oneshot_fl.data.units import are_tied, copied_rows, first_equal, joined_units
from oneshot_fl.errors import UserError
from oneshot_fl.stages.validation import scored_half

from .writers import prepared

KINDS = ["images.csv", "images.npz", "table.csv", "vectors.npz"]
PATIENTS = np.arange(400) // 4


def cases(patients, jitter=0):
    """48 values for each sample, of which the first two spell its patient, and a random label."""
    draw = np.random.default_rng(0)
    values = draw.integers(0, 250, (patients.max() + 1, 48))[patients]
    values += draw.integers(0, jitter + 1, values.shape)
    values[:, 0], values[:, 1] = divmod(patients, 256)
    return values.astype(np.uint8), draw.integers(0, 2, patients.max() + 1)[patients]


def written(folder, kind, values, labels, **columns):
    path, images = folder / kind, values.reshape(-1, 4, 4, 3)
    if kind.endswith("npz"):
        arrays = {"images": images if kind == "images.npz" else values, "labels": labels}
        split = columns.pop("split", np.full(len(labels), "train"))
        arrays |= {f"{key}s": own for key, own in columns.items()}
        np.savez(path, **{f"{p}_{k}": a[split == p] for k, a in arrays.items() for p in {*split}})
        return path
    frame = pd.DataFrame(values + 0.5).add_prefix("x")
    if kind == "images.csv":  # a copy need not have the same bytes
        frame = pd.DataFrame({"path": [f"{i}.{('png', 'bmp')[i % 2]}" for i in range(len(labels))]})
        for name, image in zip(frame["path"], images, strict=True):
            Image.fromarray(image).save(folder / name)
    frame.assign(label=labels, **columns).to_csv(path, index=False)
    return path


def read(path):
    """The prepared arrays and header, and the patient of each sample by part."""
    if path.stem == "images":
        arrays, info = prepared("mine", path, image_size=4)
    else:
        arrays, info = vectors_in(
            path, {"scale": "none"} | ({"label": "label"} if path.suffix == ".csv" else {})
        )
    has_high_byte = "encoding" not in info or info["encoding"][0]["name"] in ("0", "x0")
    patients = {}
    for part in ("train", "test"):
        flat = arrays[f"{part}_images"].reshape(len(arrays[f"{part}_labels"]), -1).astype(int)
        patients[part] = 256 * flat[:, 0] + flat[:, 1] if has_high_byte else flat[:, 0]
    return arrays, info, patients


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("tie", ["group", "copies"])
def test_a_drawn_test_split_keeps_patients_whole(tmp_path, kind, tie):
    columns = {"group": PATIENTS} if tie == "group" else {}
    values, labels = cases(PATIENTS, jitter=3 * bool(columns))
    arrays, _, patients = read(written(tmp_path, kind, values, labels, **columns))
    assert not set(patients["train"]) & set(patients["test"])
    assert len(patients["train"]) + len(patients["test"]) == 400
    assert np.abs(np.bincount(arrays["test_labels"]) - np.bincount(labels) / 5).max() <= 3
    assert (arrays["train_units"] == first_equal(patients["train"].tolist())).all()


@pytest.mark.parametrize("kind", ["images.npz", "table.csv"])
@pytest.mark.parametrize(
    "columns",
    [{}, {"group": np.arange(100) % 19}, {"client": np.arange(100) % 20}],
    ids=["plain", "few groups", "many clients"],
)
def test_data_with_no_ties_has_the_plain_split_and_no_further_array(tmp_path, kind, columns):
    values, labels = cases(np.arange(100))
    arrays, _, patients = read(written(tmp_path, kind, values, labels, **columns))
    assert patients["test"].tolist() == stratified_split(labels)[1].tolist()
    assert "train_units" not in arrays


@pytest.mark.parametrize("kind", ["images.csv", "table.csv"])
def test_a_column_named_after_patients_is_their_group(tmp_path, kind):
    ids = {
        "lesion_id": np.arange(400) // 2,
        "PatientID": [f"p{n}" for n in PATIENTS[:-4]] + [""] * 4,
    }
    path = written(tmp_path, kind, *cases(PATIENTS, jitter=3), **ids)
    _, info, patients = read(path)
    assert set(patients["train"]) & set(patients["test"]) <= {99}  # who has no name
    assert "'patientid' is taken for `group`" in " ".join(info["notes"]).lower()
    if kind == "table.csv":
        for reading in ({"columns": {"group": None}}, {"categorical": ["PatientID", "lesion_id"]}):
            arrays, info = vectors_in(path, {"label": "label"} | reading)
            assert "train_units" not in arrays and "PatientID" in info["missing"]


def test_a_column_that_repeats_the_label_is_no_feature(tmp_path):
    values, labels = cases(np.arange(200))
    nearly = np.where(np.arange(200) % 50 == 49, 2, labels)
    more = {"label_text": np.array(["no", "yes"])[labels], "code": 7 - labels, "nearly": nearly}
    path = written(tmp_path, "table.csv", values, labels, **more)
    for reading, used in (({}, {"nearly"}), ({"numeric": ["code"]}, {"nearly", "code"})):
        assert vectors_in(path, {"label": "label"} | reading)[1]["missing"].keys() & more == used


def test_every_client_keeps_a_patient(tmp_path):
    clients = np.minimum(PATIENTS, 60)
    path = written(tmp_path, "vectors.npz", *cases(PATIENTS, 3), group=PATIENTS, client=clients)
    _, info, patients = read(path)
    assert len(info["clients"]) == 61 and patients["test"].min() >= 60


@pytest.mark.parametrize("kind", KINDS)
def test_training_copies_of_a_given_test_part_are_left_out(tmp_path, kind):
    numbers, split = np.r_[:60, 50:55, 50:70], np.repeat(["train", "test"], [65, 20])
    arrays, info, patients = read(written(tmp_path, kind, *cases(numbers), split=split))
    assert sorted(patients["train"]) == [*range(50)]
    assert sorted(patients["test"]) == [*range(50, 70)]
    assert any(note.startswith("15 of its training") for note in info["notes"])
    assert not summarize_arrays(arrays, info)["warnings"]


def test_a_class_of_copies_alone_is_refused(tmp_path):
    numbers, split = np.r_[:20, :20], np.repeat(["train", "test"], 20)
    with pytest.raises(UserError, match=r"copies of test images\. That leaves none of the classes"):
        read(written(tmp_path, "images.npz", *cases(numbers), split=split))


@pytest.mark.parametrize("kind", ["images.npz", "table.csv"])
def test_a_patient_on_both_sides_of_a_given_split(tmp_path, kind):
    def with_test(chosen):
        split = np.where(chosen, "test", "train")
        return read(written(tmp_path, kind, *cases(PATIENTS, 3), group=PATIENTS, split=split))

    _, info, patients = with_test(np.arange(400) >= 323)
    assert (patients["train"].max(), len(patients["test"])) == (79, 77)
    assert any(note.startswith("3 of its training") for note in info["notes"])
    arrays, info, patients = with_test(np.arange(400) % 4 == 0)  # a split within every group
    assert len(patients["train"]) == 300
    assert "100 of its 100 test groups" in summarize_arrays(arrays, info)["warnings"][0]


@pytest.mark.parametrize(("name", "is_whole"), [("mnist", False), ("mine", True)])
def test_a_benchmark_keeps_its_copies(tmp_path, monkeypatch, name, is_whole):
    images = cases(np.r_[:30, :5, :10])[0][:, :16].reshape(-1, 4, 4)
    labels = (np.r_[:30, :5, :10] % 10).astype(np.uint8)
    for prefix, span in (("train", slice(35)), ("t10k", slice(35, None))):
        for what, values in (("images-idx3", images[span]), ("labels-idx1", labels[span])):
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (tmp_path / f"{prefix}-{what}-ubyte").write_bytes(header + values.tobytes())
    assert len(prepared("mine", tmp_path, image_size=4)[0]["train_labels"]) == 20
    if is_whole:
        monkeypatch.setitem(BUILT_IN, "mnist", DatasetFacts(35, 10, 10))
    arrays, _ = prepared(name, tmp_path, image_size=4)
    assert len(arrays["train_labels"]) == 35 and "train_units" not in arrays


@pytest.mark.parametrize("decoded", [3000, 10])
def test_inspect_tells_what_a_run_does(tmp_path, monkeypatch, decoded):
    monkeypatch.setattr("oneshot_fl.data.preview._MOST_DECODED", decoded)
    numbers = np.r_[:40, :20]
    path = written(tmp_path, "images.csv", *cases(numbers))
    with open_directly(path, {}) as (source, format):
        seen = preview("mine", "it", source, format).summary
    run = summarize_arrays(*read(path)[:2])
    assert "copies" in run["notes"][0]
    assert all(seen[key] == run[key] for key in ("class_counts", "notes", "warnings"))


@pytest.mark.parametrize(("columns", "values"), [(3, 4), (10, 2), (10, 4), (2, 300)])
def test_rows_that_are_equal_by_chance_are_no_copies(columns, values):
    table = np.random.default_rng(0).integers(0, values, (columns, 5000))
    assert np.unique(table, axis=1).shape[1] < 5000
    assert not are_tied(copied_rows(table, table[0] % 2))


def test_equal_rows_of_different_classes_show_chance():
    """Twelve columns that all follow from one of 200 products."""
    draw = np.random.default_rng(0)
    table = draw.integers(0, 50, (12, 200))[:, draw.integers(0, 200, 3000)]
    assert not are_tied(copied_rows(table, draw.integers(0, 2, 3000)))


def test_copies_are_told_from_chance_in_one_table():
    table = np.random.default_rng(0).random((8, 1000))
    table[:, 700:], table[:, 600:700], table[0, [0, 600]] = 0, table[:, :100], np.nan
    expected = np.r_[:600, :100, 700:1000]
    assert (copied_rows(table, np.zeros(1000, int))[:700] == expected[:700]).all()
    sparse = np.random.default_rng(0).random((40, 1000)) < np.linspace(0, 0.3, 1000) ** 2
    sparse[:, 900:950] = sparse[:, 950:]
    found = copied_rows(sparse, np.zeros(1000, int))
    assert not are_tied(found[:500]) and (found[950:] == np.r_[900:950]).mean() > 0.5


def test_a_copy_joins_two_patients_but_a_blank_slice_does_not_join_all():
    copies = np.arange(400)
    copies[::4], copies[9] = 0, 5
    expected = np.where(PATIENTS == 2, 4, 4 * PATIENTS)
    assert (joined_units(copies, 4 * PATIENTS) == expected).all()


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.integers(1, 12), st.integers(1, 6), st.sampled_from([0.1, 0.3]), st.integers(0, 99))
def test_hold_outs_and_their_halves_are_whole_across_clients(clients, size, share, seed):
    units = first_equal(np.random.default_rng(seed).integers(0, 600 // size, 600).tolist())
    parts, owners = iid(units, clients, seed), np.empty(600, int)
    for client, indices in enumerate(parts):
        owners[indices] = client
    held = held_out(parts, owners, units, share, seed)
    assert not set(units[held]) & set(units[~held])
    assert set(owners[held]) == set(owners[~held]) == set(range(clients))
    assert held.mean() == pytest.approx(share, abs=0.05)
    scored = scored_half(owners[held], units[held], seed)
    assert not set(units[held][scored]) & set(units[held][~scored])
    assert set(owners[held][~scored]) == set(range(clients))
    assert scored.mean() == pytest.approx(0.5, abs=0.2)
