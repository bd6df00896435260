"""The mechanism against its definition, and against formulas that do not come from OpenDP."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import brentq, minimize_scalar
from scipy.stats import kstest, norm

from oneshot_fl.config.heads import FeatureSettings, HeadSettings
from oneshot_fl.methods import gaussian_head
from oneshot_fl.methods.heads import privacy
from oneshot_fl.methods.heads.features import direction, head_features
from oneshot_fl.methods.heads.privacy import SENSITIVITY, noise_deviation
from oneshot_fl.methods.heads.statistics import Statistics

LARGEST = float(np.finfo(np.float32).max)
POOLED = arrays(
    np.float32,
    st.tuples(st.integers(1, 6), st.integers(1, 9)),
    elements=st.floats(-LARGEST, LARGEST, width=32, allow_subnormal=False),
)


def sent(pooled, labels, extra):
    chosen = FeatureSettings(random_features=extra)
    features = head_features([{"whole0": pooled}], chosen, 0, slice(None), unit_length=True)
    return privacy.as_vector(Statistics.of([(features, labels)], 3))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(POOLED, st.integers(0, 4), st.randoms())
def test_no_added_or_removed_sample_moves_the_statistics_by_more_than_the_sensitivity(
    pooled, extra, random
):
    labels = np.array([random.randrange(3) for _ in pooled])
    others = np.arange(len(pooled)) != random.randrange(len(pooled))
    change = sent(pooled, labels, extra) - sent(pooled[others], labels[others], extra)
    assert np.linalg.norm(change) <= SENSITIVITY * (1 + 1e-12)


def test_an_ordinary_sample_reaches_the_sensitivity():
    change = sent(np.float32([[3, 1, 4, 1, 5]]), np.array([2]), 0)
    assert np.linalg.norm(change) == pytest.approx(SENSITIVITY)


def concentrated_delta(deviation, epsilon):
    """Canonne, Kamath and Steinke (2020), Corollary 13."""
    rho = SENSITIVITY**2 / deviation**2 / 2

    def log_delta(a):
        return (a - 1) * (a * rho - epsilon) - np.log(a - 1) + a * np.log1p(-1 / a)

    return np.exp(minimize_scalar(log_delta, bounds=(1.001, 1e4), method="bounded").fun)


def exact_delta(deviation, epsilon):
    """Balle and Wang (2018), Theorem 8."""
    half, shift = SENSITIVITY / deviation / 2, epsilon * deviation / SENSITIVITY
    return norm.cdf(half - shift) - np.exp(epsilon) * norm.cdf(-half - shift)


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 1e-5), (8, 1e-5), (0.1, 1e-9), (30, 1e-3)])
def test_the_deviation_is_that_of_the_published_bound_and_above_the_least_possible(epsilon, delta):
    ours = noise_deviation(epsilon, delta)
    bound, least = (
        brentq(lambda deviation, f=f: f(deviation, epsilon) - delta, 0.1, 500)
        for f in (concentrated_delta, exact_delta)
    )
    assert ours == pytest.approx(bound, rel=1e-4)
    assert least < ours < 1.12 * least


@pytest.mark.parametrize(
    "noising", [privacy.from_system(), privacy.from_generator(np.random.default_rng(0))]
)
def test_each_part_gets_gaussian_noise_of_its_deviation(noising):
    """The system's noise has no seed. A right sampler fails this once in 10⁸ runs."""
    exact = Statistics(np.full(1500, 7), np.ones((1500, 1)), np.ones(1))
    noisy = privacy.noised(exact, 3.0, noising)
    square = privacy.noised(Statistics(np.ones(1), np.ones((1, 70)), np.ones(2485)), 3.0, noising)
    off_diagonal = square.triangle[~np.isin(square.triangle, square.squares)]
    for noise, deviation in (
        (noisy.counts - 7, 12),
        (noisy.sums.ravel() - 1, 3),
        (off_diagonal - 1, 3 / 2**0.5),
    ):
        assert kstest(noise / deviation, "norm").pvalue > 1e-9
        assert noise.std() == pytest.approx(deviation, rel=0.12)


def blobs(shares, count, seed):
    draw = np.random.default_rng(seed)
    labels = draw.choice(len(shares), count, p=shares)
    centres = 0.35 * np.random.default_rng(0).normal(size=(len(shares), 64))
    return 2 + centres[labels] + draw.normal(size=(count, 64)), labels


def test_through_the_noise_a_rare_class_is_found_and_an_absent_one_is_not():
    (rows, labels), (new, true) = (blobs([0.6, 0.35, 0.05, 0], 4000, seed) for seed in (1, 2))
    exact = Statistics.of([(direction(rows), labels)], 4)
    noisy = privacy.noised(exact, 8, privacy.from_generator(np.random.default_rng(3)))
    usable = privacy.denoised(noisy, 8)
    assert np.linalg.eigvalsh(usable.second_moments()).min() > 0
    predicted = gaussian_head.run(usable, HeadSettings())(direction(new)).argmax(1)
    assert (predicted == true).mean() > 0.85
    assert (predicted[true == 2] == 2).mean() > 0.3
    assert 3 not in predicted


def test_plain_statistics_become_those_of_unit_length_if_all_lengths_are_equal():
    rows, labels = blobs([0.5, 0.5], 50, 1)
    unit, offsets = direction(rows), np.arange(50)[:, None]
    converted = privacy.as_if_unit_length(Statistics.of([(7 * unit + offsets, labels)], 2))
    expected = Statistics.of([(unit, labels)], 2)
    np.testing.assert_allclose(privacy.as_vector(converted), privacy.as_vector(expected), atol=1e-9)
