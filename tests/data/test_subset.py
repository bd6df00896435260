import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_fl.data.subset import stratified_subset
from oneshot_fl.errors import UserError

from .writers import prepared, write_folders


@settings(deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=8), st.booleans(), st.data())
def test_subsets_are_exact_ordered_and_proportional(counts, keep_every_class, data):
    labels = np.repeat(range(len(counts)), counts)
    size = data.draw(st.integers(len(counts) if keep_every_class else 1, len(labels)))
    chosen = stratified_subset(labels, size, keep_every_class=keep_every_class)
    kept = np.bincount(labels[chosen], minlength=len(counts))
    shares = np.array(counts) * size / len(labels)
    assert len(chosen) == size
    assert (np.diff(chosen) > 0).all()
    if keep_every_class:
        assert kept.min() >= 1
    if not keep_every_class or shares.min() >= 1:
        assert np.abs(kept - shares).max() < 1


def test_a_subset_is_random_but_ignores_the_global_seed():
    labels = np.repeat([0, 1], 100)
    np.random.seed(1)
    first = stratified_subset(labels, 20, keep_every_class=True)
    np.random.seed(2)
    assert first.tolist() == stratified_subset(labels, 20, keep_every_class=True).tolist()
    assert np.ptp(first[:10]) > 50


def test_only_the_subset_is_decoded(tmp_path):
    stored = write_folders(tmp_path)
    chosen = stratified_subset(stored["train_labels"], 3, keep_every_class=True)
    for file in tmp_path.glob("train/*/*"):
        if int(file.stem) not in chosen:
            file.write_bytes(b"broken")
    arrays, info = prepared("mine", tmp_path, train_size=3, test_size=2)
    np.testing.assert_array_equal(arrays["train_images"], stored["train_images"][chosen])
    assert arrays["train_labels"].tolist() == [0, 1, 2]
    assert len(arrays["test_images"]) == 2
    assert info["available"] == {"train": 9, "test": 6}


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({"train_size": 1439}, "train_size is 1439, but digits has only 1438"),
        ({"test_size": 360}, "test_size is 360, but digits has only 359"),
        ({"train_size": 9}, "each of the 10 classes"),
        ({"test_size": 0}, "Raise it to 1"),
    ],
)
def test_impossible_sizes_are_refused(sizes, message):
    with pytest.raises(UserError, match=message):
        prepared("digits", None, **sizes)
