import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.data.scale import Scale

CASES = {
    (5, 4): 4,
    (1, 2): 2,
    (5, 2): None,
    (5, 4, 1): 4,
    (1, 3, 5): None,
    (5, 5): 5,
    (5, 5, 1): 5,
    (1, 1, 1, 5, 5, 5): None,
    (2, 2, 3, 4, 4): 3,
    (2.5, 3.5): 2.5,
    (3.5, 2.5): 3.5,
    (1,): 1,
}


@pytest.fixture
def trials():
    rows = [(str(case), "x", rating) for case in CASES for rating in case]
    return pd.DataFrame(rows, columns=["user", "item", "rating"])


def test_the_worked_cases(trials):
    data = rcf.load(trials, duplicates="rerating")
    found = data.to_frame().set_index("user")["rating"].to_dict()
    assert found == {str(case): rating for case, rating in CASES.items() if rating is not None}
    assert "Dropped 3 pairs" in " ".join(data.notes)


def test_given_test_rows_are_not_denoised(trials):
    data = rcf.load(trials, test=trials, duplicates="rerating")
    assert data.given.test.to_frame().set_index("user")["rating"]["(5, 2)"] == 3.5


def test_five_stars_need_not_all_occur():
    rows = pd.DataFrame({"user": "a", "item": "x", "rating": [5, 4]})
    assert rcf.load(rows, duplicates="rerating").rating.tolist() == [4]
    with pytest.raises(rcf.InputError, match="ratings that agree"):
        rcf.load(rows.assign(rating=[5, 2]), duplicates="rerating")


def test_it_needs_ratings(trials):
    with pytest.raises(rcf.InputError, match="rerating needs ratings"):
        rcf.load(trials[["user", "item"]], duplicates="rerating")


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ([1, 2, 3, 4, 5] * 20 + [3.5], (1, 5, 1)),
        ([0.5, 1, 3.5, 5], (0.5, 5, 0.5)),
        ([0, 25, 100], (0, 100, 25)),
        ([-10, 10, np.pi, np.e], (-10, 10, None)),
        ([4, 4], (4, 4, None)),
    ],
)
def test_scales(ratings, expected):
    assert Scale.of(np.float32(ratings)) == expected
