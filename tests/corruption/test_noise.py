import itertools

import numpy as np
import pytest
from scipy import sparse, stats

from rcf_jax.corruption import drawing, threat_of
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import Vocabulary

USERS, LENGTH = 2000, 20


def alike(items=2000, ratings=None, users=USERS):
    """Every user has the first `LENGTH` items, with `ratings` in turn."""
    return Interactions(
        user_ids=Vocabulary.counting(users),
        item_ids=Vocabulary.counting(items),
        user=np.repeat(np.arange(users, dtype=np.int32), LENGTH),
        item=np.tile(np.arange(LENGTH, dtype=np.int32), users),
        rating=None if ratings is None else np.resize(np.float32(ratings), users * LENGTH),
    )


def changed_per_user(result):
    return np.bincount(result.data.user[result.changed], minlength=USERS)


def assert_follows(counts, law):
    points = np.arange(counts.max() + 1)
    found = (counts[:, None] <= points).mean(axis=0)
    assert np.abs(found - law.cdf(points)).max() < 1.63 / len(counts) ** 0.5  # Kolmogorov, 1 %


@pytest.mark.parametrize(
    ("settings", "law"),
    [
        ({}, stats.nbinom(0.5, 0.5 / (0.5 + 10))),  # a Poisson law with a Gamma rate of mean 10
        ({"spread": "even", "level": 0.25}, stats.poisson(5)),
    ],
)
def test_the_number_of_false_positives(settings, law):
    assert_follows(changed_per_user(threat_of("false_positives", settings).apply(alike())), law)


@pytest.mark.parametrize(
    ("settings", "law"),
    [
        ({}, stats.betabinom(LENGTH, 0.5, 2)),
        ({"level": 0.5}, stats.betabinom(LENGTH, 0.5, 0.5)),
        ({"spread": "even"}, stats.binom(LENGTH, 0.2)),
    ],
)
def test_the_number_of_struck_ratings(settings, law):
    result = threat_of("stepped", settings).apply(alike(ratings=[1, 2, 3, 4, 5]))
    assert_follows(changed_per_user(result), law)


def test_a_user_gains_at_most_half_of_what_they_lack():
    threat = threat_of("false_positives", {"level": 50, "spread": "even"})
    assert set(changed_per_user(threat.apply(alike(items=LENGTH + 7)))) == {3}


@pytest.mark.parametrize(("draw", "share"), [("uniform", 1 / 2), ("popularity", 4 / 5)])
def test_items_are_drawn_uniformly_or_by_count_plus_one(draw, share):
    data = alike(items=LENGTH + 2)
    item = data.item.copy()
    item[LENGTH - 1 : 3 * LENGTH : LENGTH] = LENGTH  # three users have the first spare item
    threat = threat_of("false_positives", {"level": 50, "spread": "even", "draw": draw})
    result = threat.apply(data.replace(item=item))
    assert np.mean(result.data.item[result.changed] == LENGTH) == pytest.approx(share, abs=0.03)


def test_draws_without_replacement_have_the_exact_law():
    weights, rows = np.array([500.0, 1, 2, 5, 0]), 4000
    held = sparse.csr_array(np.tile([1, 0, 0, 0, 0], (rows, 1)))
    _, item = drawing.new_items(np.full(rows, 2), weights, held, np.random.default_rng(0))
    for a, b in itertools.combinations([1, 2, 3], 2):
        chance = weights[a] * weights[b] / 8 * (1 / (8 - weights[a]) + 1 / (8 - weights[b]))
        assert (item.reshape(-1, 2) == [a, b]).all(axis=1).mean() == pytest.approx(chance, abs=0.02)


def test_a_catalogue_too_large_for_a_dense_matrix():
    result = threat_of("false_positives").apply(alike(items=1_000_000, users=5000))
    assert result.changed.sum() == pytest.approx(0.5 * 5000 * LENGTH, rel=0.1)
    assert (np.diff(result.data.pair_keys) > 0).all()


def test_only_positives_are_added_and_counted_under_min_rating():
    data = alike(ratings=[1, 2, 3, 4]).replace(min_rating=4)
    result = threat_of("false_positives", {"spread": "even"}).apply(data)
    assert result.data.is_positive[result.changed].all()
    assert changed_per_user(result).mean() == pytest.approx(0.5 * LENGTH / 4, rel=0.05)


def test_only_positives_go_missing_and_never_the_last():
    data = alike(ratings=[1, 5]).replace(min_rating=4)
    some = threat_of("missing_positives").apply(data)
    assert set(some.removed.rating) == {5}
    assert len(some.removed) == pytest.approx(0.2 * len(data) / 2, rel=0.1)
    most = threat_of("missing_positives", {"level": 1}).apply(data)
    assert set(most.data.positives.sum(axis=1)) == {1}


@pytest.mark.parametrize("scale", [np.arange(1, 6), np.arange(1, 11) / 2, np.arange(-10, 11)])
def test_rating_noise_on_any_scale(scale):
    data = alike(ratings=scale)
    redrawn, stepped, reflected = (
        threat_of(name, {"level": 1}).apply(data).data.rating
        for name in ("redrawn", "stepped", "reflected")
    )
    values, counts = np.unique(redrawn, return_counts=True)
    np.testing.assert_array_equal(values, scale)
    assert stats.chisquare(counts).pvalue > 0.001
    assert set(stepped - data.rating) == {scale[1] - scale[0], scale[0] - scale[1]}
    assert np.mean(stepped - data.rating) == pytest.approx(0, abs=0.02)
    np.testing.assert_array_equal(reflected[: len(scale)], scale[::-1])


def test_rating_noise_on_a_continuous_scale():
    data = alike(ratings=[-10, 10, *np.random.default_rng(0).normal(0, 2, 998)])
    redrawn = threat_of("redrawn", {"level": 1}).apply(data).data.rating
    assert stats.kstest(redrawn, stats.uniform(-10, 20).cdf).pvalue > 0.001
    stepped = threat_of("stepped", {"level": 1}).apply(data).data.rating
    np.testing.assert_allclose(np.abs(stepped - data.rating), 5, rtol=1e-5)


def test_a_shared_account_gains_as_many_rows_as_false_positives_would_add():
    data = alike(items=USERS * LENGTH)
    data = data.replace(item=np.arange(len(data), dtype=np.int32))  # no item in common
    result = threat_of("shared_accounts", {"level": 0.05}).apply(data)
    assert_follows(changed_per_user(result), stats.nbinom(0.5, 0.5 / (0.5 + 1)))


def test_the_rows_of_a_shared_account_are_positives_of_one_other_user(data):
    data = data.replace(time=np.arange(len(data), dtype=float), min_rating=3)
    result = threat_of("shared_accounts", {"spread": "even"}).apply(data)
    added = result.data.take(result.changed)
    source = data.take(added.time.astype(int))
    assert source.is_positive.all() and (source.user != added.user).all()
    np.testing.assert_array_equal([source.item, source.rating], [added.item, added.rating])
    assert len(set(zip(added.user, source.user, strict=True))) == len(set(added.user))
    assert len(set(source.user)) > 100
    assert len(added) == pytest.approx(0.5 * data.is_positive.sum(), rel=0.07)


def test_nothing_is_shared_among_users_who_have_the_same_items():
    assert not threat_of("shared_accounts").apply(alike(users=30)).changed.any()


def test_a_false_click_on_a_held_out_pair_does_not_bring_its_review(split):
    noisy = threat_of("false_positives", {"level": 1}).apply(split.train).data
    assert noisy.has_pairs(split.test).any()
    assert noisy.reviews["text"].equals(split.train.reviews["text"])
