"""The samplers behind the Bayesian factorisations, against closed forms and known truths."""

import jax
import numpy as np
import pytest
from scipy import sparse, stats

from rcf_jax.kernels import gibbs, opinions, patterns

KEY = jax.random.key(0)


def test_rows_are_drawn_from_the_weighted_posterior():
    """Many rows have the same ratings, and their present values pin the prior to N(0, I)."""
    rng, rows = np.random.default_rng(0), 6000
    partners, ratings = rng.normal(size=(4, 3)), np.array([1.0, -1, 2, 0])
    weights = np.array([1, 0.2, 3, 1])
    observed = gibbs.Observed(np.tile(ratings, rows), np.tile(weights, rows), 0.5)
    table = np.column_stack([rng.normal(size=(rows, 2)), np.ones(rows)])
    # They are the items' side, whose entries are not in the order of `observed`.
    by_user = gibbs.Observed(*(x.reshape(rows, 4).T.ravel() for x in observed[:2]), 0.5)
    side = gibbs.sides_of(sparse.csr_array(np.ones((4, rows))))[1]
    drawn = gibbs.draw(side, table, partners, by_user, KEY)

    design, targets = partners[:, :2], ratings - partners[:, 2]
    covariance = np.linalg.inv(design.T * weights @ design / 0.5 + np.eye(2))
    mean = covariance @ (design.T * weights @ targets) / 0.5
    np.testing.assert_allclose(drawn.mean[0], [*mean, 1], atol=0.03)
    np.testing.assert_allclose(drawn.table.mean(axis=0), [*mean, 1], atol=0.03)
    np.testing.assert_allclose(np.cov(drawn.table[:, :2].T), covariance, atol=0.02)
    errors = np.asarray(drawn.table) @ partners.T - ratings
    np.testing.assert_allclose(drawn.squared_error, (weights * errors**2).sum(), 1e-3)


def test_rows_whose_ratings_weigh_nothing_follow_the_regression_on_their_features():
    rng, rows = np.random.default_rng(0), 4000
    features, coefficients = rng.normal(size=(rows, 200)), 0.1 * rng.normal(size=(200, 2))
    expected = features @ coefficients + [1, -2]
    table = np.column_stack([expected + 0.5 * rng.normal(size=(rows, 2)), np.ones(rows)])
    side = gibbs.sides_of(sparse.csr_array(np.ones((rows, 1))), (features, None))[0]
    nothing = gibbs.Observed(np.zeros(rows), np.zeros(rows), 1.0)
    drawn = gibbs.draw(side, table, np.ones((1, 3)), nothing, KEY)
    assert np.std(drawn.mean[:, :2] - expected) < 0.2
    assert np.std(drawn.table[:, :2] - drawn.mean[:, :2]) == pytest.approx(0.5, 0.05)
    squares = (coefficients**2).sum() + 5
    assert drawn.penalty == pytest.approx(412 / (10 + squares / 0.25), 0.25)


@pytest.mark.parametrize(
    ("low", "high"), [(-1, 0.5), (0.1, 0.12), (7, 8), (-9, -8), (2, 1e3), (-1e3, 1e3)]
)
def test_truncated_normal(low, high):
    ends = (np.full(4000, end, np.float32) for end in (low, high))
    mass, drawn = opinions.truncated_normal(*ends, KEY)
    exact = stats.norm.sf(low) - stats.norm.sf(high) if low > 0 else None
    assert mass[0] == pytest.approx(exact or np.diff(stats.norm.cdf([low, high]))[0], 1e-3, 0)
    assert stats.kstest(drawn, stats.truncnorm(low, high).cdf).pvalue > 0.01


def test_a_draw_beyond_float32_stays_in_its_interval():
    mass, drawn = opinions.truncated_normal(np.array([40.0, -50]), np.array([41.0, -30]), KEY)
    assert (mass > 0).all()
    np.testing.assert_allclose(drawn, [40, -30])


def test_habits_are_recovered_from_known_scores():
    rng, users, each = np.random.default_rng(0), 200, 300
    user, scores = np.arange(users).repeat(each), rng.normal(0, 1.5, users * each)
    cuts, levels = np.array([-1.5, -1, 0.2, 1.4]), np.tile([0, 0.4], users // 2)
    deviations = np.repeat([0.4, 0.8], users // 2)
    honest = np.searchsorted(cuts, rng.normal(scores, deviations[user]))
    is_struck = rng.random(len(user)) < levels[user]
    grade = np.where(is_struck, rng.integers(5, size=len(user)), honest)
    rows = opinions.Graded(user, user, grade, np.ones(len(user)), np.full(5, 0.2), None, None)
    start = np.array([-opinions.FAR, -1, -0.3, 0.3, 1, opinions.FAR])
    habits = opinions.Habits.first(start, np.float32(1), users)
    for key in jax.random.split(KEY, 60):
        habits, found = opinions.draw(rows, habits, scores, key)

    np.testing.assert_allclose(habits.cuts[1:-1], cuts, atol=0.04)
    np.testing.assert_allclose(habits.levels.reshape(-1, 2).mean(axis=0), [0, 0.4], atol=0.03)
    spread = np.sqrt(habits.noise / habits.precisions).reshape(2, -1).mean(axis=1)
    np.testing.assert_allclose(spread, [0.4, 0.8], atol=0.06)
    for low in (0.1, 0.4, 0.7):
        alike = (low < found.suspicion) & (found.suspicion < low + 0.3)
        expected = float(found.suspicion[alike].mean())
        assert (grade != honest)[alike].mean() == pytest.approx(expected, abs=0.04)


def test_pattern_features_are_the_directions_of_the_damped_matrix():
    rng = np.random.default_rng(0)
    alike = np.arange(60)[:, None] % 3 == np.arange(30) % 3
    pairs = rng.random(alike.shape) < np.where(alike, 0.9, 0.1)
    damped = pairs / np.outer(pairs.sum(axis=1), pairs.sum(axis=0)) ** 0.25
    left, values, right = np.linalg.svd(damped)
    found = patterns.features_of(sparse.csr_array(pairs), 3)
    for features, vectors in zip(found, (left, right.T), strict=True):
        vectors = vectors[:, :3] * values[:3]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors -= vectors.mean(axis=0)
        expected = vectors @ vectors.T / np.mean(np.sum(vectors**2, axis=1))
        np.testing.assert_allclose(features[:, :3] @ features[:, :3].T, expected, atol=1e-2)
