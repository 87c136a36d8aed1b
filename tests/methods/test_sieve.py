"""Sieve, on data whose tastes and noise are known."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import rcf_jax as rcf
from rcf_jax.corruption.noise import FalsePositives
from rcf_jax.corruption.planting import plant
from rcf_jax.kernels.neighbours import from_arrays
from rcf_jax.kernels.rows import Rows, whole, with_values
from rcf_jax.methods.sieve import Sieve, trusting
from rcf_jax.metrics import detection
from rcf_jax.networks.tastes import Tastes
from rcf_jax.objectives.hidden_items import HiddenItems
from rcf_jax.training import loop
from rcf_jax.training.checkpoints import Checkpoints

SMALL = {"latent": 16, "hidden": 16}


def fit(data, **settings):
    return rcf.fit("sieve", data, progress=False, **SMALL | settings)


@pytest.fixture(scope="module")
def clean():
    """Items 0-19 are one taste, 20-39 the next, and so on. Each user has two tastes."""
    rng, rows = np.random.default_rng(0), []
    for user in range(400):
        for taste, count in zip(rng.choice(8, 2, replace=False), (12, 8), strict=True):
            rows += [(user, 20 * taste + item) for item in rng.choice(20, count, replace=False)]
    return rcf.load(pd.DataFrame(rows, columns=["user", "item"]))


@pytest.fixture(scope="module")
def noisy(clean):
    return FalsePositives().apply(clean).data


@pytest.fixture(scope="module")
def model(noisy):
    return fit(noisy)


def test_it_finds_the_noisy_rows_and_each_users_level(model, clean, noisy):
    _, rows, users = model.method.sifted(model.params)
    is_noise = ~clean.has_pairs(noisy)
    levels = np.bincount(noisy.user, is_noise) / np.bincount(noisy.user)
    assert detection.auc(is_noise, rows) > 0.9
    assert np.corrcoef(users, levels)[0, 1] > 0.9
    assert rows.mean() == pytest.approx(is_noise.mean(), abs=0.06)


def test_it_finds_little_noise_in_clean_rows_and_trains_on_them_in_full(clean):
    model = fit(clean, epochs=1)
    assert 0 < model.method.sifted(model.params).rows.mean() < 0.05
    assert (model.params["trust"]["data"] == 1).all()


def test_the_audit_gives_the_models_probabilities(model, noisy, trainings):
    found = rcf.audit(noisy, model=model)
    rows = noisy.to_frame().merge(found.rows, on=["user", "item"])
    np.testing.assert_allclose(rows["suspicion"], model.method.sifted(model.params).rows, atol=1e-6)
    assert not trainings


def test_times_labels_and_ratings_are_not_used(model, noisy, same_weights):
    values = np.random.default_rng(0).random(len(noisy))
    other = noisy.replace(time=values, label=values < 0.5, rating=np.float32(values + 1))
    same_weights(fit(other).params, model.params)


def test_trained_pairs_keep_their_trust_and_new_ones_are_judged(model, noisy):
    params, ids = jax.device_put(model.params), noisy.item_ids
    shares, stored = trusting.item_shares(params["trust"], 160), from_arrays(params["trust"])
    known = trusting.trusted(params, shares, whole(noisy.positives))
    np.testing.assert_array_equal(jax.device_get(known).to_scipy().toarray(), stored.toarray())

    items = ids.numbers([str(item) for item in (*range(12), 95)])
    history = sparse.csr_array((np.ones(13, np.float32), (np.zeros(13, int), items)), (1, 160))
    for stranger in (-1, 400):
        rows = whole(history).replace(user=np.array([stranger]))
        trust = jax.device_get(trusting.trusted(params, shares, rows)).to_scipy().toarray()[0]
        assert trust[items[-1]] < 0.5 < 0.9 < trust[items[:-1]].min()


def test_tastes_are_the_ones_that_a_history_was_made_of(model):
    history = [*range(12), *range(100, 108), 65]
    found = model.tastes(history=history, k=20)
    found["item"] = found["item"].astype(int)
    seen = found[found["seen"]].groupby("taste")
    assert seen["item"].agg(set).tolist() == [set(range(12)), set(range(100, 108))]
    np.testing.assert_allclose(seen["share"].first(), [0.6, 0.4], atol=0.03)
    new = found[~found["seen"]]
    assert not set(new["item"]) & set(history)
    assert (new[new["rank"] <= 5].set_index("taste")["item"] // 20).tolist() == [0] * 5 + [5] * 5
    assert set(model.tastes(history=history, at_most=1)["taste"]) == {1}
    assert set(model.tastes(history=[3])["taste"]) == {1}


def test_a_known_users_tastes_come_from_their_own_rows(model, noisy):
    own, found = set(noisy.to_frame().query("user == '7'")["item"]), model.tastes(7)
    assert (found["item"].isin(own) == found["seen"]).all()
    assert found["taste"].nunique() == 2


def test_tastes_refuses_what_it_cannot_show(model, clean):
    with pytest.raises(rcf.InputError, match="one person"):
        model.tastes()
    with pytest.raises(rcf.InputError, match="Unknown user"):
        model.tastes("nobody")
    with pytest.raises(rcf.InputError, match="Use sieve"):
        rcf.fit("popular", clean).tastes(1)


@pytest.mark.parametrize(
    "settings",
    [
        {"rounds": 0, "mirror_share": 0, "hidden": 0, "roundness": 0, "code_noise": 0},
        {"rounds": 1, "block": 64, "batch_size": 4, "epochs": 3},
        {"rounds": 0, "adversarial": 0.1, "denoise": "truncated", "linear_share": 0},
    ],
    ids=["bare", "large catalogue", "wrapped"],
)
def test_its_other_forms_recommend_within_a_taste(clean, settings):
    items = fit(clean, **settings).recommend(history=range(40, 50), k=8)["item"].astype(int)
    assert items.between(50, 59).all()


@pytest.mark.parametrize("settings", [{"latent": 10**9}, {"block": 10**6}])
def test_what_cannot_fit_is_refused(settings):
    with pytest.raises(rcf.InputError, match=r"sieve with .* needs [\d,]+ GB"):
        fit(rcf.generate(users=10, items=10**6, rows=100), **settings)


@pytest.mark.parametrize("phase", ["sift", "mirror"])
def test_a_resumed_run_equals_an_unbroken_one(noisy, phase, tmp_path, same_weights):
    method = Sieve(rounds=2, epochs=2, **SMALL).suited_to(noisy)
    start = functools.partial(method.init, noisy)
    train = functools.partial(loop.train, method.phases(noisy), start, noisy, jax.random.key(0))

    def interrupt(_, epoch):
        if epoch[:2] == (phase, 2):
            raise KeyboardInterrupt

    checkpoints = Checkpoints(tmp_path, min_seconds=0)
    with pytest.raises(KeyboardInterrupt):
        train(checkpoints=checkpoints, report=interrupt)
    assert checkpoints.latest()["curve"][-1][:2] == [phase, 1]
    same_weights(train(checkpoints=checkpoints).params, train().params)


def test_the_generator_plants_what_it_is_asked_among_trusted_rows(clean):
    is_doubted = (clean.item < 20) | (clean.user < 100)
    trust = with_values(clean.positives, np.where(is_doubted, 1e-6, 1).astype(np.float32))
    histories, users, classes = plant(trust, np.array([0.1, 0.3]), 2, seed=0)
    row, item = histories.nonzero()
    assert users.min() >= 100
    assert (trust[users[row], item][classes == 0] == 1).all()
    assert (trust[users[row], item][classes > 0] < 1).all()
    counts = np.bincount(classes)
    np.testing.assert_allclose(counts[1:] / counts[0], [0.1, 0.3], rtol=0.2)


@pytest.mark.parametrize("items", [12, 40])
def test_the_loss_is_a_softmax_over_hidden_and_unseen_items(items):
    """With 40 items the rivals are the batch's 8 items, each standing for several."""
    network, key = Tastes(items, 4, 8, 0.5), jax.random.key(0)
    params = network.init(key, Rows.empty(items))["params"]
    trust = np.zeros((2, items), np.float32)
    trust[0, :6], trust[1, 3:8] = [1, 0.5, 1, 0.2, 1, 1], [1, 1, 0.7, 1, 1]
    rows, chance = whole(sparse.csr_array(trust)), np.linspace(0.2, 0.9, items)
    rows = jax.tree.map(lambda each: each[:16], rows)
    losses = HiddenItems(network, 0.5, 0.0, chance)({"network": params}, rows, key, 0.0)

    is_hidden, hidden = np.asarray(losses.weight) > 0, np.zeros(trust.shape, bool)
    hidden[rows.row[is_hidden], rows.item[is_hidden]] = True
    assert 0 < hidden.sum() < 11
    codes = network.apply({"params": params}, whole(sparse.csr_array(trust * ~hidden)))
    table, bias = network.apply({"params": params}, method="outputs")
    logits = np.asarray(codes @ table.T + bias)
    unseen = 1 if items == 12 else trust.any(axis=0) / chance
    normaliser = special.logsumexp(logits, 1, np.where(trust > 0, hidden, unseen), keepdims=True)
    expected = (hidden * trust * (normaliser - logits)).sum() / 2
    assert losses.total() == pytest.approx(expected, rel=1e-4)
