import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.data.click_log import read_click_log as read
from rcf_jax.data.simulated_clicks import simulate_clicks

NAN = np.nan
LOG = pd.DataFrame(
    {
        "user": ["a", "b", "a", "a"],
        "item": ["007", "7", "7", "007"],
        "dwell": [1.5, 20, NAN, 4],
        "scrolls": [3, 0, 2, 9],
        "satisfied": [NAN, 1, NAN, 0],
    }
)


def assert_is_the_log(found):
    assert found.rows.to_frame().to_dict("list") == LOG[["user", "item"]].to_dict("list")
    np.testing.assert_array_equal(found.behaviour, LOG[["dwell", "scrolls"]])
    np.testing.assert_array_equal(found.liked, LOG["satisfied"])


@pytest.mark.parametrize(
    "write",
    [
        lambda path: LOG.to_csv(path),
        lambda path: LOG.to_csv(path, index=False, sep=";", decimal=",", na_rep="N/A"),
        lambda path: LOG.to_json(path, orient="records", lines=True),
        LOG.to_parquet,
    ],
)
def test_every_format_gives_the_same_clicks(tmp_path, write):
    write(tmp_path / "log")
    assert_is_the_log(read(tmp_path / "log"))


def test_a_frame_may_have_nullable_and_categorical_columns():
    assert_is_the_log(read(LOG.astype({"dwell": "category", "satisfied": "boolean"})))
    with pytest.raises(rcf.InputError, match="Pass the log's path"):
        read(rcf.load(LOG))


def test_having_commented_is_behaviour():
    assert list(read(LOG.assign(comment=[0, 1, 0, 0])).behaviour) == ["dwell", "scrolls", "comment"]


def test_shards_are_matched_by_name_and_headerless_files_by_position(tmp_path):
    LOG[:1].to_csv(tmp_path / "part1.csv", index=False)
    LOG[1:].iloc[:, ::-1].to_csv(tmp_path / "part2.csv", index=False)
    assert_is_the_log(read(tmp_path / "part*"))
    LOG.to_csv(tmp_path / "bare.csv", index=False, header=False)
    assert_is_the_log(read(tmp_path / "bare.csv", label="4"))
    LOG.drop(columns="scrolls").to_csv(tmp_path / "part3.csv", index=False)
    with pytest.raises(rcf.InputError, match=r"part3.csv has no single column 'scrolls'"):
        read(tmp_path / "part*")


@pytest.mark.parametrize(
    ("name", "answers", "liked_from"),
    [
        ("liked", ["", " Yes", None, "no"], None),
        ("label", [None, True, None, False], None),
        ("thumb", [NAN, 1, NAN, -1], None),
        ("rating", [NAN, 4, NAN, 3], None),
        ("score", [NAN, 7, NAN, 6], 7),
    ],
)
def test_answers_of_any_kind_and_name_take_no_role(name, answers, liked_from):
    log = LOG.drop(columns="satisfied").assign(**{name: answers})
    assert_is_the_log(read(log, name, liked_from=liked_from))


def test_ids_verdicts_and_text_are_behaviour_only_when_named():
    log = LOG.assign(page_id=1, rating=[NAN, 5, NAN, 1], weight=2, device="tv", tags=[[1]] * 4)
    assert_is_the_log(found := read(log))
    assert "Ignored 'page_id', 'rating', 'weight', 'device', 'tags'." in found.rows.notes[-1]
    found = read(log, behaviour=["page_id"], dwell="Scrolls")
    assert (list(found.behaviour), found.dwell) == (["scrolls", "page_id"], "scrolls")


def test_evaluation_gets_the_answers_only_when_asked():
    found = read(LOG, columns={"label": "satisfied"})
    assert found.rows.label.tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"scrolls": [3, "", "many", 9]}, {}, "line 4, column 'scrolls' holds 'many'"),
        ({"scrolls": [3, 0, 2, np.inf]}, {}, "line 5, column 'scrolls' holds 'inf'"),
        ({"dwell": "0:45"}, {}, "line 2, column 'dwell' holds '0:45'"),
        ({"device": "tv"}, {"behaviour": ["device"]}, "holds 'tv', which is not a number"),
        ({"satisfied": ["", "yes", "no", "meh"]}, {}, "line 5, column 'satisfied' holds 'meh'"),
        ({"satisfied": [0, 5, 0, 2]}, {}, "from 0 to 5.*liked_from"),
        ({"clicked": [1, 1, 0, 0]}, {}, "2 rows were not clicked"),
        ({}, {"label": "happy"}, "no single column 'happy'.*label=COLUMN"),
        ({}, {"label": "item"}, "both the label and the item"),
        ({}, {"behaviour": ["dwell", "satisfied"]}, "is the label, so it cannot be behaviour"),
        ({}, {"behaviour": []}, "no column of behaviour"),
        ({}, {"columns": {"weight": "dwell"}}, "Leave weight out"),
    ],
)
def test_bad_logs_are_refused(tmp_path, changes, options, message):
    LOG.assign(**changes).to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(rcf.InputError, match=message):
        read(tmp_path / "log.csv", **options)


def test_simulated_clicks_resemble_the_news_study():
    rated = rcf.generate(1000, 600, 20_000)
    truth, log = simulate_clicks(rated, labelled=1), simulate_clicks(rated, labelled=0.1)
    pd.testing.assert_frame_equal(log.fillna({"satisfied": truth["satisfied"]}), truth)
    assert log["satisfied"].notna().mean() == pytest.approx(0.1, abs=0.01)
    assert truth["satisfied"].mean() == pytest.approx(0.42, abs=0.001)
    means = truth.groupby("satisfied")[["dwell", "pixels_read", "share_read"]].mean()
    np.testing.assert_allclose(means, [[30.4, 6312, 0.787], [44.6, 9068, 0.833]], rtol=0.06)
    assert 0.2 < truth["dwell"].corr(truth["satisfied"]) < 0.3
    assert truth["dwell"].corr(truth["length"]) > 0.3
    clicks = rcf.load(truth, columns={"label": "satisfied"}, duplicates="error")
    is_bait = ~rated.has_pairs(clicks.renumbered(rated.user_ids, rated.item_ids))
    assert is_bait.sum() == 10_000
    assert clicks.label[is_bait].mean() < 0.2 < 0.5 < clicks.label[~is_bait].mean()
