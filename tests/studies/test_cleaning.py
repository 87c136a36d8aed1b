import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.studies.cleaning import Toledo
from rcf_jax.studies.cross_fitting import cross_fitted


def rated(grid):
    user, item = np.nonzero(grid)
    return rcf.load(
        pd.DataFrame({"user": user, "item": item, "rating": np.array(grid)[user, item]})
    )


@pytest.fixture(scope="module")
def noisy(data):
    flipped = (np.random.default_rng(0).random(len(data)) < 0.1) & (data.rating == 5)
    return data.replace(rating=np.where(flipped, 1, data.rating)), flipped


def test_a_cross_fitted_score_does_not_depend_on_its_rating(data):
    first = np.arange(len(data)) == 0
    changed = data.replace(
        rating=np.where(first, 1 + 4 * (data.rating < 3), data.rating).astype("f")
    )
    before, after = cross_fitted("bias", data), cross_fitted("bias", changed)
    assert before[0] == after[0]
    assert (before != after).mean() > 0.5
    assert np.corrcoef(before, data.rating)[0, 1] > 0.3


def test_toledo_suspects():
    grid = [
        [5, 4, 2, 0, 0, 0],  # high, so its 2 on the high item 2 is suspect
        [4, 5, 5, 0, 0, 0],
        [1, 0, 4, 3, 0, 0],  # no class
        [0, 0, 0, 3, 2, 1],  # middle: its 1 is on a low item
        [0, 0, 0, 5, 3, 0],  # a tie goes to middle, and item 3 is middle
    ]
    rows = rated(grid)
    suspect, far = Toledo().suspects(rows)
    assert list(zip(rows.user[suspect], rows.item[suspect], strict=True)) == [(0, 2), (4, 3)]
    assert far == 1


@pytest.mark.parametrize("cleaner", ["toledo", "toledo:bands=user", "toledo:bands=item", "omahony"])
def test_cleaners_find_planted_noise_and_list_what_they_did(cleaner, noisy):
    data, flipped = noisy
    cleaned = rcf.clean(data, cleaner)
    both = data.to_frame().merge(cleaned.data.to_frame(), "left", on=["user", "item"])
    changed = (both["rating_x"] != both["rating_y"]).to_numpy()
    assert flipped[changed].mean() > 3 * flipped.mean()
    listed = cleaned.changes[["user", "item", "rating", "new_rating"]]
    expected = both.loc[changed, ["user", "item", "rating_x", "rating_y"]].set_axis(
        listed.columns, axis=1
    )
    pd.testing.assert_frame_equal(listed, expected.reset_index(drop=True), check_dtype=False)
    assert set(cleaned.changes["change"]) == {"removed" if cleaner == "omahony" else "corrected"}


def test_removal_leaves_every_id_a_rating(data):
    cleaned = rcf.clean(data, "omahony", threshold=1e-6).data
    assert len(cleaned) < 500
    assert set(cleaned.user) == set(data.user)
    assert set(cleaned.item) == set(data.item)


@pytest.mark.parametrize("cleaner", ["toledo", "omahony"])
def test_held_out_rows_are_neither_read_nor_changed(cleaner, noisy):
    data = noisy[0]
    split = rcf.split(data, "holdout")
    done = rcf.clean(split, cleaner)
    other = data.replace(rating=np.where(split.train.has_pairs(data), data.rating, np.float32(2)))
    pd.testing.assert_frame_equal(
        rcf.clean(rcf.split(other, "holdout"), cleaner).changes, done.changes
    )
    cleaned, known = done.data, done.data.train_and_validation
    assert cleaned.test.fingerprint() == split.test.fingerprint()
    assert cleaned.validation.fingerprint() == split.validation.fingerprint()
    assert (known.ratings != cleaned.train.ratings + split.validation.ratings).nnz == 0
    assert (cleaned.test.history.ratings != known.ratings).nnz == 0
    assert (cleaned.train.ratings != split.train.ratings).nnz == len(done.changes)


def test_removed_rows_are_not_learned_but_stay_seen(noisy, tmp_path):
    done = rcf.clean(rcf.split(noisy[0], "holdout"), "omahony", threshold=0.3)
    rcf.run("popular", done.data, tmp_path)
    model = rcf.restore(tmp_path / "model")
    assert model.params["counts"].sum() == 3200 - len(done.changes)
    assert model.recommend(k=160).merge(done.changes, on=["user", "item"]).empty


def test_mistakes_are_named(data):
    for cleaner, message in (
        ("toledoo", "Did you mean 'toledo'"),
        ("omahony:treshold=1", "Did you mean 'threshold'"),
        ("omahony:predictor=ease", "gives no ratings"),
    ):
        with pytest.raises(rcf.InputError, match=message):
            rcf.clean(data, cleaner)
    with pytest.raises(rcf.InputError, match="needs ratings"):
        rcf.clean(data.replace(rating=None), "toledo")
