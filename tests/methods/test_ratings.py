"""The methods that predict ratings, against worked cases and slow, obvious versions."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import rcf_jax as rcf
from rcf_jax.kernels.chunks import ChunkBatches
from rcf_jax.objectives import residuals
from rcf_jax.training.factor_updates import FactorUpdate

WITH_SIDE_DATA = ("accm", "efm", "narre")  # which have tests of their own
NAMES = sorted(x for x, kind in rcf.METHODS.items() if kind.predicts_ratings)
NAMES = [name for name in NAMES if name not in WITH_SIDE_DATA]
KEY = jax.random.key(0)


def fit(name, data, **settings):
    return rcf.fit(name, data, validation=False, progress=False, **settings)


def predictions(model, rows):
    frame = rows.to_frame()
    return model.predict(frame["user"], frame["item"])


def rmse(model, rows):
    return np.sqrt(np.mean((predictions(model, rows) - rows.rating) ** 2))


@pytest.fixture(scope="module")
def low_rank():
    """Ratings of rank two with biases, plus noise of deviation 0.3."""
    rng = np.random.default_rng(0)
    truth = 0.7 * rng.normal(size=(200, 2)) @ rng.normal(size=(2, 100))
    truth += 0.4 * rng.normal(size=(200, 1)) + 0.4 * rng.normal(size=100)
    user, item = np.nonzero(rng.random(truth.shape) < 0.5)
    rating = 5 + truth[user, item] + 0.3 * rng.normal(size=len(user))
    return rcf.split(
        rcf.load(pd.DataFrame({"user": user, "item": item, "rating": rating})), "holdout"
    )


def test_adaerror_steps():
    rule = residuals.AdaptiveSteps(0.01, epsilon=0.0, floor=1e-4)
    first = rule(jnp.array(2.0), 0.0)
    second = rule(jnp.array(1.0), first.memory)
    np.testing.assert_allclose([first.step, second.step], [0.005100, 0.004572], atol=1e-6)


def test_norma_weights():
    weights = residuals.SigmoidWeights(1.0, 0.5, 0.5)(jnp.array([0.0, -1, 2]), None).weight
    np.testing.assert_allclose(weights, [0.7500, 0.6888, 0.5596], atol=1e-4)


def test_huber_weights_clip_the_error():
    errors = jnp.array([-3.0, -0.5, 0, 1, 2])
    weights = residuals.HuberWeights(1.0, 1.0)(errors, None).weight
    np.testing.assert_allclose(weights * errors, [-1, -0.5, 0, 1, 1])


@pytest.mark.parametrize(
    "rule",
    [
        residuals.Plain(0.1),
        residuals.AdaptiveSteps(0.1, 0.5, 0.01),
        residuals.SigmoidWeights(0.1, 0.5, 0.5),
        residuals.HuberWeights(0.1, 0.5),
    ],
)
def test_a_step_is_the_sum_of_its_ratings_steps(rule):
    rng = np.random.default_rng(1)
    matrix = sparse.csr_array(rng.random((5, 30)) < [[0.1], [0], [0.9], [0.3], [0.5]])
    rating, weight, gate = rng.random((3, matrix.nnz), np.float32)
    users, items = rng.normal(size=(5, 4)), rng.normal(size=(30, 4))
    users[:, -1] = items[:, 0] = 1
    batches = ChunkBatches.of(matrix, 1000, rating, weight, gate)
    update, params = FactorUpdate(rule, 0.2, 1.5, True), {"users": users, "items": items}
    memory, remembered = update.init(params, batches), np.zeros(matrix.nnz)
    params = jax.tree.map(jnp.float32, params)
    for key in jax.random.split(KEY):
        line = batches.plan(key)[0]
        params, memory, _ = update.step(params, memory, batches.batch(line), key, 0.0)
        p, q = users.copy(), items.copy()
        for n, (u, i) in enumerate(zip(*matrix.nonzero(), strict=True)):
            error = rating[n] - p[u] @ q[i]
            step, trust, kept = rule(error, remembered[n])
            remembered[n], step = kept or 0, float(step) * weight[n]
            pull = float(trust) * error
            by_user = pull * q[i] - (0.2 + 1.5 / matrix[[u]].nnz) * p[u]
            by_item = pull * p[u] - (0.2 + 1.5 / matrix[:, [i]].nnz) * q[i]
            users[u, :-1] += step * by_user[:-1]
            items[i, 1:] += step * gate[n] * by_item[1:]
    np.testing.assert_allclose(params["users"], users, 1e-3, 1e-4)
    np.testing.assert_allclose(params["items"], items, 1e-3, 1e-4)


def test_an_epoch_has_every_rating_once(data):
    numbers = np.arange(1, len(data) + 1)
    batches = ChunkBatches.of(data.seen, 100, numbers, 1.0, None)
    epoch = jax.vmap(batches.batch)(batches.plan(KEY)[: int(batches.steps)])
    real = np.asarray(epoch.weight) > 0
    found = np.asarray(epoch.rating)[real].astype(int) - 1
    assert sorted(found) == list(range(len(data)))
    np.testing.assert_array_equal(np.asarray(epoch.item)[real], data.item[found])
    users = np.broadcast_to(np.asarray(epoch.user)[..., None], real.shape)
    np.testing.assert_array_equal(users[real], data.user[found])


def test_bias_is_weighted_ridge_regression(data):
    weight = np.random.default_rng(0).uniform(0.1, 1.9, len(data)).astype(np.float32)
    rows = data.replace(weight=weight / weight.mean())
    design = np.hstack([np.eye(300)[rows.user], np.eye(160)[rows.item]])
    mean, weighted = np.average(rows.rating, weights=weight), design.T * rows.weight
    biases = np.linalg.solve(weighted @ design + 5 * np.eye(460), weighted @ (rows.rating - mean))
    found = predictions(fit("bias", rows, shrinkage=5), rows)
    np.testing.assert_allclose(found, np.clip(mean + design @ biases, 1, 5), atol=2e-3)


@pytest.mark.parametrize("name", ["user_pearson", "item_pearson"])
def test_pearson_neighbours(name, low_rank):
    train, test = low_rank.train, low_rank.test
    model = fit(name, train, neighbours=15, damping=0.3)
    base = model.scorer.baseline
    estimate = base.mean + base.user_bias[:, None] + base.item_bias
    rated = train.seen.toarray()
    deviations = (train.ratings.toarray() - estimate) * rated
    turn = np.transpose if name == "item_pearson" else np.asarray
    deviations, rated = turn(deviations), turn(rated)
    unit = deviations / np.linalg.norm(deviations, axis=1, keepdims=True)
    similar = unit @ unit.T - np.eye(len(unit))
    similar *= similar >= np.sort(similar)[:, [-15]]
    expected = estimate + turn(similar @ deviations / (0.3 + similar @ rated))
    expected = np.clip(expected, base.low, base.high)[test.user, test.item]
    np.testing.assert_allclose(predictions(model, test), expected, atol=1e-3)


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"bias"}))
def test_structure_beyond_biases_is_found(name, low_rank):
    biases = rmse(fit("bias", low_rank.train), low_rank.test)
    assert rmse(fit(name, low_rank.train), low_rank.test) < 0.7 * biases


def test_intervals_cover_their_share(low_rank):
    model, test = fit("bayesian_mf", low_rank.train), low_rank.test.to_frame()
    for level in (0.5, 0.9):
        low, high = model.predict_interval(test["user"], test["item"], level)
        assert level - 0.05 < test["rating"].between(low, high).mean() < level + 0.1
    low, high = model.predict_interval(["0", "stranger"], "0")
    assert (high - low)[1] > 1.5 * (high - low)[0]
    with pytest.raises(rcf.InputError, match="bayesian_mf"):
        fit("bias", low_rank.train).predict_interval("0", "0")


@pytest.mark.parametrize("name", NAMES)
def test_another_scale_gives_the_same_predictions(name, split):
    """Among the ratings from −10 to 10 are zeros, which sparse matrices tend to lose."""
    shift = 0 if name == "rsvd" else -15
    moved = split.train.replace(rating=5 * split.train.rating + shift)
    found = predictions(fit(name, moved), split.test)
    assert 5 + shift <= found.min() <= found.max() <= 25 + shift
    usual = predictions(fit(name, split.train), split.test)
    assert np.abs((found - shift) / 5 - usual).mean() < 0.005


@pytest.mark.parametrize("name", NAMES)
def test_ids_without_ratings_get_the_bias_estimate(name, data):
    train = data.take((data.user != 0) & (data.item != 0))
    model = fit(name, train)
    base = model.scorer.baseline
    expected = base.mean + np.array([0, base.user_bias[4], base.item_bias[8]])
    assert np.abs(expected[1:] - base.mean).min() > 0.02
    for user, item in (("1", "1"), ("nobody", "nothing")):
        np.testing.assert_allclose(
            model.predict([user, "5", user], [item, item, "9"]), expected, 1e-5
        )
    assert model.recommend("nobody", fallback="popular")["score"].between(1, 5).all()


@pytest.mark.parametrize(
    "name", ["mf", "rsvd", "bayesian_mf", "sieve_mf", "user_pearson", "item_pearson"]
)
def test_new_ratings_count_without_training(name, low_rank):
    train, test = low_rank.train, low_rank.test.take(low_rank.test.user < 40)
    later = (train.user < 20) | (train.user < 40) & (train.item >= 10)
    before = fit(name, train.take(~later))
    after = before.with_history(train.take(later))
    for group in (test.take(test.user < 20), test.take(test.user >= 20)):
        assert rmse(after, group) < 0.85 * rmse(before, group)
    others = low_rank.test.take(low_rank.test.user >= 40)
    np.testing.assert_allclose(predictions(after, others), predictions(before, others), 1e-5)


def test_a_recent_item_counts_as_a_top_rating_unless_it_is_rated(low_rank):
    train = low_rank.train.replace(rating=low_rank.train.rating - 9)
    model, own = fit("mf", train), train.to_frame().query("user == '0'")["item"]
    pd.testing.assert_frame_equal(model.recommend("0", history=own[:5]), model.recommend("0"))
    top = pd.DataFrame({"user": "new", "item": ["1", "2"], "rating": train.rating.max()})
    told = model.with_history(rcf.load(top)).recommend("new")
    pd.testing.assert_frame_equal(model.recommend(history={"new": ["1", "2"]}), told)


@pytest.mark.parametrize("name", ["mf", "bayesian_mf", "sieve_mf", "bias", "user_pearson"])
def test_light_rows_count_for_little(name, low_rank):
    train = low_rank.train
    wrong = np.random.default_rng(0).random(len(train)) < 0.3
    noisy = train.replace(rating=np.where(wrong, train.rating.max(), train.rating))
    weighted = noisy.replace(weight=np.where(wrong, 0.01, 1).astype(np.float32))
    assert rmse(fit(name, weighted), low_rank.test) < 0.7 * rmse(fit(name, noisy), low_rank.test)


@pytest.mark.parametrize("name", ["mf", "adaerror", "sieve_mf"])
def test_a_few_heavy_rows_do_not_spoil_the_rest(name, low_rank):
    train = low_rank.train
    weighted = train.replace(weight=np.where(np.arange(len(train)) % 500, 1, 100).astype("f"))
    assert rmse(fit(name, weighted), low_rank.test) < 1.3 * rmse(fit(name, train), low_rank.test)


@pytest.mark.parametrize("name", ["mf", "bias", "item_pearson"])
def test_a_changed_rating_counts(name, low_rank):
    model, own = fit(name, low_rank.train), low_rank.train.take(low_rank.train.user == 0)
    changed = model.with_history(rcf.load(own.replace(rating=own.rating - 2).to_frame()))
    assert (predictions(changed, own) - predictions(model, own)).mean() < -0.5
    assert len(changed.history) == len(model.history)


def test_one_item_that_everyone_rates_does_not_diverge():
    rng = np.random.default_rng(0)
    item = np.column_stack([np.zeros(4000, int), rng.integers(1, 50, 4000)]).ravel()
    rating = np.where(item == 0, 5, rng.integers(1, 4, 8000))
    rows = rcf.load(pd.DataFrame({"user": np.arange(8000) // 2, "item": item, "rating": rating}))
    assert fit("mf", rows).predict("0", "0") > 4.5


@pytest.mark.parametrize("name", ["mf", "adaerror", "bayesian_mf"])
def test_long_tailed_ratings_do_not_diverge(name, low_rank):
    train = low_rank.train.replace(rating=np.exp(2 * low_rank.train.rating))
    assert rmse(fit(name, train), train) < train.rating.std()


@pytest.mark.parametrize("name", ["mf", "bayesian_mf", "sieve_mf", "bias"])
def test_bad_ratings_are_refused(name, data):
    with pytest.raises(rcf.InputError, match=f"{name} needs ratings"):
        rcf.fit(name, data.replace(rating=None))
    with pytest.raises(rcf.InputError, match="NaN"):
        rcf.fit(name, data.replace(rating=np.where(data.user == 3, np.nan, data.rating)))
    with pytest.raises(rcf.InputError, match="min_rating"):
        rcf.fit(name, rcf.split(data, min_rating=4).train)
    with pytest.raises(rcf.InputError, match="needs ratings"):
        rcf.fit(
            name, data.take(data.item > 5), validation=data.take(data.item < 5).replace(rating=None)
        )


def test_validation_keeps_the_lowest_error(low_rank):
    model = rcf.fit("mf", low_rank.train, validation=low_rank.validation)
    tried = [trial["validation"] for trial in model.training["trials"]]
    assert model.training["validation"] == min(tried) < max(tried)
    assert model.training["validation"] == pytest.approx(rmse(model, low_rank.validation), 1e-4)
    assert min(point["validation"] or 9 for point in model.training["curve"]) == min(tried)


def test_accuracy_on_public_data(data_dir):
    split = rcf.split(rcf.load("ml-100k", data_dir=data_dir), "holdout")
    for name, bound in (("bias", 0.95), ("mf", 0.925), ("bayesian_mf", 0.915), ("sieve_mf", 0.9)):
        assert rcf.evaluate(fit(name, split.train_and_validation), split).summary["rmse"] < bound
