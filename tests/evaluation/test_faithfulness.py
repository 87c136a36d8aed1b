"""Removing the cited items from a history."""

import dataclasses

import numpy as np
import pytest

import rcf_jax as rcf
from rcf_jax.evaluation import faithfulness
from rcf_jax.methods.ease import EASE


@pytest.fixture(scope="module")
def longer():
    return rcf.generate(users=300, items=160, rows=9000)


@pytest.mark.parametrize("name", ["ease", "ials:dim=16", "multvae:latent=16,epochs=60"])
def test_cited_items_matter_three_times_as_much_as_others(longer, name):
    pairs = faithfulness.removals(rcf.fit(name, longer, validation=False), users=60, k=3)
    found = faithfulness.summary(pairs)
    assert found["pairs"] > 150
    assert found["drop"] > 3 * found["random_change"] > 0


def test_arbitrary_citations_are_found_out(longer):
    class Arbitrary(EASE):
        def attributor(self, params, history):
            rng = np.random.default_rng(0)
            return lambda request, targets: rng.random((request.history.nnz, targets.shape[1]))

    pairs = faithfulness.removals(rcf.fit(Arbitrary(), longer, validation=False))
    assert faithfulness.summary(pairs)["ratio"] == pytest.approx(1, abs=0.15)


def test_a_drop_is_what_predict_loses_without_those_rows(longer):
    model = rcf.fit("ease", longer, validation=False)
    for pair in faithfulness.removals(model, users=3, k=2).itertuples():
        rows, cited = longer.to_frame(), model.explain(pair.user, pair.item).items["item"]
        kept = longer.take(~((rows["user"] == pair.user) & rows["item"].isin(cited)).to_numpy())
        before, after = (
            x.predict(pair.user, pair.item)[0]
            for x in (model, dataclasses.replace(model, history=kept))
        )
        assert pair.drop == pytest.approx(before - after, abs=1e-6)


def test_a_model_that_cites_nothing_is_refused(longer):
    with pytest.raises(rcf.InputError, match="popular cites nothing"):
        faithfulness.removals(rcf.fit("popular", longer, validation=False))
