"""`ties` and `dare` against peft's functions."""

import pytest
import torch
from peft.utils import merge_utils

from oneshot_fl.methods.dare import thinned_sum
from oneshot_fl.methods.ties import agreed_mean

SHAPES = [(7, 9), (4, 3, 3, 3), (11,)]


def vectors(shape):
    return torch.randn(5, *shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("keep", [0.2, 0.7])
def test_ties_is_pefts(shape, keep):
    theirs = merge_utils.ties(list(vectors(shape)), torch.ones(5), density=keep)
    torch.testing.assert_close(agreed_mean(vectors(shape), keep), theirs)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("drop", [0.25, 0.9])
def test_dare_is_pefts(shape, drop):
    torch.manual_seed(1)
    theirs = merge_utils.dare_linear(list(vectors(shape)), torch.ones(5), density=1 - drop)
    torch.manual_seed(1)
    torch.testing.assert_close(thinned_sum(vectors(shape), drop), theirs)
