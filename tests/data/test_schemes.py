import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_fl.data.partition import iid, natural, quantity, shards

BALANCED = np.arange(2000) % 10


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 12), st.integers(0, 90), st.sampled_from([0.001, 0.3, 50]), st.integers(0, 9))
def test_every_sample_goes_to_exactly_one_client(clients, spare, alpha, seed):
    labels = np.random.default_rng(seed).integers(0, 4, 10 * clients + spare)
    for deal, options in ((iid, ()), (quantity, (alpha,)), (shards, (1,)), (shards, (3,))):
        parts = deal(labels, clients, *options, seed)
        assert len(parts) == clients
        assert sorted(np.concatenate(parts)) == list(range(len(labels)))
        assert min(map(len, parts)) >= 9  # three shards may each round down
        np.testing.assert_equal(parts, deal(labels, clients, *options, seed))


def test_iid_is_even_in_sizes_and_classes():
    counts = np.array([np.bincount(BALANCED[part]) for part in iid(np.sort(BALANCED), 4, 90)])
    assert counts.sum(axis=1).tolist() == [500] * 4
    assert counts.min() > 25


def test_two_shards_give_at_most_two_classes():
    parts = shards(BALANCED, 10, 2, 90)
    assert [len(part) for part in parts] == [200] * 10
    assert max(len(set(BALANCED[part])) for part in parts) == 2


def test_quantity_skews_sizes_and_not_classes():
    skewed, even = (sorted(quantity(BALANCED, 8, alpha, 90), key=len) for alpha in (0.2, 1000))
    assert len(skewed[-1]) > 10 * len(skewed[0])
    assert len(even[-1]) < 1.2 * len(even[0])
    assert np.bincount(BALANCED[skewed[-1]]).min() > 0.07 * len(skewed[-1])


def test_natural_follows_the_names():
    np.testing.assert_equal(natural(["b", "a", "b"]), [[1], [0, 2]])
