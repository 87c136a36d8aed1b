"""Each method against its formula, written the slow and obvious way."""

import jax
import numpy as np
import pytest
from scipy import sparse, special

import rcf_jax as rcf
from rcf_jax.kernels.batching import UserBatches

X = (np.random.default_rng(0).random((40, 25)) < 0.3).astype(float)
KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def rows():
    return rcf.load(sparse.csr_array(X))


def fitted(name, rows, **settings):
    model = rcf.fit(name, rows, validation=False, **settings)
    return model, model.predict(*np.indices(X.shape).reshape(2, -1)).reshape(X.shape)


def nearest(vectors, count, shrinkage):
    norms = np.linalg.norm(vectors, axis=1)
    similarity = np.float32(vectors @ vectors.T / (np.outer(norms, norms) + shrinkage))
    np.fill_diagonal(similarity, 0)
    places = np.argsort(np.argsort(-similarity, kind="stable"))
    return np.where(places < count, similarity, 0)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others(rows):
    scores = fitted("ease", rows, penalty=7)[1]
    for item in range(25):
        others = np.delete(X, item, axis=1)
        weights = np.linalg.solve(others.T @ others + 7 * np.eye(24), others.T @ X[:, item])
        np.testing.assert_allclose(scores[:, item], others @ weights, atol=1e-4)


def test_ease_refuses_what_cannot_fit():
    huge = rcf.load(sparse.csr_array(([1, 1], ([0, 0], [0, 1])), (1, 500_000)))
    with pytest.raises(rcf.InputError, match=r"500,000 items needs .* GB.*Use ials"):
        rcf.fit("ease", huge)


def test_itemknn(rows):
    scores = fitted("itemknn", rows, neighbours=5, shrinkage=2)[1]
    np.testing.assert_allclose(scores, X @ nearest(X.T, 5, 2).T, atol=1e-4)


def test_userknn(rows):
    scores = fitted("userknn", rows, neighbours=5, shrinkage=2)[1]
    np.testing.assert_allclose(scores, nearest(X, 5, 2) @ X, atol=1e-4)


def test_ials_solves_the_normal_equations(rows):
    def solve(matrix, table):
        shared = 0.3 * table.T @ table
        for row in matrix:
            own, ridge = table[row > 0], 0.02 * (row.sum() + 0.3 * len(row))
            yield np.linalg.solve(own.T @ own + shared + ridge * np.eye(6), own.sum(axis=0))

    settings = {"dim": 6, "penalty": 0.02, "unobserved_weight": 0.3, "solver_steps": 12}
    model, scores = fitted("ials", rows, epochs=3, **settings)
    users, items = (np.asarray(model.params[side], float) for side in ("users", "items"))
    np.testing.assert_allclose(items, list(solve(X.T, users)), atol=2e-3)
    np.testing.assert_allclose(scores, np.array(list(solve(X, items))) @ items.T, atol=3e-3)


def layer(x, params):
    return x @ np.asarray(params["kernel"], float) + np.asarray(params["bias"])


def loss_parts(method, rows, params, progress=1.0, key=KEY):
    batches = UserBatches.of(rows.positives, 100)
    with jax.default_matmul_precision("highest"):
        batch = batches.batch(batches.plan(KEY)[0])
        return jax.device_get(method.suited_to(rows).objective(rows)(params, batch, key, progress))


UNIT = X / np.linalg.norm(X, axis=1, keepdims=True)
NLL = {
    "multinomial": lambda f: -3 * X * special.log_softmax(f, axis=1),
    "gaussian": lambda f: (1 + 2 * X) / 2 * (X - f) ** 2,
    "logistic": lambda f: -3 * X * special.log_expit(f) - (1 - X) * special.log_expit(-f),
}


@pytest.mark.parametrize("likelihood", NLL)
def test_multdae_loss(rows, likelihood):
    method = rcf.METHODS["multdae"](latent=4, dropout=0, likelihood=likelihood, confidence=3)
    params = method.init(rows, KEY)
    logits = layer(np.tanh(layer(UNIT, params["encoder"]["input"])), params["decoder"]["output"])
    expected = NLL[likelihood](logits).sum(axis=1).mean()
    assert loss_parts(method, rows, params).total() == pytest.approx(expected, rel=1e-5)


def test_multvae_anneals_the_kl_over_the_run_and_samples_by_key(rows):
    method = rcf.METHODS["multvae"](hidden=(), latent=4, dropout=0, beta=0.4, anneal=0.5)
    params = method.init(rows, KEY)
    mean, log_variance = np.split(layer(UNIT, params["encoder"]["input"]), 2, axis=1)
    divergence = (np.exp(log_variance) + mean**2 - 1 - log_variance).sum(axis=1).mean() / 2
    for progress, beta in ((0.0, 0), (0.25, 0.2), (0.9, 0.4)):
        found = loss_parts(method, rows, params, progress).regulariser
        assert found == pytest.approx(beta * divergence, rel=1e-4)
    totals = [loss_parts(method, rows, params, key=jax.random.key(s)).total() for s in (1, 1, 2)]
    assert totals[0] == pytest.approx(totals[1], rel=1e-6)
    assert totals[0] != pytest.approx(totals[2], rel=1e-4)


def test_multvae_scores_by_the_mean_code(rows):
    model, scores = fitted("multvae", rows, hidden=9, latent=4, epochs=2)
    encoder, decoder = model.params["encoder"], model.params["decoder"]
    mean = layer(np.tanh(layer(UNIT, encoder["input"])), encoder["Dense_0"])[:, :4]
    expected = layer(np.tanh(layer(mean, decoder["layers_0"])), decoder["output"])
    np.testing.assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.parametrize("likelihood", ["gaussian", "logistic"])
def test_the_other_likelihoods_learn(split, likelihood):
    model = rcf.fit("multvae", split.train, validation=split.validation, likelihood=likelihood)
    popular = rcf.fit("popular", split.train)
    found, floor = (rcf.evaluate(each, split, 10).summary["ndcg@10"] for each in (model, popular))
    assert found > 1.2 * floor
