"""Every detector's contract, and planted attacks that must be found."""

import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.corruption import threat_of
from rcf_jax.data.public import known_spammers
from rcf_jax.detectors import DETECTORS, campaigns, detector_of
from rcf_jax.metrics import detection

NEED_RATINGS = {"rdma", "wdma", "degsim"}


@pytest.fixture(scope="module")
def town():
    return rcf.generate(users=600, items=600, rows=18_000)


@pytest.mark.parametrize("name", DETECTORS)
def test_scores_do_not_depend_on_the_scale_or_on_users_without_rows(data, name):
    rows, detector = data.take(data.user != 3), detector_of(name)
    scores = detector.scores(rows)
    assert scores.shape == (300,) and np.isfinite(scores).all()
    assert scores[3] == scores.min() and not detector.past_cut(rows, scores)[3]
    rescaled = detector.scores(rows.replace(rating=5 * rows.rating - 15))
    assert np.corrcoef(scores, rescaled)[0, 1] > 0.9999


@pytest.mark.parametrize("name", DETECTORS)
def test_clicks_are_scored_or_refused_by_name(data, name):
    clicks = data.replace(rating=None)
    if name in NEED_RATINGS:
        with pytest.raises(rcf.InputError, match=f"{name} needs ratings"):
            detector_of(name).scores(clicks)
    else:
        assert detector_of(name).scores(clicks).std() > 0


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("defualt", {}, "Did you mean 'default'"),
        ("default", {"attacks": "avrage"}, "Did you mean 'average'"),
        ("supervised", {"attacks": "redrawn"}, "Unknown attack"),
        ("supervised", {"attacks": ""}, "no attack to learn from"),
        ("fap", {"known_bad": "nobody"}, "known_bad names .* 'nobody'"),
    ],
)
def test_bad_settings_are_named(data, name, settings, message):
    with pytest.raises(rcf.InputError, match=message):
        detector_of(name, settings).scores(data)


@pytest.mark.parametrize(
    ("attack", "settings", "on_clicks"),
    [
        ("average", {}, False),
        ("bandwagon", {}, False),
        ("love_hate", {}, False),
        ("popular", {}, False),
        ("average", {"length": 1}, False),
        ("sampling", {"timing": "burst"}, False),
        ("random", {}, True),
    ],
)
def test_the_default_flags_the_fakes_and_few_others(town, attack, settings, on_clicks):
    rows = town.replace(rating=None) if on_clicks else town
    planted = threat_of(attack, {"level": 0.04} | settings).apply(rows)
    flagged = detector_of("default").flagged(planted.data)
    assert flagged[planted.is_fake].mean() >= 0.9
    assert flagged[~planted.is_fake].mean() <= 0.01


def test_the_default_spares_clean_data_and_a_site_of_only_kind_ratings(town):
    assert not detector_of("default").flagged(town).any()
    kind = np.where(np.arange(len(town)) % 200, 5, 1).astype(np.float32)
    assert detector_of("default").flagged(town.replace(rating=kind)).mean() <= 0.02


def test_ratings_against_the_consensus_are_a_sign_by_themselves(town):
    kind = town.replace(rating=np.minimum(town.rating + 1, 5))
    planted, nobody = threat_of("love_hate", {"intent": "push"}).apply(kind), np.zeros(618, bool)
    signs = detector_of("default").examine(planted.data, 0, nobody, nobody).signs
    np.testing.assert_array_equal(signs["contrary"] > 0.5, planted.is_fake)


def test_the_classifier_finds_the_attack_that_it_learnt_from(town):
    planted = threat_of("average_over_popular").apply(town)

    def auc(attack):
        scores = detector_of("supervised", {"attacks": attack}).scores(planted.data)
        return detection.auc(planted.is_fake, scores)

    assert auc("average_over_popular") > 0.95 > 0.8 > auc("love_hate")


def test_a_rush_is_a_burst_only_if_its_ratings_are_unusually_alike(town):
    item = np.bincount(town.item).argmax()
    rush = np.flatnonzero(town.item == item)[::4]
    time, rating = town.time.copy(), town.rating.copy()
    time[rush] = np.median(time) + np.arange(len(rush))
    assert not list(campaigns.bursts(town.replace(time=time)))
    rating[rush] = 1
    [burst] = campaigns.bursts(town.replace(time=time, rating=rating))
    assert (burst.item, burst.direction) == (item, "nuke")
    assert set(rush) <= set(burst.rows) and len(burst.rows) <= len(rush) + 2


def test_precision_shares_out_ties_and_one_class_is_refused():
    truth, scores = np.array([1, 0, 1, 0, 0], bool), np.array([9, 5, 5, 5, 1])
    assert detection.precision_at(truth, scores, 2) == pytest.approx((1 + 1 / 3) / 2)
    assert detection.precision_at(truth, scores, 100) == pytest.approx(0.4)
    assert detection.auc(truth, scores) == pytest.approx(5 / 6)
    assert detection.average_precision(truth, scores) == pytest.approx(0.75)
    with pytest.raises(rcf.InputError, match="both real and planted"):
        detection.auc(truth[:1], scores[:1])


def test_real_spammers_are_found_without_labels(data_dir):
    data = rcf.load("amazon-spam", data_dir=data_dir)
    is_spammer = known_spammers(data, data_dir)
    assert is_spammer.sum() == 1907
    assert detection.auc(is_spammer, detector_of("default").scores(data)) > 0.93
