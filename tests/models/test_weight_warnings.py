import pytest
from reference import our_model

from oneshot_fl.models.weight_warnings import scale, weight_warnings
from oneshot_fl.storage.results import Result, save_result

RESET = {"norm": "group", "rescale": None}


def stored(folder, factor, norm="batch"):
    state = our_model(model="resnet10", width=16, norm=norm).state_dict()
    arrays = {name: (value * factor).float().numpy() for name, value in state.items()}
    save_result(folder / "weights", arrays, {"source": "big.pt"})
    return Result(folder / "weights")


def test_weights_are_measured_against_fresh_ones(tmp_path):
    weights = stored(tmp_path, 5)
    assert scale(weights) == pytest.approx(5, rel=0.02)
    (warning,) = weight_warnings(weights, RESET)
    assert "big.pt are 5.0 times as large" in warning
    assert "`rescale: 1`" in warning


@pytest.mark.parametrize(
    ("factor", "norm", "settings"),
    [
        (1, "batch", RESET),
        (5, "batch", RESET | {"rescale": 1}),
        (5, "batch", RESET | {"norm": "frozen_batch"}),
        (5, "group", RESET),  # its own GroupNorms are kept
        (5, "batch", {"model": "resnet18"}),  # a head's frozen backbone
    ],
)
def test_no_warning_where_nothing_is_too_large_for_a_reset_norm(tmp_path, factor, norm, settings):
    assert weight_warnings(stored(tmp_path, factor, norm), settings) == []
