import itertools
import types

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.evaluation import usefulness

FRAME = pd.DataFrame(
    [
        ("a", "x", "the longest of all", 0, 1),
        ("b", "x", "middling", 2, 2),
        ("c", "x", "new", 0, 3),
        ("a", "y", "long enough", 1, 1),
        ("b", "y", "new", 5, 2),
        ("a", "z", "nobody liked this", 0, 1),
    ],
    columns=["user", "item", "review", "votes", "time"],
).assign(rating=4)


def test_rankers_are_scored_on_the_items_with_a_useful_review():
    data = rcf.load(FRAME, columns={"review": "review", "votes": "votes"})
    oracle = types.SimpleNamespace(
        method=types.SimpleNamespace(name="oracle"),
        useful_reviews=lambda *_: FRAME[::-1].assign(attention=FRAME["votes"]),
    )
    found = usefulness.compared([oracle, oracle], data).set_index(["metric", "ranker"])
    expected = {"oracle": 1, "newest": 1 / 2, "longest": 1 / 2, "random": (1 / 3 + 1) / 2}
    assert found["mean"]["precision@1"].to_dict() == pytest.approx(expected)
    assert found["mean"]["recall@1", "oracle"] == (1 + 1 / 2) / 2
    assert found["mean"]["precision@10", "newest"] == pytest.approx((0.1 + 0.2) / 2)
    assert found["difference"]["precision@1", "random"] == pytest.approx(1 / 3)


def test_ties_count_as_the_mean_over_their_orders():
    reviews = pd.DataFrame({"item": "x", "useful": np.arange(12) % 3 == 0})
    score = pd.Series([9, 9, 7, 6, 5, 4, 3, 2, 1, 1, 1, 0], dtype=float)
    broken = []
    for top, last in itertools.product(*map(itertools.permutations, ([0, 1], [8, 9, 10]))):
        useful = reviews["useful"][[*top, *range(2, 8), *last, 11]].to_numpy()
        broken.append([useful[:k].sum() / size for k in (1, 10) for size in (k, 4)])
    np.testing.assert_allclose(usefulness.per_item(reviews, score), [np.mean(broken, axis=0)])


def test_data_without_votes_is_refused(data):
    with pytest.raises(rcf.InputError, match="no reviews with helpful votes"):
        usefulness.candidates(data)
