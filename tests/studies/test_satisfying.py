import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import rcf_jax as rcf
from rcf_jax.data.click_log import ClickLog
from rcf_jax.data.simulated_clicks import simulate_clicks
from rcf_jax.studies.satisfying import quality, ranking, trees
from rcf_jax.studies.satisfying.weighing import satisfaction, weighted

NAN = np.nan


@pytest.fixture(scope="module")
def log(data):
    return simulate_clicks(data, labelled=0.2)


@pytest.fixture(scope="module")
def found(log):
    return satisfaction(log)


def test_weights_are_probabilities_of_the_hidden_truth(data, log, found):
    truth = simulate_clicks(data, labelled=1)["satisfied"]
    rows = log.assign(truth=truth).merge(found.data.to_frame())
    hidden = rows[rows["satisfied"].isna()]
    auc = metrics.roc_auc_score(hidden["truth"], hidden["weight"])
    assert auc > metrics.roc_auc_score(hidden["truth"], hidden["dwell"]) + 0.02
    assert found.quality.loc["trees", "auc"] == pytest.approx(auc, abs=0.04)
    thirds = hidden.groupby(pd.qcut(hidden["weight"], 3), observed=True)[["weight", "truth"]].mean()
    np.testing.assert_allclose(thirds["weight"], thirds["truth"], atol=0.06)
    assert (abs(rows["weight"] - rows["satisfied"]).dropna() < 0.1).all()
    assert list(found.data.columns) == ["user", "item", "time", "weight"]


def test_the_simple_rules_are_scored_as_scikit_learn_would(log, found):
    liked, dwell = log.dropna(subset="satisfied")[["satisfied", "dwell"]].to_numpy().T
    ones = np.ones(len(liked))
    expected = [0.5, metrics.accuracy_score(liked, ones), metrics.f1_score(liked, ones)]
    np.testing.assert_allclose(found.quality.loc["every click is liked"], expected)
    auc, accuracy, _ = found.quality.loc["dwell threshold"]
    assert auc == pytest.approx(metrics.roc_auc_score(liked, dwell))
    best = max(np.mean((dwell >= cut) == liked) for cut in dwell)
    assert np.mean((dwell >= found.dwell_threshold) == liked) == pytest.approx(best)
    assert best - 0.03 < accuracy < best


def test_features_look_back_in_time_and_skip_missing_cells(pairs):
    rows = pairs("a:w,x,y b:x").replace(time=np.array([3.0, 1, 2, 0]))
    log = ClickLog(rows, np.full(4, NAN), pd.DataFrame({"dwell": [30, 10, NAN, 20]}), None)
    # The quantile, above the user's mean, above the item's, the previous, the mean of the earlier.
    sixths = [[6, 2, 0, NAN, 2], [2, -2, -1, NAN, NAN], [NAN, NAN, NAN, 2, 2], [4, 0, 1, NAN, NAN]]
    np.testing.assert_allclose(6 * trees.features(log)[:, 0], sixths, atol=1e-5)


def test_a_measure_that_matters_within_the_person_is_found_among_noise():
    rng, user = np.random.default_rng(0), np.arange(1200) // 30
    liked = rng.random(1200) < 0.5
    log = pd.DataFrame({"user": user, "item": np.arange(1200), "noise": rng.random(1200)})
    log = log.assign(pace=100 * user + 2 * liked + rng.normal(size=1200), satisfied=liked)
    found = satisfaction(log.assign(empty=NAN), behaviour="noise,pace,empty")
    assert found.quality.loc["trees", "auc"] > 0.85
    assert found.importances["pace"] > 0.3 > 0.03 > found.importances.drop("pace").abs().max()
    assert found.dwell_threshold is None


def test_recognising_a_person_is_no_skill_and_gives_no_weights(caplog):
    rng, user = np.random.default_rng(0), np.arange(2400) // 40
    answers = np.where(rng.random(2400) < 0.5, (rng.random(60) < 0.5)[user], NAN)
    log = {"user": user, "item": np.arange(2400), "screen": rng.random(60)[user]}
    found = satisfaction(pd.DataFrame(log).assign(satisfied=answers))
    assert not found.beats_chance
    assert "not clearly better than chance" in caplog.text
    np.testing.assert_allclose(found.data.weight[np.isnan(answers)], np.nanmean(answers), 1e-6)


def test_the_error_of_the_auc_is_the_spread_over_samples_of_people():
    rng, person, edges = np.random.default_rng(0), np.arange(400) // 10, []
    for _ in range(150):
        liked = rng.random(400) < rng.random(40)[person]
        scores = np.rint(liked + 2 * rng.normal(size=40)[person] + rng.normal(size=400))
        edges.append(quality.edge_over_chance(liked, scores, person))
    assert edges[-1].mean + 0.5 == pytest.approx(metrics.roc_auc_score(liked, scores))
    means, errors, _ = np.transpose(edges)
    assert errors.mean() == pytest.approx(means.std(), rel=0.15)


def test_a_repeated_pair_gets_the_mean_of_its_answered_clicks_or_else_of_all(pairs):
    rows = pairs("a:x,y,z").take(np.array([0, 1, 0, 1, 0, 2]))
    liked, chances = np.array([1, NAN, NAN, NAN, 0, 0]), np.array([0.5, 0.2, 0.9, 0.4, 0.1, 0])
    expected = [(0.9 + 0.02) / 2, 0.3, 0.001]
    np.testing.assert_allclose(weighted(rows, liked, chances, trust=0.8).weight, expected, 1e-6)


def test_held_out_clicks_have_no_say_in_the_weights_or_the_split(log):
    plain = rcf.split(rcf.load(log), "random")
    is_test = log.merge(plain.test.to_frame(), "left", indicator=True)["_merge"] == "both"
    other = log.copy()
    other.loc[is_test, ["satisfied", "dwell"]] = 1, 999
    first, second = (satisfaction(each, held_out=plain.test).data for each in (log, other))
    np.testing.assert_array_equal(first.weight, second.weight)
    np.testing.assert_array_equal(rcf.split(first, "random").test.pair_keys, plain.test.pair_keys)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"satisfied": lambda x: x.satisfied[:60]}, "too few"),
        ({"satisfied": NAN}, "too few"),
        ({"satisfied": lambda x: x.satisfied.replace(0, NAN)}, "takes both kinds"),
        ({"user": lambda x: x.index % 4}, "only 4 of the users"),
        ({"survey_seconds": lambda x: x.satisfied * 0 + x.dwell}, "filled only where there is an"),
        ({"mood": lambda x: 5 - 3 * x.satisfied.fillna(1)}, "'mood' tells the answers almost"),
    ],
)
def test_answers_that_cannot_be_learned_from_are_refused(log, changes, message):
    with pytest.raises(rcf.InputError, match=message):
        satisfaction(log.assign(**changes))


def test_each_weighting_is_tested_on_the_same_liked_clicks(data):
    splits = ranking.weighted_splits(data, seed=0)
    assert len({split.test.pair_keys.tobytes() for split in splits.values()}) == 1
    liked = splits.pop("none").train.label
    long, dwell, learned, oracle = (
        metrics.roc_auc_score(liked, split.train.weight) for split in splits.values()
    )
    assert 0.5 < long < dwell < learned < 0.8 < oracle == 1


def test_the_command_writes_what_load_reads_and_spares_its_input(binary, tmp_path, log, found):
    log.to_csv(tmp_path / "log.csv", index=False)
    printed = binary("satisfaction", "--dataset=log.csv", "--output=out.csv", cwd=tmp_path).stdout
    assert f"{found.quality.loc['trees', 'auc']:.3f}" in printed
    assert rcf.load(tmp_path / "out.csv").fingerprint() == found.data.fingerprint()
    flags = "--dataset=*.csv", "--output=log.csv"
    assert "change the input" in binary("satisfaction", *flags, cwd=tmp_path, fails=True).stderr
