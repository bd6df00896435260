"""The test behind every mark: against references, and by how often it errs."""

import numpy as np
import pytest
from report.simulated_tables import KINDS, marked
from scipy.stats import binomtest, chi2, norm, t, ttest_1samp

from oneshot_fl.report.metrics import pack_scores
from oneshot_fl.report.significance import PairedDifference, holm, p_values, variance_of_test_set


def run(correct, groups=None, *, by_sample=True):
    record = {"columns": {"dataset": "d"}, "test_size": len(correct)}
    record["measures"] = {"accuracy": 100 * np.mean(correct)}
    return record | ({"test_scores": pack_scores(correct[None], groups)} if by_sample else {})


def test_holm_matches_a_hand_calculation():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm(np.array([0.6, 0.7])).tolist() == [1, 1]


def test_without_the_test_sets_error_it_is_students():
    for seeds in (2, 3, 10):
        sample = np.random.default_rng(seeds).normal(2, 1, seeds)
        ours, scipys = PairedDifference.of(sample), ttest_1samp(sample, 0)
        assert p_values([ours]) == pytest.approx(scipys.pvalue, rel=1e-6)
        interval = ours.interval()
        assert (interval.low, interval.high) == pytest.approx(tuple(scipys.confidence_interval()))


@pytest.mark.parametrize(("won", "lost"), [(1, 0), (4, 0), (7, 0), (12, 4), (30, 10), (140, 100)])
def test_without_the_seeds_error_it_decides_as_mcnemars_exact_test(won, lost):
    first, second = np.ones((2, 10_000), bool)
    first[:lost] = second[lost : lost + won] = False
    variance = variance_of_test_set([(run(first), 1), (run(second), -1)])
    (ours,) = p_values([PairedDifference.of([(won - lost) / 100] * 3, variance)])
    exact = binomtest(won, won + lost).pvalue
    assert 0.5 < ours / exact < 1.5 and (ours < 0.05) == (exact < 0.05)


@pytest.mark.parametrize("level", [0.05, 0.05 / 66])
@pytest.mark.parametrize("seeds", [3, 10])
def test_the_level_holds_for_any_mix_of_the_two_errors(seeds, level):
    """By integration over the seeds' sample variance. The difference has a variance of 1."""
    ratios = chi2.ppf((np.arange(100_000) + 0.5) / 100_000, seeds - 1) / (seeds - 1)
    for share in (0.1, 0.5, 0.9, 0.999):
        squares = t.isf(level / 2, seeds - 1) ** 2 * share * ratios
        gaps = np.sqrt(squares + norm.isf(level / 2) ** 2 * (1 - share))
        at_the_limit = PairedDifference(gaps[500], seeds, share * ratios[500], 1 - share)
        assert p_values([at_the_limit]) == pytest.approx(level)
        assert np.mean(2 * norm.sf(gaps)) <= level


def test_a_patients_samples_count_once_and_a_few_sites_do_not():
    first, second = np.random.default_rng(0).random((2, 200)) < 0.7

    def variance(repeats, groups):
        arms = (run(np.repeat(arm, repeats), groups) for arm in (first, second))
        return variance_of_test_set(zip(arms, (1, -1), strict=True))

    alone = variance(1, None)
    assert variance(4, np.arange(800) // 4) == pytest.approx(alone, rel=0.03)
    assert variance(4, np.arange(800) // 400) == pytest.approx(alone / 4, rel=0.03)


def test_runs_without_scores_by_sample_are_two_independent_shares():
    arms = [
        (run(np.arange(1000) < right, by_sample=False), sign)
        for right, sign in ((800, 1), (700, -1))
    ]
    assert variance_of_test_set(arms) == pytest.approx((80 * 20 + 70 * 30) / 1000, rel=0.01)


@pytest.mark.parametrize(
    ("kind", "methods", "seeds", "columns"),
    [*((kind, 6, 3, 1) for kind in KINDS), ("independent", 2, 5, 4), ("unequal", 12, 4, 1)],
)
def test_equal_methods_are_seldom_marked(kind, methods, seeds, columns):
    draw = np.random.default_rng(0)
    tables = [marked(draw, [70] * methods, seeds, kind, columns, 300).any() for _ in range(150)]
    assert np.mean(tables) <= 0.05


def test_a_real_gap_is_marked():
    draw = np.random.default_rng(0)
    found = np.mean([marked(draw, [70, 70, 70, 58], 5, "correlated") for _ in range(30)], axis=0)
    assert found[-1] >= 0.9 and found[:-1].max() <= 0.1
