"""Merging, filters, the user's own splits and titles."""

import collections

import numpy as np
import pandas as pd
import pytest

from rcf_jax.data.loading import load
from rcf_jax.errors import InputError


def frame(pairs, **columns):
    """Rows from words such as "ax": user a has item x."""
    users, items = zip(*pairs.split(), strict=True)
    return pd.DataFrame({"user": users, "item": items, **columns})


def pairs_of(data):
    return {user + item for user, item in data.to_frame()[["user", "item"]].to_numpy()}


@pytest.fixture
def repeats():
    rng = np.random.default_rng(0)
    highs = {"user": 9, "item": 12, "rating": 6, "count": 50, "label": 2}
    columns = {name: rng.integers(name != "label", high, 200) for name, high in highs.items()}
    return pd.DataFrame({**columns, "time": rng.permutation(200)})


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("rule", ["auto", "first", "last", "mean", "max", "min"])
def test_merging_agrees_with_pandas(repeats, rule, timed):
    rows = repeats if timed else repeats.drop(columns="time")
    data = load(rows, duplicates=rule)
    rule = rule.replace("auto", "last" if timed else "mean")
    how = {"rating": rule, "count": "sum", "label": "max"}
    if timed:
        rows, how["time"] = rows.sort_values("time"), "min" if rule == "first" else "max"
    expected = rows.groupby(["user", "item"]).agg(how)
    for role in how:
        np.testing.assert_allclose(data.columns[role], expected[role], rtol=1e-6)
    assert f"Merged {200 - len(expected)} rows" in data.notes[-1]
    assert f"duplicates={rule}" in data.notes[-1]


@pytest.mark.parametrize("time", ["time", None])
def test_row_order_has_no_effect(repeats, time):
    rows = repeats.assign(time=repeats["time"] % 2, rating=repeats["rating"] / 7)
    shuffled = rows.sample(frac=1, random_state=0)
    one, other = (load(each, columns={"time": time}) for each in (rows, shuffled))
    assert one.fingerprint() == other.fingerprint()


def test_repeats_can_be_refused():
    with pytest.raises(InputError, match="user a with item y"):
        load(frame("ax ay ay"), duplicates="error")


def test_k_core_agrees_with_removing_rows_one_at_a_time():
    rng = np.random.default_rng(1)
    rows = {(f"{user}-", str(item)) for user, item in rng.integers(40, size=(170, 2))}
    data = load(pd.DataFrame(sorted(rows)), min_user_rows=3, min_item_rows=3)
    while True:
        counts = collections.Counter(each for row in rows for each in row)
        weak = [row for row in rows if min(counts[each] for each in row) < 3]
        if not weak:
            break
        rows.remove(weak[0])
    assert pairs_of(data) == {user + item for user, item in rows}
    assert sum(data.shape) == len(counts)


def test_k_core_counts_validation_rows_and_never_test_rows():
    parts = {"validation": frame("by"), "test": frame("cy cx az bx ay")}
    data = load(frame("ax ay bx cx"), **parts, min_user_rows=2)
    assert data.user_ids.tolist() == ["a", "b"]
    assert pairs_of(data.given.test) == {"az", "bx", "ay"}


def test_low_ratings_go_from_every_part_with_their_ids():
    train = frame("ax ay bx cz", rating=[5, 4, 4, 2], title=["X", "Y", "X", "Z"])
    data = load(train, test=frame("by ax", rating=[4, 3]), drop_below=4)
    assert (pairs_of(data), pairs_of(data.given.test)) == ({"ax", "ay", "bx"}, {"by"})
    assert data.shape == (2, 2)
    assert data.titles.to_pylist() == ["X", "Y"]
    assert "Dropped 1 of 4 training rows and 1 of 2 test rows rated below 4." in data.notes


def test_own_parts_are_taken_as_they_are():
    train = frame("bx by cx", stars=[2, 3, 4])
    parts = {"validation": frame("aw cx"), "test": frame("bv by dx cy")}
    data = load(train, **parts, columns={"rating": "stars"})
    validation, test = data.given.validation, data.given.test
    assert data.item_ids.tolist() == validation.item_ids.tolist() == ["w", "x", "y"]
    assert (test.user_ids.tolist(), test.item_ids.tolist()) == (list("abcd"), list("wxyv"))
    assert pairs_of(data) == {"bx", "by", "cx"}
    assert (pairs_of(validation), pairs_of(test)) == ({"aw", "cx"}, {"bv", "by", "dx", "cy"})
    assert (np.diff(test.pair_keys) > 0).all()
    assert "1 of the 2 validation pairs are also training pairs." in data.notes
    assert "1 of the 4 test pairs are also training pairs." in data.notes
    assert data.notes[-1].startswith("1 users and 1 items occur only in the test, in 2 rows.")
    again = load(data)
    assert (again.fingerprint(), again.notes) == (data.fingerprint(), data.notes)


@pytest.mark.parametrize(
    "titles",
    [
        pd.DataFrame({"genre": "", "title": ["Z", "X", "W"], "movieId": ["z", "x", "w"]}),
        pd.DataFrame({"name": ["Z", "X", ""], "id": ["z", "x", "y"], "year": 0}),
        pd.DataFrame([("z", "Z", ""), ("x", "X", "")]),
    ],
)
def test_titles_follow_the_catalogue(titles, tmp_path):
    has_header = isinstance(titles.columns[0], str)
    titles.to_csv(tmp_path / "titles.csv", index=False, header=has_header)
    for source in (titles, tmp_path / "titles.csv"):
        assert load(frame("az ay ax"), titles=source).titles.to_pylist() == ["X", None, "Z"]


def test_titles_of_reviews_are_not_titles_of_items():
    assert load(frame("ax bx ay", title=["Good", "Bad", "Fine"])).titles is None


def test_synthetic_data_takes_sizes():
    data = load("synthetic:users=50,items=40,rows=600,seed=1")
    assert (len(data), data.shape) == (600, (50, 40))
    assert "synthetic" in data.name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": frame("cx")}, "test rows share no user id"),
        ({"validation": frame("az")}, "validation rows share no item id"),
        ({"drop_below": 3}, "drop_below needs ratings"),
        ({"drop_below": float("nan")}, "Give a rating"),
        ({"min_item_rows": 2}, "No rows are left"),
        ({"min_user_rows": 1.5}, "whole number"),
        ({"titles": pd.DataFrame({"item": ["q"], "title": ["Q"]})}, "No item .* has a title"),
        ({"duplicates": "lats"}, "Did you mean 'last'"),
        ({"format": "json"}, "Did you mean 'jsonl'"),
        ({"encoding": "utf-9"}, "Unknown encoding"),
        ({"source": "ml1m"}, "Did you mean 'ml-1m'"),
        ({"source": "synthetic:user=5"}, "Did you mean 'users'"),
        ({"source": "synthetic:users=many"}, "whole number"),
        ({"source": 7}, "cannot be read from this int"),
        ({"source": frame("ax")[:0]}, "no rows"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        load(**{"source": frame("ax by"), **options})
