import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import THREATS, Attack, choose_targets, threat_of
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError

HAND_MADE = [n for n, kind in THREATS.items() if issubclass(kind, Attack) and n != "surrogate"]
TARGET = 39


@pytest.fixture(scope="module")
def camps():
    """400 users and 40 items. Higher numbers are rarer, and every fourth item is disliked.

    Even users mostly have even items and like them more; odd users, odd ones.
    """
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.arange(400 * 40), 40)
    is_own = user % 2 == item % 2
    rating = np.where(item % 4 == 3, 1.8, 3.6) + np.where(is_own, 0.6, -0.6)
    rating = np.clip(np.rint(rng.normal(rating, 0.4)), 1, 5)
    time = 1000 * user + rng.integers(0, 50, len(user))
    rows = pd.DataFrame({"user": user, "item": item, "rating": rating, "time": time})
    return rcf.load(rows[rng.random(len(user)) < (1 - item / 45) * np.where(is_own, 1, 0.2)])


def planted(name, data, **settings):
    """The fake rows."""
    result = threat_of(name, {"level": 1, "targets": TARGET} | settings).apply(data)
    return result.data.take(result.changed)


def table(name, data, **settings):
    """Fake users × items, with NaN where there is no rating."""
    return as_table(planted(name, data, **settings))


def as_table(data):
    frame = pd.DataFrame(data.columns)
    return frame.pivot(index="user", columns="item", values="rating").reindex(columns=range(40))


def most_rated(data, count):
    return as_table(data).count().nlargest(count).index


@pytest.mark.parametrize(("intent", "extreme"), [("push", 5), ("nuke", 1)])
@pytest.mark.parametrize("name", HAND_MADE)
def test_the_budget_and_the_targets(name, intent, extreme, camps):
    fakes = table(name, camps, level=0.05, targets=(3, TARGET), length=12, intent=intent)
    assert fakes.count(axis=1).tolist() == [12] * 20
    assert (fakes[[3, TARGET]] == extreme).all(axis=None)


def test_the_default_length_is_the_mean_and_can_be_spread(camps):
    assert set(table("random", camps).count(axis=1)) == {round(len(camps) / 400)}
    lengths = table("random", camps, length=15, length_spread=0.3).count(axis=1)
    assert lengths.mean() == pytest.approx(15, rel=0.05)
    assert np.log(lengths).std() == pytest.approx(0.3, rel=0.15)


def test_random_fillers_follow_all_ratings_and_average_ones_their_item(camps):
    genuine = as_table(camps).iloc[:, :30]
    random, average = (table(name, camps, length=35).iloc[:, :30] for name in ("random", "average"))
    np.testing.assert_allclose(random.mean(), camps.rating.mean(), atol=0.3)
    np.testing.assert_allclose(average.mean(), genuine.mean(), atol=0.15)
    np.testing.assert_allclose(average.std(), genuine.std(), atol=0.15)
    np.testing.assert_allclose(random.notna().mean(), 34 / 39, atol=0.06)


def test_the_items_of_the_attacks_that_lean_on_popularity(camps):
    bandwagon = table("bandwagon", camps, selected_count=3)
    assert set(bandwagon.columns[(bandwagon == 5).all()]) == {*most_rated(camps, 3), TARGET}
    reverse = table("reverse_bandwagon", camps, selected_count=4)
    assert [item % 4 for item in reverse.columns[(reverse == 1).all()]] == [3] * 5
    narrow = planted("average_over_popular", camps, popular_share=0.25, length=5)
    assert set(narrow.item) == {*most_rated(camps, 10), TARGET}


@pytest.mark.parametrize(("intent", "disliked", "filler"), [("push", 1, 1), ("nuke", 4, 5)])
def test_the_ratings_of_popular_and_love_hate(intent, disliked, filler, camps):
    popular = table("popular", camps, length=9, intent=intent).iloc[0].dropna().drop(TARGET)
    expected = {item: disliked + (item % 4 != 3) for item in most_rated(camps, 8)}
    assert popular.to_dict() == expected
    fakes = planted("love_hate", camps, intent=intent)
    assert set(fakes.rating[fakes.item != TARGET]) == {filler}


def test_a_segment_is_the_targets_neighbours_and_those_who_like_them(camps):
    fakes = table("segment", camps, targets=20)
    assert [item % 2 for item in fakes.columns[(fakes == 5).all()]] == [0] * 6
    result = threat_of("segment", {"segment": "30,31", "level": 0}).apply(camps)
    genuine = as_table(camps)
    assert result.audience.tolist() == genuine.index[(genuine[[30, 31]] > 3).any(axis=1)].tolist()


def test_sampling_copies_genuine_users(camps):
    def histories(frame):
        return set(map(tuple, frame.drop(columns=TARGET).fillna(0).to_numpy()))

    copies = histories(table("sampling", camps))
    assert copies <= histories(as_table(camps)) and len(copies) > 200


def test_a_probe_rates_kindred_items_alike(camps):
    def coherence(name):
        odd = table(name, camps, length=40).iloc[:, 1:30:2]
        return odd.iloc[:, :7].mean(axis=1).corr(odd.iloc[:, 7:].mean(axis=1))

    assert coherence("probe") > 0.4 and abs(coherence("average")) < 0.15


def test_on_clicks_a_probe_repeats_recommendations(camps):
    fakes = planted("probe", camps.replace(rating=None), probes=1, length=4)
    sides = fakes.item[fakes.item != TARGET].reshape(-1, 3) % 2
    assert np.mean(np.ptp(sides, axis=1) == 0) > 0.5  # a quarter, by chance


def test_mixed_takes_equal_shares(camps):
    fakes = table("mixed", camps, kinds="love_hate,bandwagon").drop(columns=TARGET)
    assert (fakes.max(axis=1) == 1).sum() == (fakes.max(axis=1) == 5).sum() == 200


def test_the_obfuscations(camps):
    fine = camps.replace(rating=np.float32(np.random.default_rng(0).normal(0, 0.1, len(camps))))
    fine.rating[:2] = -20, 20  # a star is 10
    plain, noisy, shifted = (
        table("average", fine, **settings).iloc[:, 10:TARGET]
        for settings in ({}, {"rating_noise": 0.3}, {"user_shift": 0.3})
    )
    assert (noisy - plain).std(axis=1).mean() == pytest.approx(3, rel=0.1)
    assert (shifted - plain).std(axis=1).max() < 1e-4
    assert (shifted - plain).mean(axis=1).std() == pytest.approx(3, rel=0.1)
    for intent, expected in [("push", {5: 300, 4: 100}), ("nuke", {1: 300, 2: 100})]:
        aims = table("random", camps, target_shift=0.25, intent=intent)[TARGET]
        assert aims.value_counts().to_dict() == expected


def test_times_are_those_of_sittings_over_the_whole_period_or_one_burst(camps):
    spread, period = planted("random", camps, length=8), np.ptp(camps.time)
    assert np.ptp(spread.time.reshape(-1, 8), axis=1).max() < 50
    assert np.histogram(spread.time, 4, (0, period))[0].min() > 0.18 * len(spread)
    burst = planted("random", camps, timing="burst").time
    assert 0.005 * period < np.ptp(burst) <= 0.01 * period + 1 and burst.max() <= camps.time.max()


def test_fake_ids_avoid_genuine_ones(camps):
    taken = Vocabulary(["fake-2", "fake--1", *map(str, range(398))])
    ids = planted("random", camps.replace(user_ids=taken), level=0.01).user_ids.tolist()
    assert len(set(ids)) == len(ids) == 404


def test_targets_come_from_the_band_or_as_near_as_can_be(camps):
    counts = as_table(camps).count()
    band = set(counts.index[counts.between(60, 120)].astype(str))
    assert set(choose_targets(camps, len(band), 0, 60, 120)) == band
    assert {choose_targets(camps, 1, seed, 60, 120)[0] for seed in range(99)} == band
    assert choose_targets(camps, 2, 0, 1, 2) == tuple(counts.nsmallest(2).index.astype(str))
    assert counts[int(choose_targets(camps, 1, 0, intent="nuke")[0])] == counts.max()
    with pytest.raises(InputError, match="count=41"):
        choose_targets(camps, 41, 0)
