import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.metrics import exposure
from rcf_jax.studies.running import model_in

GIVEN = {"two_sided": {"strength": 1, "user_strength": 1}, "xquad": {"strength": 0.7}}


@pytest.fixture(scope="module")
def holdout():
    rows = rcf.generate(users=600, items=300, rows=15_000).to_frame()
    return rcf.split(rcf.load(rows, min_user_rows=10), "holdout")


@pytest.fixture(scope="module")
def model(holdout):
    return rcf.fit("ease", holdout.train, validation=False)


@pytest.fixture(scope="module", params=GIVEN)
def reranked(request, model, holdout):
    return rcf.rerank(model, holdout, request.param, pool=40, **GIVEN[request.param]).model


@pytest.fixture(scope="module")
def chosen(model, holdout):
    return rcf.rerank(model, holdout, max_loss=0.05)


def test_the_choice_spreads_exposure_within_its_budget(chosen, model, holdout):
    [point] = chosen.curve[chosen.curve["chosen"]].itertuples()
    assert point.strength == chosen.model.reranker.rule.strength > 0
    assert point.loss <= 0.05 < chosen.curve["loss"].max()
    plain = rcf.evaluate(model, holdout, 10, on="validation").summary
    for name in ("ndcg", "coverage", "exposure_gini"):
        assert chosen.curve[name][0] == pytest.approx(plain[f"{name}@10"])
    before, after = (rcf.evaluate(x, holdout, 10).summary for x in (model, chosen.model))
    assert after["coverage@10"] > 1.3 * before["coverage@10"]
    assert after["exposure_gini@10"] < before["exposure_gini@10"] - 0.03


def test_the_test_rows_change_nothing(chosen, model, holdout):
    blind = dataclasses.replace(holdout, test=None, data=None)
    again = rcf.rerank(model, blind, max_loss=0.05)
    pd.testing.assert_frame_equal(again.curve, chosen.curve)
    pd.testing.assert_frame_equal(again.model.recommend(), chosen.model.recommend())


def test_a_model_that_knows_the_validation_rows_is_judged_by_a_twin(model, holdout, trainings):
    refitted = rcf.fit(model.method, holdout.train_and_validation, validation=False)
    ours, plain = (rcf.rerank(each, holdout, "xquad") for each in (refitted, model))
    assert list(map(len, trainings)) == [len(holdout.train_and_validation), len(holdout.train)]
    pd.testing.assert_frame_equal(ours.curve, plain.curve)
    assert ours.model.params is refitted.params


@pytest.mark.parametrize("name", GIVEN)
def test_no_strength_changes_nothing(model, holdout, name):
    found = rcf.rerank(model, holdout, name, strength=0).model
    pd.testing.assert_frame_equal(found.recommend(k=20), model.recommend(k=20))


@pytest.mark.parametrize("form", ["smooth", "binary"])
def test_xquad_agrees_with_the_formula(model, holdout, form):
    found = rcf.rerank(model, holdout, "xquad", strength=0.6, form=form, pool=40).model
    train = holdout.train.to_frame()
    counts = train["item"].value_counts().reindex(holdout.data.item_ids.tolist(), fill_value=0)
    head = set(counts.nlargest(60).index)
    for user in train["user"].unique()[:25]:
        scores = model.recommend(user, 40).set_index("item")["score"]
        scores = ((scores - scores.min()) / np.ptp(scores)).to_dict()
        own, listed = [item in head for item in train.loc[train["user"] == user, "item"]], []
        while len(listed) < 10:
            values = {}
            for item in (item for item in scores if item not in listed):
                alike = sum((other in head) == (item in head) for other in listed)
                lack = 1 - alike / max(len(listed), 1) if form == "smooth" else not alike
                values[item] = 0.4 * scores[item] + 0.6 * own.count(item in head) / len(own) * lack
            listed.append(max(values, key=values.get))
        assert found.recommend(user)["item"].tolist() == listed


def test_each_bonus_is_what_the_exposure_that_it_brings_deserves(model, holdout):
    found = rcf.rerank(model, holdout, **GIVEN["two_sided"]).model
    lists, ids = found.with_history(holdout.validation).recommend(), holdout.data.item_ids
    shown = np.bincount(ids.numbers(lists["item"]), 1 / np.log2(lists["rank"] + 1), len(ids))
    due = 1 / (1 + 2 * shown / shown.mean())
    assert np.abs(found.reranker.arrays["bonuses"] - due).mean() < due.std() / 3


def test_the_user_term_moves_the_cost_to_those_who_are_served_best(model, holdout):
    def kept(theta):
        found = rcf.rerank(model, holdout, strength=0.6, user_strength=theta).model.recommend()
        return found.merge(model.recommend(), on=["user", "item"]).groupby("user").size()

    served = rcf.evaluate(model, holdout, 10).per_user.set_index("user")["ndcg@10"]
    assert (kept(3) - kept(0)).corr(served) < -0.05


def test_the_tail_bonus_lifts_only_the_tail(model, holdout):
    found = rcf.rerank(model, holdout, strength=50, user_strength=0, bonus="tail").model
    is_tail = exposure.long_tail(holdout.train.positives.sum(axis=0))
    base = model.recommend(k=300)
    tail = base[is_tail[holdout.data.item_ids.numbers(base["item"])]].groupby("user").head(10)
    assert found.recommend()["item"].tolist() == tail["item"].tolist()


def test_lists_keep_their_rules(reranked, model, tmp_path):
    lists, items = reranked.recommend(), model.history.item_ids.tolist()
    assert not lists["item"].equals(model.recommend()["item"])
    np.testing.assert_allclose(lists["score"], model.predict(lists["user"], lists["item"]), 1e-4)

    everything, plain = (each.recommend(k=300) for each in (reranked, model))
    assert everything.query("rank <= 10")["item"].tolist() == lists["item"].tolist()
    assert everything.query("rank > 40").equals(plain.query("rank > 40"))
    assert len(everything.merge(plain, on=["user", "item"])) == len(everything) == len(plain)

    few = reranked.recommend(history=items[:3], allow=items[:9], block=items[8])
    assert sorted(few["item"]) == sorted(items[3:8])
    assert reranked.recommend(history=items[:3], allow=items[:3]).empty
    reranked.save(tmp_path)
    pd.testing.assert_frame_equal(rcf.restore(tmp_path).recommend(), lists)


def test_scoring_everything_alike_still_finds_nothing(reranked, holdout):
    class Alike(rcf.METHODS["ease"]):
        def scorer(self, params):
            return BlockScorer(lambda rows: np.ones(rows.shape), 300)

    alike = dataclasses.replace(reranked, method=Alike(penalty=1))
    assert rcf.evaluate(alike, holdout, 10).summary["hr@10"] == 0


def test_a_run_serves_and_reports_its_reranker(holdout, tmp_path):
    options = {"refit": True, "cutoffs": 10, "penalty": 200}
    run = rcf.run("ease", holdout, tmp_path, rerank="xquad:max_loss=0.1", **options)
    model = rcf.fit("ease", holdout.train_and_validation, validation=False, penalty=200)
    found = rcf.rerank(model, holdout, "xquad", max_loss=0.1).model
    record = json.loads((tmp_path / "metrics.json").read_text())
    assert record["test"] == rcf.evaluate(found, holdout, 10).summary
    assert record["reranking"]["before"]["gini@10"] > record["test"]["gini@10"]
    assert model_in(tmp_path).recommend().equals(found.with_history(holdout.test).recommend())
    assert "lost on validation" in (tmp_path / "report.html").read_text(encoding="utf-8")
    again = rcf.run("ease", holdout, tmp_path, rerank="xquad:max_loss=0.1", **options)
    assert again.record["reranking"] == run.record["reranking"]
    with pytest.raises(rcf.InputError, match="another re-ranker"):
        rcf.run("ease", holdout, tmp_path, **options)


def test_mistakes_are_refused(model, reranked, holdout):
    sampled = rcf.split(holdout.data, "holdout", negatives=20)
    for cause, split, settings in [
        ("full ranking", sampled, {}),
        ("no validation rows", rcf.split(holdout.data, "holdout", validation_share=0), {}),
        ("Raise pool", holdout, {"pool": 5}),
        ("Did you mean 'strength'", holdout, {"strenght": 1}),
        ("Unknown re-ranker", holdout, {"reranker": "fair"}),
    ]:
        with pytest.raises(rcf.InputError, match=cause):
            rcf.rerank(model, split, **settings)
    with pytest.raises(rcf.InputError, match="full ranking"):
        rcf.evaluate(reranked, sampled)
