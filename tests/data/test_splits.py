import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import rcf_jax as rcf
from rcf_jax.data import sampling

PROTOCOLS = [
    *("leave_one_out", "leave_one_out_sampled", "held_out_users", "random", "global_time"),
    *("cold_users", "cold_items"),
]


def keys(rows):
    return set(zip(rows.user.tolist(), rows.item.tolist(), strict=True))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parts_are_disjoint_and_histories_hold_no_target(data, protocol):
    split = rcf.split(data, protocol)
    train, validation, test = map(keys, (split.train, split.validation, split.test))
    assert validation and test
    assert not (train & validation or train & test or validation & test)
    assert not keys(split.validation.history) & (validation | test)
    assert not (keys(split.test.history) | keys(split.train_and_validation)) & test
    assert keys(split.train_and_validation) >= train | validation
    assert keys(split.everything) == keys(data)


@pytest.mark.parametrize("protocol", ["leave_one_out", "held_out_users", "random", "cold_rows"])
def test_the_seed_decides(data, protocol):
    untimed = data.replace(time=None)
    first, again, other = (keys(rcf.split(untimed, protocol, seed=s).test) for s in (1, 1, 2))
    assert first == again != other


def test_leave_one_out_takes_the_latest_rows_and_says_so(data, split):
    ordered = data.to_frame().sort_values("time").groupby("user")
    for part, place, needed in ((split.test, -1, 2), (split.validation, -2, 3)):
        expected = ordered.nth(place)
        expected = expected[expected["user"].map(ordered.size()) >= needed].sort_index()
        pd.testing.assert_frame_equal(part.to_frame(), expected.reset_index(drop=True))
    assert "latest" in split.protocol
    assert "random" in rcf.split(data.replace(time=None)).protocol


def test_every_user_keeps_a_training_row(pairs):
    split = rcf.split(pairs("a:x b:x,y c:x,y,z"))
    assert [part.user.tolist() for part in (split.train, split.validation, split.test)] == [
        [0, 1, 2],
        [2],
        [1, 2],
    ]


def test_low_ratings_are_seen_but_never_positives_or_targets(data):
    split = rcf.split(data, min_rating=4)
    assert split.test.rating.min() == split.validation.rating.min() == 4
    assert split.train.positives.nnz == (split.train.rating >= 4).sum()
    assert keys(data.take(data.rating < 4)) <= keys(split.test.history)
    assert "ratings of 4 or more" in split.protocol


def test_ratio_splits_have_their_shares(data):
    split = rcf.split(data, "random", validation_share=0.16, test_share=0.2)
    assert [len(part) for part in (split.train, split.validation, split.test)] == [3200, 800, 1000]
    assert "64/16/20" in split.protocol


def test_global_time_never_trains_on_the_future(data):
    split = rcf.split(data.replace(time=data.time // 1e6), "global_time")
    assert split.train.time.max() < split.validation.time.min()
    assert split.validation.time.max() < split.test.time.min()


def test_held_out_users_are_strangers_who_show_four_fifths(data):
    split = rcf.split(data, "held_out_users")
    groups = [
        set(rows.user) for rows in (split.train, split.validation.history, split.test.history)
    ]
    assert [len(group) for group in groups] == [240, 30, 30]
    assert len(set.union(*groups)) == 300
    shown, hidden = (
        np.bincount(rows.user, minlength=300) for rows in (split.test.history, split.test)
    )
    np.testing.assert_array_equal(hidden, (shown + hidden) // 5)
    assert set(split.test.item) <= set(split.train.item)


@pytest.mark.parametrize(("side", "sizes"), [("user", [240, 30, 30]), ("item", [128, 16, 16])])
def test_cold_ids_are_held_out_whole(data, side, sizes):
    split = rcf.split(data, f"cold_{side}s")
    groups = [set(getattr(rows, side)) for rows in (split.train, split.validation, split.test)]
    assert [len(group) for group in groups] == sizes
    assert len(set.union(*groups)) == sum(sizes)
    assert not set(getattr(split.test.history, side)) & groups[2]


def test_cold_rows_are_the_warm_ones_under_new_ids_with_the_same_features(data):
    cold, warm = (rcf.split(data, "cold_rows", cold_share=share) for share in (None, 0))
    assert keys(cold.train) == keys(warm.train) and cold.train.shape == data.shape
    assert [len(part) for part in (cold.train, cold.validation, cold.test)] == [4000, 500, 500]
    assert (len(set(cold.train.user)), len(set(cold.train.item))) == data.shape
    is_new = np.array([cold.test.user >= 300, cold.test.item >= 160])
    np.testing.assert_allclose([*is_new.mean(1), is_new.all(0).mean()], [0.3, 0.3, 0.09], atol=0.05)
    assert not set(cold.test.user[is_new[0]]) & set(cold.validation.user)
    assert not set(cold.test.item[is_new[1]]) & set(cold.validation.item)

    def described(rows):
        features = rows.user_features.take(rows.user), rows.item_features.take(rows.item)
        frame = pd.concat([rows.to_frame(), *(each.to_pandas() for each in features)], axis=1)
        frame = frame.replace(r" \(new.*", "", regex=True)
        return frame.sort_values(["user", "item"], ignore_index=True)

    pd.testing.assert_frame_equal(described(cold.test), described(warm.test))
    pd.testing.assert_frame_equal(described(cold.validation), described(warm.validation))


def test_a_new_id_never_takes_the_name_of_an_old_one():
    users = ["a", "a (new)", "a (new) (new)"]
    data = rcf.load(pd.DataFrame({"user": users * 40, "item": np.arange(120) // 3}))
    test = rcf.split(data, "cold_rows", cold_share=0.99, test_share=0.3).test
    assert len(set(test.user_ids[test.user].to_pylist()) - set(users)) == 3


def test_sampled_negatives_are_99_items_that_the_user_lacks(data):
    split = rcf.split(data, "leave_one_out_sampled")
    negatives = split.test.negatives
    assert not keys(negatives) & keys(data)
    assert len(keys(negatives)) == 99 * len(split.test)
    # Shielding the test item from validation would let the test set steer training.
    assert keys(split.validation.negatives) & keys(split.test)


@given(st.integers(0, 10**6), st.floats(0.05, 1), st.integers(1, 15))
def test_unseen_items_are_distinct_and_as_many_as_exist(seed, density, count):
    rng = np.random.default_rng(seed)
    has = rng.random((6, 12)) < density
    has[0, 0] = True
    drawn = sampling.unseen_items(rcf.load(sparse.csr_array(has)), np.arange(6), count, rng)
    found = drawn.seen.toarray()
    assert found.max() <= 1
    assert not (found * has).any()
    np.testing.assert_array_equal(found.sum(axis=1), np.minimum(count, (~has).sum(axis=1)))


def test_unseen_items_are_uniform():
    data = rcf.load(sparse.csr_array(np.tile([0, 1, 0, 0, 1, 1, 0, 0], (5000, 1))))
    drawn = sampling.unseen_items(data, np.arange(5000), 2, np.random.default_rng(0))
    shares = np.bincount(drawn.item) / 5000
    np.testing.assert_allclose(shares, [0.4, 0, 0.4, 0.4, 0, 0, 0.4, 0.4], atol=0.03)


def test_given_files_are_taken_as_they_are(pairs):
    split = rcf.split(pairs("a:x,y b:x,z", validation="a:z", test="a:x,new b:y stranger:x"))
    assert [len(part) for part in (split.train, split.validation, split.test)] == [4, 1, 4]
    assert split.everything.item_ids.tolist() == ["x", "y", "z"]
    assert split.everything.user_ids.tolist() == ["a", "b", "stranger"]
    assert len(split.everything) == 7


def test_a_validation_file_alone_leaves_one_out_for_the_test(pairs):
    split = rcf.split(pairs("a:x,y b:x,z", validation="a:z"))
    assert [len(part) for part in (split.train, split.validation, split.test)] == [2, 1, 2]
    assert "given validation set, leave-one-out" in split.protocol


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "leave-one-out"}, "Did you mean 'leave_one_out'"),
        ({"protocol": "global_time"}, "needs times"),
        ({"protocol": "given"}, "no test set"),
        ({"min_rating": 4}, "needs ratings"),
        ({"test_share": 0.2}, "takes no shares"),
        ({"protocol": "random", "test_share": 0.95}, "nothing to train on"),
        ({"protocol": "random", "cold_share": 0.1}, "takes no cold_share"),
        ({"protocol": "cold_rows", "cold_share": 30}, "cold_share"),
        ({"seed": -1}, "seed"),
    ],
)
def test_impossible_splits_are_refused(pairs, options, message):
    with pytest.raises(rcf.InputError, match=message):
        rcf.split(pairs("a:x,y,z"), **options)


def test_pairs_stay_apart_past_two_to_the_31_cells():
    size = 100_000
    user, item = np.repeat([0, 42_950, size - 1], 3), np.tile([0, 50_000, size - 1], 3)
    data = rcf.load(sparse.csr_array((np.ones(9), (user, item)), (size, size)))
    split = rcf.split(data, "leave_one_out_sampled")
    assert keys(split.train.union(split.validation).union(split.test)) == keys(data)
    assert not keys(split.test.negatives) & keys(data)
