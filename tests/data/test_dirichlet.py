import csv
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_fl.data.partition import dirichlet, hold_out
from oneshot_fl.errors import UserError

CIFAR_LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 5000))


def fens_counts():
    """What the partitioner of FENS (Allouah et al., 2024) gives for CIFAR-10 and 20 clients."""
    splits = defaultdict(list)
    with Path(__file__).with_name("fens_partition_counts.csv").open() as file:
        for alpha, seed, _, *counts in list(csv.reader(file))[1:]:
            splits[float(alpha), int(seed)].append([int(count) for count in counts])
    return splits


@pytest.mark.parametrize(("split", "expected"), fens_counts().items(), ids=lambda v: str(v)[:10])
def test_counts_equal_those_of_fens(split, expected):
    parts = dirichlet(CIFAR_LABELS, 20, *split)
    assert [np.bincount(CIFAR_LABELS[part], minlength=10).tolist() for part in parts] == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    class_sizes=st.lists(st.integers(40, 200), min_size=4, max_size=10),
    clients=st.integers(1, 5),
    alpha=st.floats(0.05, 100),
    seed=st.integers(0, 2**32 - 1),
)
def test_clients_are_disjoint_cover_the_data_and_are_never_empty(class_sizes, clients, alpha, seed):
    labels = np.repeat(np.arange(len(class_sizes)) * 3, class_sizes)
    parts = dirichlet(labels, clients, alpha, seed)
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert len(parts) == clients
    assert min(map(len, parts)) >= 10
    assert all(map(np.array_equal, parts, dirichlet(list(labels), clients, alpha, seed)))


@pytest.mark.filterwarnings("error")
def test_a_tiny_alpha_never_divides_zero_by_zero():
    parts = dirichlet(np.repeat(np.arange(10), 50), 8, 1e-4, seed=1)
    assert sum(map(len, parts)) == 500


@pytest.mark.parametrize(
    ("clients", "alpha", "message"),
    [(2, 0, "greater than 0"), (21, 1, "allow 1 to 20 clients"), (10, 1e-4, "Raise `alpha`")],
)
def test_an_impossible_split_says_what_to_change(clients, alpha, message):
    with pytest.raises(UserError, match=message):
        dirichlet(np.repeat([0, 1], 100), clients, alpha, 0, max_draws=50)


@pytest.mark.parametrize(
    ("size", "share", "held"),
    [(100, 0.1, 10), (19, 0.1, 1), (10, 0.01, 1), (10, 0, 0), (100, 0.29, 29)],
)
def test_hold_out_takes_its_share(size, share, held):
    train, holdout = hold_out(np.arange(size) * 2, share, seed=1, client=0)
    assert len(holdout) == held
    assert sorted([*train, *holdout]) == list(range(0, 2 * size, 2))


def test_the_public_function_needs_one_import_and_no_torch():
    code = "import oneshot_fl, sys; oneshot_fl.api.dirichlet([0, 1] * 20, 2, 1, 0)"
    code += "; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_hopeless_split_is_refused_after_a_few_draws():
    with pytest.raises(UserError, match=r"in 50 draws .* Raise `alpha`"):
        dirichlet(np.repeat(np.arange(1000), 3), 200, 0.1, seed=0)


def test_a_rare_split_is_still_found_after_the_trial(monkeypatch):
    labels = np.repeat(np.arange(10), 5000)
    expected = dirichlet(labels, 15, 0.01, seed=3)
    with pytest.raises(UserError):
        dirichlet(labels, 15, 0.01, seed=3, max_draws=20)
    monkeypatch.setattr("oneshot_fl.data.partition._FEWEST_DEALS", 0)
    monkeypatch.setattr("oneshot_fl.data.partition._FEWEST_DRAWS", 20)
    assert all(map(np.array_equal, dirichlet(labels, 15, 0.01, seed=3), expected))
