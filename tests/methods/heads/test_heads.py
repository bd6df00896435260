"""The heads against scikit-learn on the pooled samples, and their freedom from the split."""

from functools import reduce
from operator import add

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler

from oneshot_fl.config.heads import FeatureSettings, HeadSettings
from oneshot_fl.data.partition import dirichlet
from oneshot_fl.errors import UserError
from oneshot_fl.methods import gaussian_head, ridge_head
from oneshot_fl.methods.heads.features import head_features
from oneshot_fl.methods.heads.linear import holdout_score, score_shrinkages, solve_shrunk
from oneshot_fl.methods.heads.statistics import Statistics

FEATURES, LABELS = load_digits(return_X_y=True)  # three of its pixels are constant


def federated(features, labels, parts, classes):
    uploads = [Statistics.of([(features[p], labels[p])], classes).upload() for p in parts]
    return reduce(add, (Statistics.received(upload, classes) for upload in uploads))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("samples", [40, 1797], ids=["fewer samples than features", "all"])
def test_both_heads_are_scikit_learns(samples, standardize):
    features, labels = FEATURES[:samples], LABELS[:samples]
    total = federated(features, labels, dirichlet(labels, 3, 0.1, 90), 10)
    chosen = HeadSettings(shrinkage=0.2, standardize=standardize)
    scale = StandardScaler(with_mean=False, with_std=standardize).fit(features).transform
    lda = LinearDiscriminantAnalysis("lsqr", 0.2).fit(scale(features), labels)
    ours = gaussian_head.run(total, chosen)(FEATURES)
    np.testing.assert_allclose(ours, lda.decision_function(scale(FEATURES)), atol=1e-7)

    penalty = 0.2 / 0.8 * np.square(scale(features)).sum() / 64
    ridge = Ridge(penalty, fit_intercept=False).fit(scale(features), np.eye(10)[labels])
    ours = ridge_head.run(total, chosen)(FEATURES)
    np.testing.assert_allclose(ours, ridge.predict(scale(FEATURES)), atol=1e-9)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    samples=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), min_size=2, max_size=30),
    width=st.integers(1, 40),
    method=st.sampled_from([gaussian_head, ridge_head]),
    standardize=st.booleans(),
)
def test_no_split_changes_a_head(samples, width, method, standardize):
    """Clients lack classes, have one sample or none, and some classes are nobody's."""
    labels, owners = np.array(samples).T
    features = np.random.default_rng(width).normal(labels[:, None], size=(len(labels), width))
    splits = [
        [np.arange(len(labels))],
        [np.flatnonzero(owners == client) for client in range(8)],
        np.arange(len(labels))[::-1, None],
    ]
    chosen = HeadSettings(standardize=standardize)
    pooled, *others = (method.run(federated(features, labels, s, 7), chosen) for s in splits)
    scores = pooled(features)
    assert np.isfinite(scores[:, labels]).all()
    assert set(scores.argmax(1)) <= set(labels)
    for head in others:
        np.testing.assert_allclose(head(features), scores, rtol=1e-6, atol=1e-7)


def test_one_sample_per_class_gives_the_nearest_one():
    features, labels = FEATURES[:10], LABELS[:10]
    head = gaussian_head.run(Statistics.of([(features, labels)], 10), HeadSettings())
    distances = np.square(FEATURES[:, None] - features).sum(-1)
    assert (distances[range(len(FEATURES)), head(FEATURES).argmax(1)] == distances.min(1)).all()


@pytest.mark.parametrize("method", [gaussian_head, ridge_head])
def test_the_hold_out_score_is_an_r_squared_on_the_samples(method):
    trained, held = (Statistics.of([(FEATURES[s], LABELS[s])], 10) for s in np.s_[:900, 900:])
    head, one_hot = method.run(trained, HeadSettings()), np.eye(10)[LABELS[900:]]
    scores = head(FEATURES[900:])
    fitted = LinearRegression().fit(scores, one_hot).predict(scores)
    expected = 100 * r2_score(one_hot, fitted, multioutput="variance_weighted")
    assert holdout_score(head, held) == pytest.approx(expected)


def test_the_hold_out_asks_for_more_shrinkage_with_fewer_samples():
    def chosen(count):
        parts = np.s_[:count, 1400:]
        trained, held = (Statistics.of([(FEATURES[s], LABELS[s])], 10) for s in parts)
        scores = score_shrinkages(gaussian_head.run, trained, held, HeadSettings())
        return max(scores, key=scores.get)

    assert chosen(50) > chosen(1400)


def test_a_hold_out_too_small_to_choose_is_refused():
    few = Statistics.of([(FEATURES[:29], LABELS[:29])], 10)
    with pytest.raises(UserError, match="Raise `holdout`"):
        score_shrinkages(gaussian_head.run, few, few, HeadSettings())


def test_an_images_features_depend_on_no_other_image():
    draw = np.random.default_rng(0)
    sizes = {"whole0": 8, "whole1": 4, "whole2": 2, "quadrants1": 16, "quadrants2": 8}
    views = [{name: draw.random((9, size)) for name, size in sizes.items()} for _ in range(2)]
    every = FeatureSettings(depths=3, quadrants=True, flips=True, random_features=5)
    together = head_features(views, every, 1, slice(None))
    assert together.shape == (9, 8 + 16 + 8 + 5)
    np.testing.assert_allclose(together[:, :8], (views[0]["whole0"] + views[1]["whole0"]) / 2)
    np.testing.assert_allclose(head_features(views, every, 1, np.array([4])), together[4:5])
    assert not np.allclose(head_features(views, every, 2, slice(None)), together)


def test_a_shrinkage_that_leaves_no_inverse_is_named():
    # Rounding has left these moments with an eigenvalue just below zero.
    moments = np.array([[1, 1 + 1e-12], [1 + 1e-12, 1]])
    statistics = Statistics.of([(np.eye(2), np.arange(2))], 2)
    with pytest.raises(UserError, match="shrinkage is 1e-15"):
        solve_shrunk(moments, np.eye(2), statistics, HeadSettings(shrinkage=1e-15))
