"""Estimates from sums alone, against samples that were really left out."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

from oneshot_fl.config.heads import HeadSettings
from oneshot_fl.methods import METHODS
from oneshot_fl.methods.heads import privacy
from oneshot_fl.methods.heads.calibration import CANDIDATES, _Trial, calibrate, why_not
from oneshot_fl.methods.heads.features import direction
from oneshot_fl.methods.heads.statistics import Statistics

HEADS = [METHODS["gaussian_head"], METHODS["ridge_head"]]


def blobs(count, seed):
    draw = np.random.default_rng(seed)
    labels = draw.choice(3, count, p=[0.5, 0.3, 0.2])
    centres = 0.25 * np.random.default_rng(0).normal(size=(3, 80))
    return (centres[labels] + draw.normal(size=(count, 80))) * np.geomspace(1, 3, 80), labels


@pytest.mark.parametrize("method", HEADS, ids=lambda method: method.name)
@pytest.mark.parametrize("standardize", [False, True])
def test_the_moments_are_those_of_leaving_each_sample_out(method, standardize):
    (rows, labels), settings = blobs(150, 1), HeadSettings(shrinkage=0.2, standardize=standardize)
    total, scores = Statistics.of([(rows, labels)], 3), []
    for kept in ~np.eye(len(rows), dtype=bool):
        head = method.server.function(Statistics.of([(rows[kept], labels[kept])], 3), settings)
        scores.append(head(rows[~kept])[0])
    fitted = method.server.function(total, settings)(rows)
    scores, fitted = (each - np.mean(each, axis=1, keepdims=True) for each in (scores, fitted))
    means, in_sample = (
        np.array([s[labels == c].mean(0) for c in range(3)]) for s in (scores, fitted)
    )
    ours = _Trial(total, total, 0, settings, method.has_logits).left_out(
        method.server.function, 0.2
    )
    assert np.abs(ours.means - means).max() < 0.15 * np.abs(in_sample - means).max()
    spread = np.trace(np.cov((scores - means[labels]).T))
    assert np.trace(ours.covariance) == pytest.approx(spread, rel=0.15)


def gap_and_accuracy(head, temperature, rows, labels):
    probabilities = softmax(head(rows) / temperature, axis=1)
    accuracy = np.mean(probabilities.argmax(1) == labels)
    return probabilities.max(1).mean() - accuracy, accuracy


@pytest.mark.parametrize("method", HEADS, ids=lambda method: method.name)
def test_confidence_comes_near_accuracy_where_the_head_overfits(method):
    new, gaps, gains = blobs(3000, 0), [], []
    for seed in range(1, 6):
        total = Statistics.of([blobs(100, seed)], 3)
        chosen = calibrate(
            method.server.function, total, 0, HeadSettings(), CANDIDATES, method.has_logits
        )
        head = method.server.function(total, HeadSettings(shrinkage=chosen[0]))
        gap, accuracy = gap_and_accuracy(head, chosen[1], *new)
        old_gap, old_accuracy = gap_and_accuracy(
            method.server.function(total, HeadSettings()), 1, *new
        )
        assert abs(old_gap) > 0.1
        gaps.append(gap)
        gains.append(accuracy - old_accuracy)
    assert -0.1 < np.mean(gaps) < 0  # it allows for more overlap than these true Gaussians have
    assert min(gains) > 0


def test_noise_is_not_taken_for_signal():
    rows, labels = load_digits(return_X_y=True)
    rows, is_new = direction(rows), np.arange(len(rows)) % 3 == 0
    exact = Statistics.of([(rows[~is_new], labels[~is_new])], 10)
    noisy = privacy.noised(exact, 6, privacy.from_generator(np.random.default_rng(99)))
    fit = HEADS[0].server.function
    shrinkage, temperature = calibrate(fit, noisy, 6, HeadSettings(), CANDIDATES, True)
    head = fit(privacy.denoised(noisy, 6), HeadSettings(shrinkage=shrinkage))
    gap, accuracy = gap_and_accuracy(head, temperature, rows[is_new], labels[is_new])
    assert 0.5 < accuracy < 0.9
    assert -0.15 < gap < 0.05


def test_what_cannot_be_calibrated_is_named():
    rows, labels = blobs(30, 1)
    assert why_not(Statistics.of([(rows, labels)], 3), CANDIDATES) is None
    assert "below" in why_not(Statistics.of([(rows, labels)], 3), [1e-9])
    assert "no class has two" in why_not(Statistics.of([(rows[labels], labels)], 3), CANDIDATES)


def test_with_many_classes_a_shrinkage_that_would_ruin_the_head_is_not_chosen():
    draw = np.random.default_rng(0)
    mixing = draw.normal(size=(64, 64)) * np.arange(1, 65)[:, None] ** -0.7
    centres, labels = 0.6 * draw.normal(size=(50, 64)), np.arange(1500) % 50
    rows, new = ((centres[labels] + draw.normal(size=(1500, 64))) @ mixing for _ in range(2))
    fit, total = HEADS[0].server.function, Statistics.of([(rows, labels)], 50)
    chosen, _ = calibrate(fit, total, 0, HeadSettings(), CANDIDATES, True)
    heads = {each: fit(total, HeadSettings(shrinkage=each)) for each in CANDIDATES}
    accuracies = {key: np.mean(head(new).argmax(1) == labels) for key, head in heads.items()}
    assert accuracies[0.9] + 0.2 < max(accuracies.values()) < accuracies[chosen] + 0.01
