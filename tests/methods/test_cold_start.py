"""accm and multvae with features: on ids that have no rows, in tests and in use."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.evaluation.rating import RatingTask
from rcf_jax.networks import content
from rcf_jax.studies.attending import content_weights

USERS, ITEMS = 200, 100
NOISE = 0.3


def truth(kind, genre):
    """The mean rating, but for the ids' own part. Kinds like their own genre; genre 0 is good."""
    return 2.5 + 1.5 * (kind == genre) + 0.5 * (genre == 0)


def user_table(users, kinds):
    return pd.DataFrame({"user": users, "kind": [f"kind {x}" for x in kinds], "age": 30})


def item_table(items, genres):
    return pd.DataFrame({"item": items, "genres": [f"g{x}|film" for x in genres]})


@pytest.fixture(scope="module")
def data():
    """The features also list users 200 to 202 and items 100 to 102, which have no rows."""
    rng = np.random.default_rng(0)
    own = 0.5 * np.outer(rng.normal(size=USERS), rng.normal(size=ITEMS))
    user, item = np.nonzero(rng.random(own.shape) < 0.4)
    rating = truth(user % 3, item % 3) + own[user, item] + NOISE * rng.normal(size=len(user))
    users, items = np.arange(USERS + 3), np.arange(ITEMS + 3)
    return rcf.load(
        pd.DataFrame({"user": user, "item": item, "rating": rating}),
        user_features=user_table(users, users % 3),
        item_features=item_table(items, items % 3),
    ).replace(room=len(user))


def fit(name, rows, **options):
    settings = {"dim": 8, "penalty": 0.02, "batch_size": 128} if name == "accm" else {}
    return rcf.fit(name, rows, progress=False, **{"validation": False} | settings | options)


@pytest.fixture(scope="module")
def model(data):
    return fit("accm", data, validation=None)


def rmse(model, split):
    return rcf.evaluate(model, split).summary["rmse"]


@pytest.mark.parametrize("protocol", ["cold_users", "cold_items", "cold_rows"])
def test_features_beat_the_bias_estimate_on_new_ids(data, protocol):
    split = rcf.split(data, protocol)
    model = fit("accm", split.train, validation=split.validation)
    assert rmse(model, split) < 0.8 * rmse(fit("bias", split.train), split)
    assert model.training["validation"] == pytest.approx(
        rcf.evaluate(model, split, on="validation").summary["rmse"]
    )
    if protocol == "cold_rows":  # the others have new ids or known ones on a side, not both
        for side in ("user", "item"):
            weights = content_weights(model, split).query(f"side == '{side}'")
            is_new = weights["ratings"] == "new"
            assert weights["weight"][is_new].mean() > weights["weight"][~is_new].mean() + 0.05


def test_known_ids_are_served_beyond_their_features(data):
    split = rcf.split(data, "cold_rows", cold_share=0)
    by_features = truth(split.test.user % 3, split.test.item % 3) - split.test.rating
    assert rmse(fit("accm", split.train), split) < 0.8 * np.sqrt(np.mean(by_features**2))


def test_the_test_of_cold_rows_is_what_newcomers_would_be_served(data):
    split = rcf.split(data, "cold_rows")
    model = fit("accm", split.train_and_validation)
    rows, side = split.test.to_frame(), split.test.side
    served = model.with_features(side.user_features.to_pandas(), side.item_features.to_pandas())
    errors = served.predict(rows["user"], rows["item"]) - rows["rating"]
    assert rmse(model, split) == pytest.approx(np.sqrt(np.mean(errors**2)), 1e-5)


def test_a_twin_has_nothing_of_its_original_but_the_features(data):
    """Ids of one kind differ much in their ratings, yet their twins must be predicted alike."""
    split = rcf.split(data, "cold_rows")
    test, task = split.test, RatingTask.of(split.test)
    found = task.predictions(fit("accm", split.train_and_validation).scorer)
    rows = test.to_frame().assign(found=found)[(test.user >= USERS) & (test.item >= ITEMS)]
    kinds = [rows[side].str.split().str[0].astype(int) % 3 for side in ("user", "item")]
    assert len(rows) > 50 and rows.groupby(kinds)["found"].agg(np.ptp).max() < 1e-4


def test_newcomers_are_served_from_features_alone(model, tmp_path):
    user_table(["a", "b", "c"], range(3)).to_csv(tmp_path / "users.csv", index=False)
    joined = model.with_features(tmp_path / "users.csv", item_table(["x", "y", "z"], range(3)))
    joined.save(tmp_path / "model")
    kind, genre = np.indices((3, 3)).reshape(2, -1)
    users, items = np.array(["a", "b", "c"])[kind], np.array(["x", "y", "z"])[genre]
    found = rcf.restore(tmp_path / "model").predict(users, items)
    np.testing.assert_allclose(found, truth(kind, genre), atol=0.25)
    np.testing.assert_allclose(joined.predict(users, items), found)
    for user, item in (("b", "y"), ("1", "y"), ("c", "z")):
        assert joined.recommend(user, k=1, allow=["x", "y", "z"])["item"].tolist() == [item]
    np.testing.assert_allclose(joined.predict(range(9), 4), model.predict(range(9), 4), 1e-5)
    assert model.history.shape == (USERS, ITEMS)


def test_listed_ids_without_rows_are_served_from_their_features(model, tmp_path):
    model.save(tmp_path)
    model = rcf.restore(tmp_path)
    user, item = (np.indices((3, 3)).reshape(2, -1).T + np.array([USERS, ITEMS])).T
    np.testing.assert_allclose(model.predict(user, item), truth(user % 3, item % 3), atol=0.25)
    listed = model.recommend(201, k=20)["item"].astype(int)
    assert (listed % 3 == 0).all() and (listed < ITEMS).all()
    assert model.recommend(k=1)["user"].nunique() == USERS


def test_a_given_test_of_new_ids_uses_their_features(data):
    user, item = (np.indices((3, 3)).reshape(2, -1).T + np.array([USERS, ITEMS])).T
    test = pd.DataFrame({"user": [0, *user], "item": [ITEMS, *item]})
    features = {name: table.to_pandas() for name, table in data.side.tables.items()}
    test["rating"] = truth(test["user"] % 3, test["item"] % 3)
    test.loc[len(test)] = [USERS, 0, truth(USERS % 3, 0)]
    split = rcf.split(rcf.load(data.to_frame(), test=test, **features).replace(room=data.room))
    assert rmse(fit("accm", split.train), split) < 0.3


def test_an_id_with_neither_rows_nor_features_gets_the_bias_estimate(model):
    base = model.scorer.baseline
    expected = base.mean + np.array([0, base.user_bias[5], base.item_bias[9]])
    found = model.predict(["nobody", "5", "nobody"], ["nothing", "nothing", "9"])
    np.testing.assert_allclose(found, expected, 1e-5)
    good, other = model.predict("nobody", [102, 101])  # the genres 0 and 2
    assert good - other == pytest.approx(0.5, abs=0.2)


def test_attention_gives_the_weights_that_mix_the_vectors(model):
    found = model.attention(["3", "201", "nobody"], "7")
    assert found[["user", "item"]].values.tolist() == [["3", "7"], ["201", "7"], ["nobody", "7"]]
    known, new, unknown = found["user_content_weight"]
    assert 0 < known < new < 1 and np.isnan(unknown)
    # Users 3 and 201 have the same features. The new one's vector is its weight times their c.
    wide = model.with_features(user_table([201], [0])).params
    own, mixed, content_vector = wide["user_ids"][3, 1:], *wide["users"][[3, USERS], 1:-1]
    np.testing.assert_allclose(mixed, (1 - known) * own + known * content_vector / new, atol=1e-5)


def test_a_newcomers_ratings_count_beside_their_features(model, data):
    user = "6"  # whose own taste is strong
    rows = data.to_frame().query(f"user == '{user}'").assign(user="a")
    joined = model.with_features(user_table(["a"], [0]))
    before, after = (
        np.abs(each.predict("a", range(ITEMS)) - model.predict(user, range(ITEMS))).mean()
        for each in (joined, joined.with_history(rcf.load(rows)))
    )
    assert after < 0.5 * before


def test_features_of_one_side_are_enough(data):
    split = rcf.split(data.replace(side=data.side.replace(user_features=None)), "cold_items")
    model = fit("accm", split.train)
    assert rmse(model, split) < 0.8 * rmse(fit("bias", split.train), split)
    with pytest.raises(rcf.InputError, match="no features of new users"):
        model.with_features(user_table(["a"], [0]))


def test_the_features_of_held_out_ids_do_not_change_the_weights(data, same_weights):
    train = rcf.split(data, "cold_users").train
    users = np.arange(USERS)
    other = rcf.load(
        data.to_frame(),
        user_features=user_table(users, np.where(np.isin(users, train.user), users % 3, 7)),
    )
    changed = train.replace(side=train.side.replace(user_features=other.side.user_features))
    same_weights(*(fit("accm", rows, epochs=2).params["network"] for rows in (train, changed)))


def test_the_scale_and_light_rows_do_not_matter(data):
    wrong = np.random.default_rng(0).random(len(data)) < 0.3
    rating = np.where(wrong, 40, 10 * data.rating - 25).astype(np.float32)
    model = fit("accm", data.replace(rating=rating, weight=np.where(wrong, 1e-4, 1).astype("f")))
    np.testing.assert_allclose(model.predict(201, [102, 101]), [20, 0], atol=3)


def test_many_levels_give_the_same_sums_as_few(monkeypatch):
    layer, codes = content.FieldSum((2, 3), 4, 1.0), np.array([[0, 3], [2, 0], [1, 1]])
    params = layer.init(jax.random.key(0), codes)
    expected = params["params"]["table"][codes + np.array([0, 3])].sum(axis=1)
    for limit in (0, 100):
        monkeypatch.setattr(content, "_MAX_DENSE_LEVELS", limit)
        np.testing.assert_allclose(layer.apply(params, codes), expected, atol=1e-2)


def test_mistakes_are_named(data, model):
    bare = data.replace(side=type(data.side)())
    with pytest.raises(rcf.InputError, match="accm needs features"):
        rcf.fit("accm", bare)
    with pytest.raises(rcf.InputError, match="needs features of users"):
        rcf.fit("multvae", bare, user_features=True)
    with pytest.raises(rcf.InputError, match="user_features has no effect on vampvae"):
        rcf.fit("vampvae", data, user_features=True)
    with pytest.raises(rcf.InputError, match="no features to add"):
        model.with_features()
    with pytest.raises(rcf.InputError, match="lacks the features 'age'"):
        model.with_features(user_table(["a"], [0]).drop(columns="age"))
    with pytest.warns(UserWarning, match="kind 'kind 9'"), pytest.warns(match="genres 'g9'"):
        model.with_features(user_table(["a"], [9]), item_table(["x"], [9]))
    with pytest.raises(rcf.InputError, match="bias has no attention"):
        fit("bias", data).attention(1, 1)


@pytest.mark.parametrize(
    ("name", "protocol", "message"),
    [
        ("ease", "cold_users", "ease needs a history"),
        ("multvae", "cold_users", "user_features=true"),
        ("popular", "cold_items", "only items that it was trained on"),
        ("popular", "cold_rows", "only predicted ratings"),
    ],
)
def test_a_ranking_that_would_say_nothing_is_refused(data, name, protocol, message):
    split = rcf.split(data, protocol)
    with pytest.raises(rcf.InputError, match=message):
        rcf.fit(name, split.train, validation=split.validation)
    untrained = dataclasses.replace(fit("popular", split.train), method=rcf.METHODS[name]())
    with pytest.raises(rcf.InputError, match=message):
        rcf.evaluate(untrained, split)


def test_cutoffs_under_cold_rows_are_refused_before_training(data, tmp_path, trainings):
    with pytest.raises(rcf.InputError, match="only predicted ratings"):
        rcf.run("bias", rcf.split(data, "cold_rows"), tmp_path, cutoffs=10)
    assert not trainings


def test_multvae_serves_a_user_from_features_alone(data, tmp_path):
    split = rcf.split(data.take(data.user % 3 == data.item % 3), "cold_users")
    model = fit("multvae", split.train, user_features=True, latent=8)
    found, popular = (rcf.evaluate(x, split, 10) for x in (model, fit("popular", split.train)))
    assert found.counts["users"] == popular.counts["users"] == 20
    assert found.summary["precision@10"] > 2 * popular.summary["precision@10"]

    model.with_features(user_table(["a"], [2])).save(tmp_path)
    model = rcf.restore(tmp_path)
    for request, genre in (({"users": "a"}, 2), ({"users": 201}, 0), ({"history": [1, 4, 7]}, 1)):
        assert (model.recommend(**request)["item"].astype(int) % 3 == genre).all()
    assert model.explain("a", 2).items.empty


def test_a_blend_serves_new_ids_as_its_members_would(data, tmp_path):
    split = rcf.split(data, "cold_rows")
    members = ["bias", {"model": "accm", "dim": 8, "penalty": 0.02, "batch_size": 128}]
    fit("blend", split.train, members=members, weights=(1, 3)).save(tmp_path)
    blend, bias, accm = rcf.restore(tmp_path), fit("bias", split.train), fit("accm", split.train)
    pairs = [201, 201, 5, 5, "a"], [102, 7, 101, 7, 100]
    blend, accm = (x.with_features(user_table(["a"], [1])) for x in (blend, accm))
    expected = (bias.predict(*pairs) + 3 * accm.predict(*pairs)) / 4
    np.testing.assert_allclose(blend.predict(*pairs), expected, 1e-5)
    assert (blend.recommend(201)["item"].astype(int) % 3 == 0).all()
    with pytest.raises(rcf.InputError, match="cannot add items"):
        blend.with_features(items=item_table(["x"], [0]))

    only_new = split.test.take((split.test.user >= USERS) & (split.test.item >= ITEMS))
    tested = dataclasses.replace(split, test=only_new)
    chosen = fit("blend", split.train, members=members, validation=split.validation)
    assert rmse(chosen, tested) < 0.8 * rmse(bias, tested)
    weighed = (
        dataclasses.replace(chosen, method=chosen.method.replace(weights=(1 - x, x)))
        for x in (0.75, 0.875, 1)
    )
    best = min(rcf.evaluate(x, split, on="validation").summary["rmse"] for x in weighed)
    assert chosen.training["validation"] <= best + 1e-6


def test_a_blend_that_ranks_serves_a_user_from_features_alone(data):
    liked = data.take(data.user % 3 == data.item % 3)
    members = ["ease", {"model": "multvae", "user_features": True, "latent": 8}]
    blend = fit("blend", liked, members=members).with_features(user_table(["a"], [2]))
    for user, genre in (("a", 2), (201, 0), (202, 1)):
        assert (blend.recommend(user)["item"].astype(int) % 3 == genre).all()
    split = rcf.split(liked, "cold_users")
    with pytest.raises(rcf.InputError, match="ease needs a history"):
        fit("blend", split.train, members=members, validation=split.validation)


def test_a_refit_under_cold_rows_learns_the_rows_under_their_own_ids(data):
    split = rcf.split(data, "cold_rows")
    model = fit("bias", split.train, validation=split.validation, refit=True)
    assert model.history.to_frame().equals(split.train_and_validation.to_frame())


def test_multvae_ignores_features_unless_asked(data, same_weights):
    bare = data.replace(side=type(data.side)())
    same_weights(*(fit("multvae", rows, latent=8, epochs=1).params for rows in (data, bare)))
