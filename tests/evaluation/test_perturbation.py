import dataclasses

import jax
import numpy as np
import pytest

import rcf_jax as rcf

QUICK = {
    "bpr": {"dim": 8, "epochs": 20},
    "multvae": {"latent": 16, "epochs": 30},
    "ials": {"dim": 8},
}


@pytest.fixture(scope="module")
def holdout(data):
    return rcf.split(data, "holdout")


def fit(name, split):
    return rcf.fit(name, split.train_and_validation, validation=False, **QUICK.get(name, {}))


@pytest.mark.parametrize("name", ["bpr", "multvae", "ials", "ease", "mf"])
def test_the_adversary_does_more_harm_than_chance(name, holdout):
    model = fit(name, holdout)
    found = rcf.perturb(model, holdout, [0, 0.7], cutoff=20).set_index(["kind", "relative_epsilon"])
    clean = rcf.evaluate(model, holdout, 20).summary[found["metric"].iloc[0]]
    (nothing, adversarial), (_, random) = found["value"].to_numpy().reshape(2, 2)
    assert nothing == pytest.approx(clean, rel=2e-3)
    lost = found["lost"].to_numpy()
    assert lost[1] == pytest.approx(abs(adversarial - nothing) / nothing, rel=1e-4)
    assert lost[1] > max(lost[3], 0.02)
    assert random != nothing


def test_rows_are_moved_against_the_whole_set_gradient(holdout):
    """For ratings nothing is sampled, so the direction has a closed form."""
    model, rows = fit("rsvd", holdout), holdout.train_and_validation
    users, items = (np.asarray(model.params[name]) for name in ("users", "items"))
    errors = rows.rating.std() * users @ items.T - rows.ratings.toarray()
    slope = (errors * rows.seen.toarray()).T @ users
    moved = items + 0.3 * slope / np.linalg.norm(slope, axis=1, keepdims=True)
    by_hand = dataclasses.replace(model, params=model.params | {"items": moved})
    found = rcf.perturb(model, holdout, [0.3], relative=False, parts=["items"]).iloc[0]
    assert found["value"] == pytest.approx(rcf.evaluate(by_hand, holdout).summary["rmse"], 2e-3)
    assert found["relative_epsilon"] == pytest.approx(
        0.3 / np.linalg.norm(items, axis=1).mean(), 1e-4
    )


def test_sampled_ranking_is_kept(data):
    split = rcf.split(data, "leave_one_out_sampled")
    model = fit("bpr", split)
    expected = rcf.evaluate(model, split, 10).summary["ndcg@10"]
    assert rcf.perturb(model, split, [0], cutoff=10)["value"][0] == pytest.approx(expected, 1e-3)


def test_new_lengths_reuse_the_program(holdout, caplog):
    model = fit("bpr", holdout)
    rcf.perturb(model, holdout, [0.1, 0.2])
    with jax.log_compiles():
        rcf.perturb(model, holdout, [0.3, 0.9], seed=1)
    assert "Compiling" not in caplog.text


def test_mistakes_are_named(holdout):
    for name in ("popular", "itemknn", "bias", "item_pearson"):
        with pytest.raises(rcf.InputError, match="no parameters with a gradient"):
            rcf.perturb(fit(name, holdout), holdout)
    with pytest.raises(rcf.InputError, match="Did you mean 'items'"):
        rcf.perturb(fit("bpr", holdout), holdout, parts=["item"])
    with pytest.raises(rcf.InputError, match="already knows"):
        rcf.perturb(rcf.fit("ease", holdout.data, validation=False), holdout)
