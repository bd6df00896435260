"""What a plug-in returns is checked before it is scored or stored."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oneshot_fl.errors import UserError
from oneshot_fl.methods import METHODS
from oneshot_fl.models.sizes import Size
from oneshot_fl.report.metrics import model_costs
from oneshot_fl.stages.outcome_check import checked_outcome
from oneshot_fl.training.exchange import Outcome, checked_scores

LABELS = np.arange(12) % 3
STEPS = np.arange(4)


@pytest.mark.parametrize("shape", [(2, 12), (1, 12), (12, 1), (12, 12), (1,), ()])
def test_predictions_that_could_be_broadcast_are_refused_with_both_shapes(shape):
    with pytest.raises(UserError) as caught:
        Outcome.of(np.zeros(shape, int), LABELS, 0)
    assert f"shape {shape}, and the labels (12,)" in str(caught.value)


def test_several_models_are_scored_by_their_mean():
    outcome = Outcome.of_each([LABELS, np.zeros(12, int)], LABELS, 0)
    assert outcome.accuracy == pytest.approx((100 + 100 / 3) / 2)
    assert outcome.confusion.tolist() == [[0, 0, 8], [1, 0, 4], [1, 1, 4], [2, 0, 4], [2, 2, 4]]


@pytest.mark.parametrize(
    ("predictions", "labels", "fields", "message"),
    [
        (LABELS - 1, LABELS, {}, "predicted class -1"),
        (LABELS + 1, LABELS, {}, "predicted class 3, but the last is 2"),
        (LABELS[:5], LABELS[:5], {}, r"\(5,\).*\(12,\)"),
        (LABELS, LABELS, {"accuracy": np.nan}, "`accuracy` is nan"),
        (LABELS, LABELS, {"accuracy": np.ones(2)}, r"\(2,\).*\(\)"),
        (LABELS, LABELS, {"upload_bytes": np.inf}, "`upload_bytes` is inf"),
        (LABELS, LABELS, {"download_bytes": -1}, "`download_bytes` is -1"),
        (LABELS, LABELS, {"rounds": None}, "`rounds` is None"),
        (LABELS, LABELS, {"confusion": np.eye(4, dtype=int)}, r"\(4, 4\).*\(pairs, 3\)"),
        (LABELS, LABELS, {"test_curve": (STEPS, np.ones(5))}, r"\(4,\).*\(5,\)"),
        (LABELS, LABELS, {"test_curve": np.ones(4)}, "Give a pair"),
        (LABELS, LABELS, {"curves": {"loss": (STEPS, [3, 2, np.nan, 1])}}, "infinite at step 2"),
        (LABELS, LABELS, {"weights": {"w": torch.tensor([np.nan])}}, "NaN or infinity in `w`"),
        (LABELS, LABELS, {"weights": {"w": [[1, 2], [3]]}}, r"\(2,\) and \(1,\)"),
        (LABELS, LABELS, {"weights": [1]}, "Give a dict"),
    ],
)
def test_an_unsound_outcome_is_refused(predictions, labels, fields, message):
    outcome = replace(Outcome.of(predictions, labels, 0), **fields)
    with pytest.raises(UserError, match=message):
        checked_outcome(outcome, 3, 12, own=True)


def test_tensors_lists_and_the_logarithm_of_zero_are_accepted():
    weights = {"w": torch.ones(2, dtype=torch.bfloat16, requires_grad=True), "prior": [-np.inf, 0]}
    outcome = Outcome.of(LABELS, LABELS, 0, weights=weights, test_curve=([1, 2], [50, 100]))
    checked = checked_outcome(outcome, 3, 12, own=True)
    assert (checked.weights["w"].tolist(), checked.test_curve[1].max()) == ([1, 1], 100)


@pytest.mark.parametrize("shape", [(8,), (8, 2), (2, 8, 3), (1, 3)])
def test_scores_of_another_shape_are_refused(shape):
    with pytest.raises(UserError) as caught:
        checked_scores(torch.zeros(shape), 8, 3)
    assert f"{shape} for 8 images, where shape (8, 3)" in str(caught.value)


@pytest.mark.parametrize(
    ("counted", "message"),
    [((Size(), [1, 2, 3]), r"\(3,\), and not \(2,\)"), ((Size(), [1, np.nan]), "finite"), (7, "7")],
)
def test_an_unsound_count_is_refused(monkeypatch, counted, message):
    monkeypatch.setitem(METHODS, "average", replace(METHODS["average"], count=lambda _: counted))
    with pytest.raises(UserError, match=message):
        model_costs("average", {"image_size": 32}, np.ones((2, 3)), {})
