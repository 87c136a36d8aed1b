"""Sieve for ratings, on data whose noise and structure are known."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.corruption.noise import Redrawn
from rcf_jax.kernels.rows import whole
from rcf_jax.methods import grades
from rcf_jax.metrics import detection
from rcf_jax.training import loop
from rcf_jax.training.checkpoints import Checkpoints


def fit(data, name="sieve_mf", **settings):
    settings = {"dim": 4, "epochs": 100} | settings
    return rcf.fit(name, data, validation=False, progress=False, **settings)


def predictions(model, rows):
    return model.predict(*rows.to_frame()[["user", "item"]].to_numpy().T)


def rmse(model, rows):
    return np.linalg.norm(predictions(model, rows) - rows.rating) / len(rows) ** 0.5


def split_of(user, item, rating):
    frame = pd.DataFrame({"user": user, "item": item, "rating": rating})
    return rcf.split(rcf.load(frame), "holdout")


@pytest.fixture(scope="module")
def stars():
    """Opinions of rank two, graded by cuts that give most of them five stars."""
    rng = np.random.default_rng(0)
    truth = 0.8 * rng.normal(size=(200, 2)) @ rng.normal(size=(2, 100)) + rng.normal(0, 0.6, 100)
    user, item = np.nonzero(rng.random(truth.shape) < 0.5)
    rating = 1 + np.searchsorted([-2, -1.4, -0.8, 0], rng.normal(truth[user, item], 0.3))
    return split_of(user, item, rating)


@pytest.fixture(scope="module")
def noisy(stars):
    return Redrawn().apply(stars.train)


@pytest.fixture(scope="module")
def model(noisy):
    return fit(noisy.data)


def test_noise_costs_it_far_less_than_it_costs_a_gaussian(stars, noisy, model):
    assert rmse(model, stars.test) < 0.8 * rmse(fit(noisy.data, "bayesian_mf"), stars.test)
    assert rmse(model, stars.test) < 0.85 * rmse(fit(noisy.data, sifts=False), stars.test)


def test_changed_rows_and_their_users_are_found(noisy, model):
    found, data = model.method.sifted(model.params), noisy.data
    assert (found.inputs != data.ratings).nnz == 0
    assert detection.auc(noisy.changed, found.rows) > 0.95
    levels = np.bincount(data.user, noisy.changed) / np.bincount(data.user)
    assert np.corrcoef(levels, found.users)[0, 1] > 0.9
    assert found.users.mean() == pytest.approx(levels.mean(), 0.15)


def test_clean_ratings_are_left_alone_and_grades_fit_them_best(stars):
    model = fit(stars.train)
    assert model.method.sifted(model.params).rows.mean() < 0.01
    assert rmse(model, stars.test) < 0.9 * rmse(fit(stars.train, ordinal=False), stars.test)


def test_tolerated_noise_is_predicted_to_recur(stars, noisy, model):
    """With all of it tolerated, the mean prediction is that of the noisy ratings."""
    tolerant, strict = (fit(noisy.data, tolerance=share) for share in (1, 0))
    assert predictions(tolerant, stars.test).mean() == pytest.approx(
        noisy.data.rating.mean(), abs=0.04
    )
    assert predictions(strict, stars.test).mean() == pytest.approx(
        stars.train.rating.mean(), abs=0.04
    )
    assert stars.train.rating.mean() > noisy.data.rating.mean() + 0.12


def test_what_was_rated_tells_how():
    """Users mostly rate the items of their own group, and like those of no other."""
    rng = np.random.default_rng(0)
    alike = np.arange(400)[:, None] % 4 == np.arange(200) % 4
    user, item = np.nonzero(rng.random(alike.shape) < np.where(alike, 0.25, 0.03))
    rating = np.rint(rng.normal(2 + 2 * alike[user, item], 0.6)).clip(1, 5)
    split = split_of(user, item, rating)
    without = fit(split.train, pattern_rank=0)
    assert rmse(fit(split.train), split.test) < 0.92 * rmse(without, split.test)


def test_a_resumed_chain_equals_an_unbroken_one(noisy, tmp_path, same_weights):
    data = noisy.data
    method = rcf.METHODS["sieve_mf"](dim=4, epochs=5).suited_to(data)
    start = functools.partial(method.init, data)
    train = functools.partial(loop.train, method.phases(data), start, data, jax.random.key(0))

    def interrupt(phase, epoch):
        if epoch.epoch == 4:
            raise KeyboardInterrupt

    checkpoints = Checkpoints(tmp_path, min_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoints=checkpoints, report=interrupt)
    assert checkpoints.latest()["epoch"] == 3
    same_weights(train(checkpoints=checkpoints).params, train().params)


def test_gradients_see_the_predictions(stars, model):
    scores = jax.jit(model.method.differentiable_scores)(model.params, whole(stars.train.ratings))
    expected = np.clip(scores, 1, 5)[stars.test.user, stars.test.item]
    np.testing.assert_allclose(predictions(model, stars.test), expected, atol=1e-4)


def test_a_noisy_user_gets_the_bias_estimate_for_an_unrated_item(noisy):
    model = fit(noisy.data.take(noisy.data.item > 0), tolerance=1)
    users, base = model.history.user_ids.tolist(), model.scorer.baseline
    found = model.predict(users, model.history.item_ids.tolist()[0])
    np.testing.assert_allclose(found, np.clip(base.mean + base.user_bias, 1, 5), atol=1e-3)


def test_very_uneven_weights_do_not_make_light_rows_look_like_noise(stars):
    weight = np.random.default_rng(0).lognormal(0, 1.5, len(stars.train)).astype(np.float32)
    model = fit(stars.train.replace(weight=weight))
    assert model.method.sifted(model.params).rows.mean() < 0.02


def test_a_chain_that_takes_every_row_for_noise_stays_finite(pairs):
    data = pairs("a:w,x,y,z b:x c:x,y d:w,y,z").replace(rating=np.arange(10, dtype="f") % 3)
    assert np.abs(fit(data, dim=8, epochs=300, seed=9).params["users"]).max() < 30


def test_likes_and_dislikes(stars):
    train, test = (x.replace(rating=np.float32(x.rating == 5)) for x in (stars.train, stars.test))
    assert rmse(fit(train), test) < rmse(fit(train, "bayesian_mf"), test)


def test_equal_ratings_are_predicted_and_not_suspected(stars):
    model = fit(stars.train.replace(rating=np.full(len(stars.train), 3, np.float32)), epochs=10)
    np.testing.assert_allclose(predictions(model, stars.test), 3)
    assert not model.method.sifted(model.params).rows.any()


def test_a_step_that_nobody_uses_goes_to_its_neighbours():
    found = grades.Grades.of(np.float32([0.5, 1, 1, 2, 2.5]), np.array([1, 1, 2, 3, 1]))
    np.testing.assert_allclose(found.ratings, [0.5, 1, 2, 2.5])
    np.testing.assert_allclose(found.shares, [1 / 8, 3 / 8, 3 / 8, 1 / 8])
    np.testing.assert_allclose(found.chances, [0.2, 0.3, 0.3, 0.2])


def test_a_rating_between_two_steps_leaves_no_grade_empty():
    found = grades.Grades.of(np.float32([1, 2, 4, 5] * 50 + [2.5]), np.ones(201))
    np.testing.assert_allclose(found.ratings, [1, 2.01, 4, 5], atol=1e-3)


def test_a_long_tailed_scale_keeps_its_bulk_and_its_tail_apart():
    ratings = np.random.default_rng(0).lognormal(0, 2, 5000).astype(np.float32)
    found = grades.Grades.of(ratings, np.ones(5000))
    assert len(found.ratings) <= 40
    assert found.shares.max() < 0.06
    assert np.std(found.ratings[found.numbers(ratings)] - ratings) < 0.15 * ratings.std()


def test_the_expected_rating_is_the_mean_of_graded_opinions():
    ratings, cuts = np.array([-2, 0, 5]), np.array([-1e3, -0.5, 1, 1e3])
    scores = np.array([-3, -0.4, 0.6, 2])
    drawn = np.random.default_rng(0).normal(scores, 0.7, (100_000, 4))
    expected = ratings[np.searchsorted(cuts[1:-1], drawn)].mean(axis=0)
    found = np.interp(scores, *grades.expected_ratings(ratings, cuts, 0.7))
    np.testing.assert_allclose(found, expected, atol=0.02)
