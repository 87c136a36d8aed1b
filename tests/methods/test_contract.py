"""What every registered method must do."""

import concurrent.futures
import dataclasses
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.evaluation import faithfulness
from rcf_jax.kernels import dispatch
from rcf_jax.methods import factors
from rcf_jax.methods.accm import ACCM
from rcf_jax.methods.gradient import GradientMethod
from rcf_jax.methods.mf import MF
from rcf_jax.methods.narre import NARRE
from rcf_jax.training import descent

QUICK = {"rounds": 2, "latent": 16, "dim": 8, "mlp_dim": 8, "width": 32, "components": 5}
QUICK |= {"text_penalty": 0.1, "review_words": 12}


def quick(name):
    return {key: QUICK[key] for key in rcf.METHODS[name]().settings.keys() & QUICK.keys()}


@pytest.fixture(scope="module", params=sorted(rcf.METHODS))
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, split):
    return rcf.fit(name, split.train, validation=split.validation, **quick(name))


def test_beats_chance_and_popularity(name, model, split):
    if model.method.predicts_ratings:
        spread = np.sqrt(np.mean((split.test.rating - split.train.rating.mean()) ** 2))
        assert rcf.evaluate(model, split).summary["rmse"] < 0.95 * spread
        return
    found = rcf.evaluate(model, split, 10).summary
    assert found["hr@10"] > 2 * 10 / 160
    if name != "popular":
        popular = rcf.evaluate(rcf.fit("popular", split.train), split, 10).summary
        assert found["ndcg@10"] > 1.2 * popular["ndcg@10"]


def test_lists_are_the_best_unseen_predictions(model, split):
    lists = model.recommend(k=5)
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * 300
    assert lists.merge(split.train.to_frame(), on=["user", "item"]).empty
    users, items = np.indices((300, 160)).reshape(2, -1) + 1
    scores = model.predict(users, items).reshape(300, 160)

    def cells(lists):
        return lists["user"].astype(int) - 1, lists["item"].astype(int) - 1

    if not model.method.ranks_by_prediction:  # then its scores are those of the full lists
        full = model.recommend(k=160, include_seen=True)
        scores[cells(full)] = full["score"]
    np.testing.assert_allclose(scores[cells(lists)], lists["score"], 1e-3, 1e-4)
    scores[split.train.user, split.train.item] = -np.inf
    np.testing.assert_allclose(lists["score"], -np.sort(-scores)[:, :5].ravel(), 1e-3, 1e-4)


def test_a_bare_history_is_personalised(name, model):
    for first in (1, 101):  # the first items of two tastes, which have 20 each
        items = model.recommend(history=range(first, first + 10), k=5)["item"].astype(int)
        assert not items.between(first, first + 9).any()
        # Whom an item suits shows in who has it, far more than in how they rate it.
        assert (
            name == "popular"
            or model.method.predicts_ratings
            or items.between(first, first + 19).sum() >= 3
        )


def test_explanations_cite_what_raised_the_score(name, model, split, caplog):
    def explain(row):
        return model.explain(row.user, row.item)

    rows = list(model.recommend(range(1, 9), k=2, explain=True).itertuples())
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(explain, rows))
    for row, each in zip(rows, found, strict=True):
        assert each.score == pytest.approx(model.predict(row.user, row.item)[0], 1e-3, 1e-4)
        own = split.train.item[split.train.user == int(row.user) - 1] + 1
        assert sorted(each.history["item"].astype(int)) == own.tolist()
        assert each.items["contribution"].is_monotonic_decreasing
        assert (each.items["contribution"] > 0).all()
        assert each.text == row.because
        assert all(title in each.text for title in each.items["title"])

    model.explain(item=20, history=[1, 2])
    with jax.log_compiles():
        bare = [model.explain(item=20, k=size, history=range(1, size)) for size in range(3, 12)]
    assert "Compiling" not in caplog.text
    if model.method.ranks_by_prediction:
        [score] = model.recommend(history=range(1, 11), allow=[20])["score"]
        assert bare[-1].score == pytest.approx(score, 1e-3, 1e-4)
    if name == "popular":
        assert all(each.items.empty for each in found + bare)
    else:
        measured = faithfulness.summary(faithfulness.removals(model, users=40, k=2))
        assert measured["drop"] > 1.5 * max(measured["random_drop"], 0)


def test_it_can_be_a_member_of_a_blend(name, model):
    if name == "blend":
        pytest.skip("blends do not nest")
    twice = rcf.METHODS["blend"](members=[model.method] * 2, weights=(1, 3))
    params = dict.fromkeys(twice.by_label, model.params)
    blended = dataclasses.replace(model, method=twice, params=params)
    expected = model.predict(7, range(1, 161))
    if not twice.predicts_ratings:
        expected = (expected - expected.mean()) / expected.std()
    np.testing.assert_allclose(blended.predict(7, range(1, 161)), expected, atol=2e-3)


def test_a_saved_model_is_the_same_after_a_move(model, tmp_path):
    model.save(tmp_path / "here")
    restored = rcf.restore(shutil.move(tmp_path / "here", tmp_path / "there"))
    assert (restored.method, restored.training) == (model.method, model.training)
    pd.testing.assert_frame_equal(restored.recommend(), model.recommend())


def test_one_seed_gives_the_same_weights(name, model, split, same_weights):
    again = rcf.fit(name, split.train, validation=split.validation, **quick(name))
    same_weights(again.params, model.params)


def test_requests_do_not_recompile_and_may_overlap(model, caplog):
    def serve(user):
        return model.recommend(user, k=3 + user % 7, history=range(1, user))

    serve(39)
    with jax.log_compiles():
        alone = [serve(user) for user in range(1, 40)]
    assert "Compiling" not in caplog.text
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        pd.testing.assert_frame_equal(pd.concat(pool.map(serve, range(1, 40))), pd.concat(alone))


def lowered_steps(name, split, platform, monkeypatch, **settings):
    run_steps, programs = descent.run_steps, []

    def lower(params, states, *others):
        traced = jax.jit(run_steps).trace(params, states, *others)
        programs.append(traced.lower(lowering_platforms=(platform,)).as_text())
        return params, states, np.zeros(1)

    with monkeypatch.context() as patch:
        patch.setattr(descent, "run_steps", lower)
        patch.setattr(descent, "run_small_steps", lower)
        rcf.fit(name, split.train, validation=False, epochs=1, **quick(name), **settings)
    return programs


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_gradient_steps_lower_for_accelerators(name, split, platform, monkeypatch):
    if not issubclass(rcf.METHODS[name], GradientMethod | MF | ACCM | NARRE):
        pytest.skip("it has no gradient step")
    programs = lowered_steps(name, split, platform, monkeypatch)
    assert programs
    assert not any("callback" in program for program in programs)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_scorers_lower_for_accelerators(name, model, platform, monkeypatch):
    fetched, moved, programs, on_host = dispatch.fetched, factors._moved, [], []

    def lower(compute, *arguments):
        try:
            traced = jax.jit(lambda *each: compute(*each)).trace(*arguments)
        except jax.errors.NonConcreteBooleanIndexError:  # from `Rows.to_scipy`
            on_host.append(compute)
        else:
            programs.append(traced.lower(lowering_platforms=(platform,)).as_text())
        return fetched(compute, *arguments)

    monkeypatch.setattr(dispatch, "fetched", lower)
    monkeypatch.setattr(factors, "_moved", lambda *arguments: lower(moved, *arguments))
    model.recommend(history=[1, 2, 3])
    model.predict(1, 1)
    assert bool(on_host) == (model.method.predicts_ratings or name.endswith("knn"))
    assert programs or name.endswith(("knn", "pearson"))
    assert not any("callback" in program for program in programs)


def test_a_row_counts_by_its_weight(name, split):
    if rcf.METHODS[name].predicts_ratings:
        pytest.skip("test_ratings.py covers their weights")
    data, is_light = split.train, np.arange(160) % 2 == 0
    weighted = data.replace(weight=np.where(is_light[data.item], 0.05, 1).astype(np.float32))
    model = rcf.fit(name, weighted, validation=False, **quick(name))
    listed = model.history.item_ids.numbers(model.recommend(k=5)["item"])
    assert is_light[listed].mean() < 0.25  # about a half without weights


def test_awkward_users_and_items(name, pairs):
    data = pairs("all:w,x,y,z one:x two:x,y three:w,y,z", test="one:y,new two:z")
    said = data.to_frame()[1:].assign(review="The sound is great.", rating=2)
    side = rcf.load(
        said,
        user_features=pd.DataFrame({"user": ["all", "one"], "age": [20, 30]}),
        item_features=pd.DataFrame({"item": ["w", "new"], "genres": ["a|b", "b"]}),
        aspects=said.assign(aspect="sound", polarity=1),
    ).side
    data = data.replace(side=side)
    data = data.replace(rating=np.arange(len(data), dtype=np.float32) % 3)
    test = data.given.test.replace(rating=np.ones(3, np.float32))
    data = data.replace(given=dataclasses.replace(data.given, test=test))
    split = rcf.split(data)
    model = rcf.fit(name, split.train, validation=split.validation, refit=True, **quick(name))
    assert rcf.evaluate(model, split, 10).summary["recall@10"] == 0.75
    lengths = model.recommend(k=10).groupby("user").size().to_dict()
    assert lengths == {"one": 3, "two": 2, "three": 1}


@pytest.mark.parametrize("name", ["multvae", "neumf"])
@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_bfloat16_reaches_the_products(name, platform, split, monkeypatch):
    for precision, expected in (("default", False), ("bfloat16", True)):
        [program] = lowered_steps(name, split, platform, monkeypatch, precision=precision)
        assert ("lhs_precision_type = bf16" in program) == expected
