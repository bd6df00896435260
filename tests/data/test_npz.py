"""The ranges, labels and shapes that arrays in an .npz file come in."""

import numpy as np
import pytest

from oneshot_fl.config.reading import ReadOptions
from oneshot_fl.data.direct import vectors_in
from oneshot_fl.data.prepare import prepare
from oneshot_fl.data.readers import npz
from oneshot_fl.errors import UserError
from oneshot_fl.store.results import fingerprint

IMAGES = np.random.default_rng(0).random((60, 6, 6), np.float32)
LABELS, BOTH = np.arange(60) % 2, [IMAGES, IMAGES[:, 0]]


@pytest.fixture
def read(tmp_path):
    def read(reading=None, **arrays):
        np.savez(path := tmp_path / "data.npz", **arrays)
        given = {"format": None, "train_size": None, "test_size": None, "image_size": 6}
        return vectors_in(path, reading or {}) or prepare(
            "mine", path=path, reading=ReadOptions.pick(reading or {}), **given
        )

    return read


def with_pixel(value):
    images = IMAGES.copy()
    images[7, 0, 0] = value
    return images


def test_a_pixel_a_little_above_one_is_clipped(read):
    arrays, info = read(images=with_pixel(1.02), labels=LABELS)
    assert fingerprint(arrays) == fingerprint(read(images=with_pixel(1), labels=LABELS)[0])
    assert "up to 1.02 are clipped" in info["notes"][0]


@pytest.mark.parametrize("value", [3, 200, -0.02])
def test_a_pixel_far_outside_asks_for_the_range(read, value):
    with pytest.raises(UserError, match=f"(from|to) {value}.*pixel_range"):
        read(images=with_pixel(value), labels=LABELS)
    arrays, info = read({"pixel_range": [0, 1]}, images=with_pixel(value), labels=LABELS)
    assert arrays["train_images"].mean() > 100 and info["pixel_range_given"] == (0, 1)


def test_parts_on_two_scales_are_refused(read):
    with pytest.raises(UserError, match="0 to 1 in one part"):
        read(x_train=IMAGES[:40] * 255, y_train=LABELS[:40], x_test=IMAGES[40:], y_test=LABELS[40:])


@pytest.mark.parametrize("samples", BOTH, ids=["images", "vectors"])
@pytest.mark.parametrize("none", [-1, np.nan])
def test_unlabelled_samples_are_left_out_and_counted(read, samples, none):
    kept, clients = np.arange(60) % 5 > 0, np.arange(60) % 3
    arrays, info = read(x=samples, y=np.where(kept, LABELS, none), clients=clients)
    clean = read(x=samples[kept], y=LABELS[kept], clients=clients[kept])[0]
    assert (fingerprint(arrays), info["classes"]) == (fingerprint(clean), ["0", "1"])
    assert info["notes"][0].startswith("12 of its")


@pytest.mark.parametrize("samples", BOTH, ids=["images", "vectors"])
@pytest.mark.parametrize(
    ("classes", "reading"), [([-1, 1], {}), ([-2, -1, 0], {}), ([-1, 0, 1], {"exact_labels": True})]
)
def test_minus_one_can_be_a_class(read, samples, classes, reading):
    info = read(reading, x=samples, y=np.resize(classes, 60))[1]
    assert info["classes"] == [*map(str, classes)] and sum(info["available"].values()) == 60


@pytest.mark.parametrize("samples", BOTH, ids=["images", "vectors"])
def test_names_that_differ_only_in_typing_are_one(read, tmp_path, samples):
    clean = {"y": np.resize(["cat", "dog"], 60), "clients": np.resize(["ab", "cd", "ef"], 60)}
    typed = {k: np.r_[v[:50], np.char.add(np.char.upper(v[50:]), ".")] for k, v in clean.items()}
    expected, (arrays, info) = read(x=samples, **clean)[0], read(x=samples, **typed)
    assert (fingerprint(arrays), info["classes"]) == (fingerprint(expected), ["cat", "dog"])
    assert npz.describe(tmp_path / "data.npz", ReadOptions.pick({}))[0] == 3
    assert len(read({"exact_labels": True}, x=samples, **typed)[1]["classes"]) == 4


@pytest.mark.parametrize("shape", [(60, 1, 1, 36), (60, 36, 1, 1), (60, 1, 36)])
def test_pooled_features_are_vectors(read, tmp_path, shape):
    flat = read(features=IMAGES.reshape(60, 36), labels=LABELS)[0]
    assert fingerprint(read(features=IMAGES.reshape(shape), labels=LABELS)[0]) == fingerprint(flat)
    assert npz.vectors_to_label(tmp_path / "data.npz", 36)[0].shape == (60, 36)


@pytest.mark.parametrize("samples", BOTH, ids=["images", "vectors"])
@pytest.mark.parametrize("key", ["test_groups", "test_clients"])
def test_the_test_part_alone_may_have_groups(read, samples, key):
    parts = {"x_train": samples[:54], "y_train": LABELS[:54]}
    parts |= {"x_test": samples[54:], "y_test": LABELS[54:]}
    info = read(**parts, **{key: np.array([*"bbaacb"])})[1]
    assert (info["groups"], info["test_groups"]) == ([*"abc"], [1, 1, 0, 0, 2, 1])
    with pytest.raises(UserError, match=r"6 samples, and \w+ of shape \(5,\)"):
        read(**parts, **{key: np.arange(5)})
