import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.data import words
from rcf_jax.data.packing import unpacked
from rcf_jax.kernels.profiles import EMPTY, ProfileBatches, Rated, Reviews, profiles
from rcf_jax.methods.narre import NARRE, unexplained
from rcf_jax.networks.reviews import WINDOW, ReviewAttention, Side, strongest_responses
from rcf_jax.objectives.reviews import ReviewError
from rcf_jax.studies import jobs

SETTINGS = {"text_penalty": 0.02, "shrinkage": 12, "epochs": 30, "review_words": 16}


def loaded(frame):
    return rcf.load(frame, columns={"review": "review", "votes": "votes"})


@pytest.fixture(scope="module")
def frame():
    """Players like the gear of their style. The ratings are too few to show that; the text does."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(500, size=(3000, 2)), columns=["user", "item"])
    rows = rows.drop_duplicates().astype(str)
    player, gear = (rng.integers(2, size=500)[rows[side].astype(int)] for side in rows)
    filler = [f"w{number}" for number in range(50)]
    texts = [
        " ".join([("jazz", "metal")[x], *rng.choice(filler, 6), ("soft", "loud")[y]])
        for x, y in zip(player, gear, strict=True)
    ]
    rating = np.clip(np.rint(2 + 2 * (player == gear) + rng.normal(0, 0.6, len(rows))), 1, 5)
    return rows.assign(rating=rating, review=texts, votes=0)


@pytest.fixture(scope="module")
def split(frame):
    return rcf.split(loaded(frame), "holdout")


def fitted(split, **settings):
    return rcf.fit("narre", split.train, validation=split.validation, **SETTINGS | settings)


@pytest.fixture(scope="module")
def model(split):
    return fitted(split)


def test_the_fast_convolution_is_the_plain_one():
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(WINDOW, 30, 5)).astype(np.float32)
    texts = rng.integers(1, 30, (12, 11))
    texts[np.arange(11) >= np.arange(12)[:, None]] = words.PADDING

    def plainly(responses):
        padded = np.pad(texts, ((0, 0), (0, WINDOW)))
        terms = (responses[at, padded] * (padded > 0)[..., None] for at in range(WINDOW))
        sums = sum(term[:, at : at + 11] for at, term in enumerate(terms))
        return (jax.nn.relu(sums) * (texts > 0)[..., None]).max(axis=1)

    def with_gradient(read):
        return jax.jit(lambda x: (read(x), jax.grad(lambda x: (read(x) ** 2).sum())(x)))(responses)

    fast, plain = with_gradient(lambda x: strongest_responses(x, texts)), with_gradient(plainly)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), fast, plain)
    assert not fast[0][0].any()  # the empty text


def test_padding_gets_no_attention_and_an_empty_profile_is_zero():
    rng, side = np.random.default_rng(0), Side(partners=4, dim=3)
    reviews = rng.normal(size=(4, 5)), rng.normal(size=(4, 2)), np.arange(4)
    table = np.array([[1, 2, EMPTY], [EMPTY, 2, 1], [EMPTY] * 3, [1, 2, 0]])
    pooled, params = jax.jit(side.init_with_output)(jax.random.key(0), *reviews, table)
    unpadded = jax.jit(side.apply)(params, *reviews, table[:1, :2]).profiles[0]
    np.testing.assert_allclose(pooled.profiles[:3], [unpadded, unpadded, 0 * unpadded], atol=1e-7)
    assert not np.allclose(pooled.profiles[3], unpadded, atol=1e-4)


def test_a_profile_is_a_bounded_sample_of_its_owners_reviews():
    table = profiles(np.array([2, 0, 2, 2, 2]), owners=3, size=3)
    assert table[:2].tolist() == [[1, EMPTY, EMPTY], [EMPTY] * 3]
    assert len(set(table[2]) & {0, 2, 3, 4}) == 3


@pytest.mark.parametrize("rows", [[4], [4, 0, 1, 2, 3]], ids=["its reviews", "all reviews"])
def test_a_ratings_own_review_has_no_effect_on_its_loss(rows):
    rng, (user, item) = np.random.default_rng(0), np.indices((5, 3)).reshape(2, -1)
    network, ones, key = ReviewAttention((5, 3), 4, 2), np.ones(15), jax.random.key(0)
    reviews = Reviews(rng.integers(1, 9, (15, 6)), user, item, rng.normal(size=(15, 2)))
    sizes = {"words": (9, 4), "user_ids": (5, 2), "item_ids": (3, 2)}
    params = {name: rng.normal(size=size) for name, size in sizes.items()}
    shapes = jax.eval_shape(network.init, key, params["words"], reviews, user[None], item[None])
    params["network"] = jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape), shapes["params"])
    rated = Rated(user, item, ones, ones, np.arange(15), ones, ones)

    @jax.jit
    def losses(params, batches):
        batch = batches.batch(np.array(rows))
        return ReviewError(network, 0.0, 0.0, 0.0, 0.0)(params, batch, key, 0.0).loss

    def loss_after_changing(number):
        changed = jax.tree.map(np.copy, reviews)
        changed.words[number], changed.stars[number] = 1, 3
        return losses(params, ProfileBatches.of(rated, changed, (5, 3), 5, 15))[0]

    before = loss_after_changing([])
    matter = [number for number in range(15) if loss_after_changing(number) != before]
    assert matter == [1, 3, 5, 7, 10, 13]  # the other reviews by user 1 or of item 1


def test_training_batches_hold_the_other_reviews_of_each_row(frame):
    rows = frame[:300].assign(review=lambda x: ("u" + x["user"] + " i" + x["item"] + " ") * 2)
    data = loaded(rows.assign(review=rows["review"].where(np.arange(300) % 7 > 0, "")))
    data = data.replace(weight=np.float32(np.arange(300) % 5 > 0))
    batches = NARRE().suited_to(data).phases(data)[0].prepare(data)
    batch = jax.device_get(jax.jit(ProfileBatches.batch)(batches, np.arange(240)))
    kept = [row for row in data.reviews["row"].to_pylist() if data.weight[row]]
    written = set(zip(data.user[kept], data.item[kept], strict=True))
    pairs = list(zip(batch.reviews.user, batch.reviews.item, strict=True))
    for at, pair in enumerate(zip(batch.user, batch.item, strict=True)):
        for side, table in enumerate((batch.of_user, batch.of_item)):
            held = {pairs[number] for number in table[at] if number != EMPTY}
            assert held == {other for other in written if other[side] == pair[side]} - {pair}


def test_the_biases_leave_each_rating_out(data):
    fast, slow, rows = unexplained(data, 3.0), [], np.arange(0, len(data), 250)
    for row in rows:
        rest = NARRE(bias_shrinkage=3).baseline(data.take(np.arange(len(data)) != row))
        estimate = rest.mean + rest.user_bias[data.user[row]] + rest.item_bias[data.item[row]]
        slow.append((data.rating[row] - estimate) / rest.unit)
    np.testing.assert_allclose(fast[rows], slow, atol=0.02)


def test_it_learns_what_only_the_text_says(model, split):
    plain = rcf.fit("bias", split.train, validation=split.validation)
    found, without = (rcf.evaluate(each, split).summary["rmse"] for each in (model, plain))
    assert found < 0.75 * without


def test_held_out_reviews_and_votes_change_nothing(frame, split, model, same_weights):
    trained = frame.merge(split.train.to_frame(), "left", ["user", "item"])["rating_y"].notna()
    texts = frame["review"].where(trained.to_numpy(), "secret secret")
    changed = loaded(frame.assign(review=texts, votes=np.arange(len(frame))))
    same_weights(fitted(rcf.split(changed, "holdout")).params, model.params)


def test_useful_reviews_follow_the_attention_of_training(model, split, frame, tmp_path):
    item = split.train.item_ids.numbers(["7"])[0]
    batches = model.method.phases(split.train)[0].prepare(split.train)
    inputs = model.params["words"], batches.reviews, batches.of_users, batches.of_items
    network = ReviewAttention(split.train.shape, model.method.filters, model.method.dim)
    _, items = jax.jit(network.apply)({"params": model.params["network"]}, *inputs)
    own = np.flatnonzero(split.train.item == item)
    shares = np.exp(np.asarray(items.logits)[own])

    found = model.useful_reviews(7, k=99)
    assert (
        found["user"].tolist() == split.train.to_frame()["user"][own[np.argsort(-shares)]].tolist()
    )
    np.testing.assert_allclose(found["attention"], -np.sort(-shares) / shares.sum(), 1e-4)
    source = found.merge(frame, on=["user", "item", "rating"])
    assert len(source) == len(own) > 2
    assert (source["text"] == source["review"]).all()
    assert model.useful_reviews([7, 8], k=2)["rank"].tolist() == [1, 2, 1, 2]
    model.save(tmp_path)
    pd.testing.assert_frame_equal(rcf.restore(tmp_path).useful_reviews("7", 99), found)


def test_an_explanation_quotes_the_top_review_of_someone_else(model):
    first, second = model.useful_reviews(7, 2).itertuples()
    assert first.text in model.explain(second.user, 7).text
    assert second.text in model.explain(first.user, 7).text


def test_later_reviews_are_ranked_too_and_long_ones_shortened(model, frame):
    rows = frame[:2].assign(user=["new", "newer"], item="7", review=["很好" * 500, "Fine. " * 99])
    later = dataclasses.replace(model, history=model.history.take([])).with_history(loaded(rows))
    assert sorted(later.useful_reviews(7)["text"].str.len()) == [593, 1000]
    assert later.useful_reviews(8).empty
    assert not later.explain("new", 8).remarks
    for user in ("new", "newer"):
        [remark] = later.explain(user, 7).remarks
        assert 200 < len(remark.text) < 240
        assert remark.text.endswith('…"')


def test_word_vectors_start_from_a_file_that_the_model_does_not_need(split, tmp_path):
    path, rng = tmp_path / "vectors.txt", np.random.default_rng(0)
    jazz, loud = rng.normal(0, 7, (2, 32))
    path.write_text(f"jazz {' '.join(map(str, jazz))}\nLoud {' '.join(map(str, loud))}")
    model = fitted(split, word_vectors=path, learning_rate=1e-9)
    rows = [
        words.FIRST_WORD + unpacked(model.params["vocabulary"]).index(x) for x in ("jazz", "loud")
    ]
    ratios = np.asarray(model.params["words"])[rows] / [jazz, loud]
    np.testing.assert_allclose(ratios, ratios.mean(), 1e-2)

    before = jobs.identity(model.method, split, 0, False, ())
    path.write_text("jazz 1 2")
    assert jobs.identity(model.method, split, 0, False, ()) != before
    path.unlink()
    model.save(tmp_path / "model")
    assert len(rcf.restore(tmp_path / "model").useful_reviews(7, 1)) == 1
    with pytest.raises(rcf.InputError, match=r"vectors\.txt cannot be read"):
        fitted(split, word_vectors=path)


def test_refusals(frame, split, model):
    with pytest.raises(rcf.InputError, match="narre needs reviews"):
        rcf.fit("narre", rcf.load(frame[["user", "item", "rating"]]))
    with pytest.raises(rcf.InputError, match="Unknown item 'nothing'"):
        model.useful_reviews("nothing")
    with pytest.raises(rcf.InputError, match="bias does not weigh reviews"):
        rcf.fit("bias", split.train).useful_reviews(7)
