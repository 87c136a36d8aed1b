import dataclasses

import jax
import jax.flatten_util
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import rcf_jax as rcf
from rcf_jax.data.packing import unpacked
from rcf_jax.data.side import SideData
from rcf_jax.kernels import explicit_factors

USERS, ITEMS, NAMES = 60, 40, ["sound", "price", "strap", "<b>case</b>", "tone"]
SETTINGS = {"dim": 6, "hidden_dim": 4, "cared": 2, "epochs": 40, "penalty": 3}


@pytest.fixture(scope="module")
def said():
    """User u writes of the aspect u % 4, which item i does well on if i + u % 4 is even."""
    rng = np.random.default_rng(0)
    user, item = np.nonzero(rng.random((USERS, ITEMS)) < 0.4)
    polarity = 1 - 2 * ((item + user % 4) % 2)
    rating = np.clip(np.rint(3 + polarity + rng.normal(0, 0.6, len(user))), 1, 5)
    frame = pd.DataFrame({"user": user, "item": item, "rating": rating, "polarity": polarity})
    return frame.assign(aspect=np.take(NAMES, user % 4))


def load(said, **columns):
    tuples = said[["user", "item", "aspect", "polarity"]]
    return rcf.load(said[["user", "item", "rating"]].assign(**columns), aspects=tuples)


def fit(data, **settings):
    return rcf.fit("efm", data, validation=False, progress=False, **SETTINGS | settings)


@pytest.fixture(scope="module")
def model(said):
    return fit(load(said))


def tables(model):
    """U₁ and H₁ side by side, U₂ and H₂ likewise, and V."""
    users, items = (np.float64(model.params[side][:, 1:-1]) for side in ("users", "items"))
    return users, items, np.float64(model.params["aspects"])


def test_each_table_ends_at_a_minimum_of_the_documented_loss(said):
    """The loss is written densely here, and SciPy tries to lower it along each table."""
    weight = 1 + said["item"] % 3
    data = load(said, weight=weight)
    weights = {"attention_weight": 2, "quality_weight": 0.5, "aspect_penalty": 20}
    model = fit(data, epochs=400, penalty=30, **weights)  # no hidden factor is cut at zero
    user, item = data.user_ids.numbers(said["user"]), data.item_ids.numbers(said["item"])
    names = unpacked(model.params["mentions"]["names"])
    aspect, counts, sums = (
        said["aspect"].map(names.index),
        np.zeros((USERS, 4)),
        np.zeros((ITEMS, 4)),
    )
    np.add.at(counts, (user, aspect), 1)
    np.add.at(sums, (item, aspect), said["polarity"])
    attention, quality = 1 + 4 * (2 * special.expit(counts) - 1), 1 + 4 * special.expit(sums)
    weight = (weight / weight.mean()).to_numpy()
    centred = said["rating"].to_numpy() - np.average(said["rating"], weights=weight)
    ratings = 4 + centred / np.sqrt(np.average(centred**2, weights=weight))
    start, unravel = jax.flatten_util.ravel_pytree(tables(model))
    means = [table.mean(axis=0) for table in tables(model)]

    @jax.jit
    @jax.value_and_grad
    def loss(flat):
        p, q, v = unravel(flat)
        total = (weight * ((p[user] * q[item]).sum(axis=1) - ratings) ** 2).sum()
        total += 2 * ((p[:, :6] @ v.T - attention) ** 2).sum()
        total += 0.5 * ((q[:, :6] @ v.T - quality) ** 2).sum()
        total += 30 * (((p - means[0]) ** 2).sum() + ((q - means[1]) ** 2).sum())
        return total + 20 * (v**2).sum()

    assert start.min() >= 0
    owner = np.repeat(range(3), [table.size for table in tables(model)])
    for is_free in owner == np.arange(3)[:, None]:
        best = optimize.minimize(
            lambda flat: tuple(map(np.float64, loss(np.float32(flat)))),
            start,
            jac=True,
            bounds=optimize.Bounds(np.where(is_free, 0, start), np.where(is_free, np.inf, start)),
            method="L-BFGS-B",
        )
        assert loss(start)[0] < 1.0001 * best.fun


def test_lists_follow_the_papers_mix_and_predictions_do_not(model, said):
    users, items, aspects = tables(model)
    unit = said["rating"].std(ddof=0)
    ratings = said["rating"].mean() + unit * (users @ items.T - 4)
    attention, quality = users[:, :6] @ aspects.T, items[:, :6] @ aspects.T
    cared = attention * (attention >= np.sort(attention)[:, -2:-1])
    for mix in (0, 0.85):
        mixed = dataclasses.replace(model, method=model.method.replace(mix=mix))
        lists = mixed.recommend(k=ITEMS, include_seen=True)
        ids = model.history.user_ids, model.history.item_ids
        cells = ids[0].numbers(lists["user"]), ids[1].numbers(lists["item"])
        predicted = mixed.predict(lists["user"], lists["item"])
        np.testing.assert_allclose(predicted, ratings[cells].clip(1, 5), atol=1e-4)
        expected = mix * unit * (cared @ quality.T) / (2 * 5) + (1 - mix) * ratings
        np.testing.assert_allclose(lists["score"], expected[cells] if mix else predicted, atol=1e-4)


def test_it_lists_what_is_good_on_the_users_own_aspect(model):
    lists = model.recommend(k=5)[["user", "item"]].astype(int)
    assert ((lists["item"] + lists["user"] % 4) % 2 == 0).mean() > 0.95


def test_the_table_counts_real_mentions_and_gives_no_verdict_without_them(model, said):
    verdicts = set()
    for user, item in np.ndindex(4, ITEMS):
        top = model.aspects(user, item).iloc[0]
        about = said[(said["item"] == item) & (said["aspect"] == NAMES[user])]["polarity"]
        assert (top.aspect, top.user_mentions) == (NAMES[user], (said["user"] == user).sum())
        assert (top.mentions, top.praised - top.faulted) == (len(about), about.sum())
        assert top.verdict in ({1: "for", -1: "against"}.get(np.sign(about.sum())), "unclear")
        verdicts.add(top.verdict)
    assert {"for", "against"} <= verdicts
    counts = model.params["mentions"]["by_item"] | {
        "data": 0 * model.params["mentions"]["by_item"]["data"]
    }
    params = model.params | {"mentions": model.params["mentions"] | {"by_item": counts}}
    assert set(dataclasses.replace(model, params=params).aspects(0, 0)["verdict"]) == {"unclear"}


def test_explanations_speak_for_and_against_also_once_restored(model, said, tmp_path):
    model.save(tmp_path / "model")
    restored = rcf.restore(tmp_path / "model")
    for item, how, sign in ((0, "strong on it: praised", 1), (1, "weak on it: faulted", -1)):
        count = ((said["item"] == item) & (said["aspect"] == "sound")).sum()
        sentence = f"You have written about “sound”, and this item is {how} in {count} of {count} "
        explained = restored.explain(0, item)
        [remark] = explained.remarks
        assert sentence in remark.text and remark.text in explained.text
        assert np.sign(remark.strength) == sign
    assert "You have" not in restored.explain(None, 0, history=[2, 4]).text


def test_ids_without_rows_get_the_bias_estimate_and_the_mean_users_aspects(said):
    data = load(said)
    model = fit(data.take((data.user != 0) & (data.item != 0)))
    user, item = data.user_ids.tolist()[0], data.item_ids.tolist()[0]
    np.testing.assert_allclose(model.predict(user, [item, 5]), model.predict("?", ["?", 5]), 1e-5)
    pd.testing.assert_frame_equal(model.aspects(user, 5), model.aspects(None, 5))
    assert model.aspects(5, item)["quality"].between(2.5, 3.5).all()


def test_ratings_may_be_on_any_scale(model, said):
    other = fit(load(said.assign(rating=5 * said["rating"] - 15)))
    expected = 5 * model.predict(said["user"], said["item"]) - 15
    np.testing.assert_allclose(other.predict(said["user"], said["item"]), expected, atol=5e-3)
    assert (other.recommend()["item"] == model.recommend()["item"]).mean() > 0.99


@pytest.mark.parametrize("source", ["reviews", "aspects"])
def test_what_held_out_rows_say_changes_nothing(said, source, same_weights):
    def fitted(said):
        text = "The " + said["aspect"] + np.where(said["polarity"] > 0, " is good", " is low")
        reviewed = rcf.load(said[["user", "item", "rating"]].assign(review=text))
        data = load(said) if source == "aspects" else reviewed
        held = data.take(data.item_ids.numbers([7]) != data.item)
        return fit(held.replace(weight=np.float32(held.user_ids.numbers([9]) != held.user)))

    is_unused = (said["item"] == 7) | (said["user"] == 9)  # the second's rows weigh nothing
    changed = said.assign(
        aspect=said["aspect"].mask(is_unused, "tone"), polarity=said["polarity"].mask(is_unused, -1)
    )
    same_weights(fitted(changed).params, fitted(said).params)


def test_only_the_most_mentioned_aspects_are_kept(said):
    kept = fit(load(said), aspects=1).aspects(0, 0)["aspect"]
    assert kept.tolist() == [said["aspect"].value_counts().index[0]]


def test_refusals(model, said):
    with pytest.raises(rcf.InputError, match="needs aspects or reviews"):
        fit(load(said).replace(side=SideData()))
    for text in ("Der Klang ist gut", "?"):
        with pytest.raises(rcf.InputError, match="reviews in English"):
            fit(rcf.load(said[["user", "item", "rating"]].assign(review=text)))
    reviewed = rcf.load(said[["user", "item", "rating"]].assign(review="The sound is good"))
    with pytest.raises(rcf.InputError, match="No training row of data has a review"):
        fit(reviewed.take(reviewed.user > 0).replace(side=reviewed.take(slice(1)).own_side))
    for pair, message in (((0, "new"), "Unknown item 'new'"), (([0, 1], 0), "takes one user")):
        with pytest.raises(rcf.InputError, match=message):
            model.aspects(*pair)
    with pytest.raises(rcf.InputError, match="Use efm"):
        rcf.fit("popular", load(said)).aspects(0, 0)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_a_sweep_lowers_for_accelerators(model, platform):
    data, method = model.history, model.method
    given = method.init(data, jax.random.key(0)), method.phase(data).prepare(data), 1.0, 1.0
    program = jax.jit(explicit_factors.sweep).trace(*given).lower(lowering_platforms=(platform,))
    assert "callback" not in program.as_text()
