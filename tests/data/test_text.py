import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.readers import text
from oneshot_fl.errors import UserError

AWKWARD = [
    'She said, "no", and left',
    "first line\nsee example.com, or call\n\nlast line",
    'a list:\none, "two"',
    "None",
    "1.0",
    "Grüße; 你好\tthere",
    "# not a comment",
    "=SUM(A1)",
]
ROWS = [(one, "ab"[i % 2]) for i, one in enumerate(AWKWARD)]


def write(path, rows, header=("text", "label"), **dialect):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding=dialect.pop("encoding", "utf-8")) as file:
        csv.writer(file, **dialect).writerows([header, *rows])
    return path


def read(path, **options):
    return text.read(path, ReadOptions(**{"text": "text"} | options))


def numbered(count, *more):
    return [(f"text {i}", "ab"[i % 2], *(each(i) for each in more)) for i in range(count)]


def test_every_form_of_a_table_gives_the_same_texts(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["Text", "label"])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "indexed.csv.gz")
    (tmp_path / "a.json.gz").write_bytes(
        gzip.compress(json.dumps(frame.to_dict("records")).encode())
    )
    write(tmp_path / "excel.csv", ROWS, delimiter=";", encoding="utf-8-sig")
    write(tmp_path / "wide.tsv", ROWS, delimiter="\t", encoding="utf-16")
    write(tmp_path / "quoted.csv", [row[::-1] for row in ROWS], ("label", "text"), quoting=1)
    for path in tmp_path.iterdir():
        samples = read(path)
        assert samples.columns["text"].tolist() == AWKWARD, path.name
        assert (samples.labels.tolist(), samples.notes) == ([0, 1] * 4, [])


def test_a_folder_gives_the_parts_and_only_training_rows_need_clients(tmp_path):
    rows = numbered(12, lambda i: f"site {i % 3}")
    write(tmp_path / "train-00000-of-00002.csv", rows[:4], ("text", "label", "client"))
    write(tmp_path / "train-00001-of-00002.csv", rows[4:8], ("text", "label", "client"))
    write(tmp_path / "test.tsv", [row[:2] for row in rows[8:]], delimiter="\t")
    (tmp_path / "categories.json").write_text('["a", "b"]')
    parts, arrays, info = text.divided_texts("mine", tmp_path, read(tmp_path), {})
    assert [*parts["train"], *parts["test"]] == [row[0] for row in rows]
    assert arrays["train_clients"].tolist() == [i % 3 for i in range(8)]
    assert "groups" not in info

    write(tmp_path / "train_small.csv", rows[:4], ("text", "label", "client"))
    with pytest.raises(UserError, match="one table for each part"):
        read(tmp_path)
    assert len(read(tmp_path, splits={"train": "train_small", "test": "test"}).train) == 4


def test_empty_texts_are_counted_and_copies_stay_on_one_side(tmp_path):
    rows = numbered(40)
    rows += [(f" TEXT  {i}", "ab"[i % 2]) for i in range(40)] + [("", "a"), (" \n", "b")]
    path = write(tmp_path / "a.csv", rows)
    parts, arrays, info = text.divided_texts("mine", path, read(path), {})
    train, test = ({one.split()[1] for one in parts[part]} for part in ("train", "test"))
    assert (len(train), len(test), train & test) == (32, 8, set())
    assert len(np.unique(arrays["train_units"])) == 32
    assert info["notes"][0] == "2 rows have no text, and are left out."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": "txet"}, "`text` names 'txet'.*no such column"),
        ({"label": "intent"}, "no column 'intent'"),
        ({"text": "label"}, "both name"),
        ({"scale": "none"}, "no use for `scale`"),
    ],
)
def test_wrong_options_are_named(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / "a.csv", ROWS), **options)


def test_a_stray_quote_that_swallows_rows_is_refused(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text('text\tlabel\nfine\ta\n"odd start\tb\nlost\ta\n5" disk\tb\nfine too\tb\n')
    with pytest.raises(UserError, match="line 3, opens a quote"):
        read(path)
