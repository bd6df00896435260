import json

import numpy as np

from oneshot_fl.data.summary import sample_sheet, summarize
from oneshot_fl.store.results import Result, save_result

from .writers import noise


def stored(tmp_path, info=None, **changed):
    arrays = {
        "train_images": noise(6, 8, 8, 3),
        "train_labels": np.array([0, 0, 0, 0, 1, 1]),
        "test_images": noise(3, 8, 8, 3, seed=1),
        "test_labels": np.array([0, 0, 0]),
    }
    save_result(tmp_path / "r", arrays | changed, {"classes": ["ant", "жук"]} | (info or {}))
    return Result(tmp_path / "r")


def test_counts_by_split_class_and_client(tmp_path):
    owners = np.array([0, 1, 1, 1, 0, 0])
    summary = summarize(stored(tmp_path, {"clients": ["n", "s"]}, train_clients=owners))
    assert json.loads(json.dumps(summary)) == summary
    assert summary["counts"] == {"train": 6, "test": 3}
    assert summary["class_counts"] == {"train": [4, 2], "test": [3, 0]}
    assert summary["client_counts"] == [[1, 2], [3, 0]]
    assert (summary["pixel_range"], summary["warnings"]) == ([0, 255], [])


def test_copies_and_dark_images_are_warned_of(tmp_path):
    train = noise(6, 8, 8, 3) // 16
    test = train[[5, 2, 0]]
    test[2, 0, 0, 0] ^= 1
    copies, dark = summarize(stored(tmp_path, train_images=train, test_images=test))["warnings"]
    assert copies.startswith("At 8 px, 2 of 3 test images have the pixels")
    assert "only 0 to 15" in dark


def test_the_sheet_has_a_row_for_each_class(tmp_path):
    images = np.zeros((6, 8, 8, 3), np.uint8)
    images[:4, ..., 0] = images[4:, ..., 2] = 255
    sheet = np.asarray(sample_sheet(stored(tmp_path, train_images=images)))
    red, blue = ((sheet == colour).all(-1).nonzero()[0] for colour in ((255, 0, 0), (0, 0, 255)))
    assert len(red) == 2 * len(blue) > 0
    assert red.max() < blue.min()
