"""Explanations, against terms that are worked out in NumPy."""

import csv
import dataclasses
import io
import json

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.kernels import products
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.grades import Curve
from rcf_jax.methods.method import Remark
from rcf_jax.methods.rating import Bias, RatingMethod
from rcf_jax.reports import export
from rcf_jax.serving import explaining

USER, ITEM = 6, 150  # numbers; their ids are 7 and 151


def fit(method, data, **settings):
    return rcf.fit(method, data, validation=False, **settings)


def terms_of(explanation):
    """Over the whole catalogue, with 0 for what is not in the history."""
    terms = np.zeros(160)
    terms[explanation.history["item"].astype(int) - 1] = explanation.history["contribution"]
    return terms


def check(model, expected, rest, atol=2e-5):
    found = model.explain(USER + 1, ITEM + 1)
    np.testing.assert_allclose(terms_of(found), expected, atol=atol)
    assert found.rest == pytest.approx(float(rest), abs=10 * atol)
    assert found.score == pytest.approx(model.predict(USER + 1, ITEM + 1)[0], abs=1e-6)


@pytest.fixture(scope="module")
def weighted(data):
    return data.replace(weight=np.random.default_rng(0).uniform(0.5, 2, len(data)).astype("f"))


@pytest.fixture(scope="module")
def ease(data):
    return fit("ease", data, penalty=50)


def test_ease_cites_its_weights(weighted):
    x = weighted.weighted.toarray().astype(float)
    inverse = np.linalg.inv(x.T @ x + 50 * np.eye(160))
    weights = np.eye(160) - inverse / np.diag(inverse)
    check(fit("ease", weighted, penalty=50), x[USER] * weights[:, ITEM], 0)


@pytest.mark.parametrize("dim", [4, 40])  # below and above the history's length
def test_ials_cites_the_terms_of_its_solve(weighted, dim):
    table = np.random.default_rng(0).normal(0, 0.2, (160, dim)).astype("f")
    method = rcf.METHODS["ials"](dim=dim, penalty=0.01, unobserved_weight=0.3)
    model = rcf.Model(method, {"items": table}, weighted, {})
    x, q = weighted.weighted.toarray()[USER], table.astype(float)
    normal = q.T * x @ q + 0.3 * q.T @ q + 0.01 * (x.sum() + 0.3 * 160) * np.eye(dim)
    check(model, x * (q @ np.linalg.solve(normal, q[ITEM])), 0, atol=1e-4)


def test_neighbourhoods_cite_what_is_in_common(data):
    x, everyone = data.positives.toarray(), {"neighbours": 300, "shrinkage": 2.0}
    norms = np.linalg.norm(x, axis=0)
    similar = x.T @ x[:, ITEM] / (norms * norms[ITEM] + 2) * (np.arange(160) != ITEM)
    check(fit("itemknn", data, **everyone), x[USER] * similar, 0)
    norms = np.linalg.norm(x, axis=1)
    votes = x[:, ITEM] / (norms * norms[USER] + 2) * (np.arange(300) != USER)
    check(fit("userknn", data, **everyone), x[USER] * (votes @ x), 0)


def test_bpr_cites_its_fold_in_and_leaves_the_users_own_vector_to_the_rest(weighted):
    model = fit("bpr", weighted, dim=8, epochs=5)
    x, q = weighted.weighted.toarray()[USER], np.asarray(model.params["items"])
    fitted = {name: np.asarray(each) for name, each in model.params["fold_in"].items()}
    own = fitted["offset"] + np.asarray(model.params["users"])[USER] - fitted["anchors"][USER]
    check(model, x / x.sum() * (q @ fitted["weights"] @ q[ITEM]), own @ q[ITEM])


def test_multvae_cites_its_normalised_inputs(data):
    model = fit("multvae", data, latent=8, epochs=5)
    first, last = model.params["encoder"]["input"], model.params["decoder"]["output"]
    x, output = data.positives.toarray()[USER], np.asarray(last["kernel"])[:, ITEM]
    terms = x / np.linalg.norm(x) * (np.asarray(first["kernel"])[:, :8] @ output)
    check(model, terms, first["bias"][:8] @ output + last["bias"][ITEM])
    alone = model.explain(item=ITEM + 1, history=[150])  # whose gradient is zero
    assert terms_of(alone)[149] == pytest.approx(float(first["kernel"][149, :8] @ output), abs=1e-5)


def test_a_blend_cites_its_members_terms_over_their_deviations(data, ease):
    knn = fit("itemknn", data)
    blend = fit("blend", data, members=[ease.method, knn.method], weights=(1, 3))
    expected = rest = 0
    for share, member in ((0.25, ease), (0.75, knn)):
        scores = member.predict(USER + 1, range(1, 161))
        expected += share * terms_of(member.explain(USER + 1, ITEM + 1)) / scores.std()
        rest -= share * scores.mean() / scores.std()
    check(blend, expected, rest)


@pytest.mark.parametrize("name", ["bias", "item_pearson", "user_pearson"])
def test_ratings_add_up_from_the_items_mean(weighted, name):
    model = fit(name, weighted)
    baseline = model.scorer.baseline
    start = baseline.mean + baseline.item_bias[ITEM]
    for person in ({"user": 7}, {"user": 7, "history": [1, 2]}, {"history": [3, 152, 153]}):
        found = model.explain(item=ITEM + 1, **person)
        assert baseline.low < found.score < baseline.high
        assert found.rest == pytest.approx(start, abs=1e-4)
    if name == "bias":
        ratings, weights = (x.toarray()[USER] for x in (weighted.ratings, weighted.weighted))
        residuals = ratings - baseline.mean - baseline.item_bias
        check(model, weights * residuals / (weights.sum() + model.method.shrinkage), start)


def test_factors_cite_the_ratings_of_a_fresh_fold_in(data):
    model = fit("mf", data, dim=4, epochs=10)
    baseline, ratings = model.scorer.baseline, data.ratings.toarray()[USER]
    p, q = (np.asarray(model.params[name], float) for name in ("users", "items"))
    rated, kernel = np.flatnonzero(ratings), q @ np.cov(p.T, bias=True) @ q.T
    expected = baseline.mean + baseline.unit * q @ p.mean(axis=0)
    gains = np.linalg.solve(kernel[np.ix_(rated, rated)] + 0.6 * np.eye(len(rated)), kernel[rated])
    terms = np.zeros(160)
    terms[rated] = gains[:, ITEM] * (ratings - expected)[rated]
    check(model, terms, model.predict(USER + 1, ITEM + 1)[0] - terms.sum(), atol=1e-4)
    stranger = model.explain(item=ITEM + 1, history=[3, 152])
    assert stranger.rest == pytest.approx(expected[ITEM], abs=1e-3)
    assert stranger.history["rating"].tolist() == [5, 5]
    assert "(rated 5)" in stranger.text


class Squared(rcf.Method):
    """A plug-in whose score is (XW)², with W that of EASE."""

    way: str = "jax"

    def phases(self, data):
        return rcf.METHODS["ease"](penalty=50).phases(data)

    def scorer(self, params):
        weights = params["weights"]
        ways = {
            "jax": lambda rows: products.product(rows, weights),
            "numpy": lambda rows: rows.to_scipy() @ np.asarray(weights),
            "flat": lambda rows: jnp.float32(products.dense(rows) > 0) @ weights,
        }
        return BlockScorer(lambda rows: ways[self.way](rows) ** 2, len(weights))

    def remarks(self, params, history, user, item):
        return [Remark("note", "numbers", 1.0, f"User {user}, item {item}.")]


@pytest.mark.parametrize("way", ["jax", "numpy", "flat"])
def test_a_plug_in_is_explained_with_or_without_a_gradient(data, ease, way):
    model, x = fit(Squared(way=way), data), data.positives.toarray()[USER]
    linear = x * np.asarray(ease.params["weights"])[:, ITEM]
    total = linear.sum()
    by_gradient, by_removal = (
        2 * total * linear - x * total**2 / x.sum(),
        total**2 - (total - linear) ** 2,
    )
    expected = by_gradient if way == "jax" else by_removal
    check(model, expected, total**2 - expected.sum(), atol=1e-6)
    assert model.explain(7, 151).text.endswith(". User 6, item 150.")
    assert model.explain(item=151, history=[1]).remarks[0].text == "User -1, item 150."
    lists = model.recommend(range(1, 12), k=12, explain=True)
    for row in lists[::13].itertuples():
        assert row.because == model.explain(row.user, row.item).text


def test_a_rating_plug_in_leaves_ratings_out_of_a_strangers_history(data):
    class Plain(Bias):
        attributor = RatingMethod.attributor

    model, ratings = fit(Plain(), data), data.ratings.toarray()[USER]
    baseline, rated = model.scorer.baseline, ratings > 0
    residuals = rated * (ratings - baseline.mean - baseline.item_bias)
    total, weight = residuals.sum(), rated.sum() + baseline.user_weight.min()
    expected = rated * (total / weight - (total - residuals) / (weight - 1))
    np.testing.assert_allclose(terms_of(model.explain(7, 151)), expected, atol=1e-5)


def test_only_items_that_raised_the_score_are_cited(ease):
    weights = np.asarray(ease.params["weights"])[:, ITEM]
    worst, *_, second, best = np.argsort(weights) + 1
    found = ease.explain(item=151, history=[worst, second, best], k=5)
    assert found.items["item"].tolist() == [str(best), str(second)]
    assert found.history["item"].iloc[-1] == str(worst)
    [one, two], title = found.items["title"], ease.history.titles[ITEM]
    assert found.text == f"The score of “{title}” was raised most by “{one}” and “{two}”."
    assert len(ease.explain(item=151, history=[second, best], k=1).items) == 1
    found = ease.explain(item=151, history=[worst])
    assert found.items.empty
    assert found.text.startswith("Nothing in the history raised the score")


def test_it_says_so_when_there_is_nothing_to_cite(data, pairs):
    found = fit("popular", data).explain(7, 151)
    assert "same for everyone" in found.text
    assert (len(found.items), found.rest) == (0, (data.item == ITEM).sum())
    rows = pairs("a:x,y b:x,y c:z d:x").replace(weight=np.float32([1, 1, 1, 1, 1, 0]))
    model = fit("itemknn", rows)
    assert model.explain("c", "x").text == "Nothing in the history moved the score of item x."
    assert model.explain("d", "y").text.startswith("The history is empty")
    lists = model.recommend(["d", "guest"], 1, fallback="popular", explain=True)
    assert lists["because"].str.startswith("The history is empty").tolist() == [True, True]
    assert lists["cited_1"].isna().all()
    assert model.recommend(allow=[], explain=True).shape == (0, 8)
    assert model.recommend([], explain=True).shape == (0, 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nobody", 1), "Unknown user 'nobody'"),
        ((1, "nothing"), "Unknown item 'nothing'"),
        ((None, 1, 3, []), "no known item"),
        ((None, 1), "one person and one item"),
        (([1, 2], 1), "one person and one item"),
        ((1, [1, 2]), "one person and one item"),
        ((1,), "one person and one item"),
        ((1, 1, 0), "k"),
    ],
)
def test_bad_requests_are_refused(ease, arguments, message):
    with pytest.raises(rcf.InputError, match=message):
        ease.explain(*arguments)


def test_lists_do_not_depend_on_how_users_are_grouped(ease, monkeypatch):
    together = ease.recommend(k=3, explain=True)
    pd.testing.assert_frame_equal(together.iloc[:, :5], ease.recommend(k=3))
    monkeypatch.setattr(explaining, "_CELLS", 100)
    pd.testing.assert_frame_equal(dataclasses.replace(ease).recommend(k=3, explain=True), together)


def test_cited_ids_are_safe_in_csv_and_exact_in_json(pairs):
    model, found = fit("itemknn", pairs('a:=1+1,y" b:=1+1')), {}
    for write in (export.write_csv, export.write_json_lines):
        write(model.recommend_in_parts("b", explain=True), file := io.BytesIO())
        found[write] = file.getvalue().decode()
    [row] = csv.DictReader(io.StringIO(found[export.write_csv]))
    assert row["because"] == 'The score of item y" was raised most by item =1+1.'
    assert (row["cited_1"], row["cited_2"]) == ("'=1+1", "")
    row = json.loads(found[export.write_json_lines])
    assert (row["cited_1"], row["cited_2"]) == ("=1+1", None)


def test_a_sentence_is_one_line_that_no_terminal_obeys():
    rows = {"user": ["a", "a", "b"], "item": ["x", "y", "x"], "title": ["X\x1b[2J", "Y\nZ", None]}
    why = fit("itemknn", rcf.load(pd.DataFrame(rows))).explain("b", "y")
    assert why.text == "The score of “Y Z” was raised most by “X [2J”."
    assert why.items["title"].tolist() == ["X\x1b[2J"]


def test_a_blend_of_ratings_cites_the_weighted_mean_of_its_members_terms(data):
    members = [fit(name, data) for name in ("bias", "item_pearson")]
    blend = fit("blend", data, members=[each.method for each in members], weights=(1, 3))
    first, second = (each.explain(USER + 1, ITEM + 1) for each in members)
    check(blend, (terms_of(first) + 3 * terms_of(second)) / 4, (first.rest + 3 * second.rest) / 4)


def test_graded_terms_are_in_ratings_and_leave_out_what_was_sifted(data):
    plain = fit("mf", data, dim=4, epochs=10)
    knots, grades = np.float32([-50, -0.5, 0.5, 50]), np.float32([1, 2, 3, 4, 5])
    curve = Curve(knots, np.float32([0, 2, 4, 6]), np.zeros(300, "f"), 3.0, grades, grades - 3)
    first = data.ratings.indptr[USER]
    doubts = {"curve": curve._asdict(), "suspicion": np.float32(np.arange(len(data)) == first)}
    model = rcf.Model(rcf.METHODS["sieve_mf"](), plain.params | doubts, data, {})
    usual = np.mean(plain.params["users"], axis=0) @ plain.params["items"][ITEM]
    stranger = model.explain(item=ITEM + 1, history=[3, 152, 153])
    assert stranger.rest == pytest.approx(np.interp(usual, knots, curve.heights), abs=2e-3)
    assert abs(stranger.score - stranger.rest) > 0.05
    terms = terms_of(model.explain(USER + 1, ITEM + 1))[data.item[data.user == USER]]
    assert terms[0] == 0
    assert terms[1:].all()
