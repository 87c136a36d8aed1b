import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from rcf_jax import DivergenceError, InputError
from rcf_jax.kernels import catalogue
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer, Request
from rcf_jax.kernels.tiles import Tile, rank_tile

seeds = st.integers(0, 10**6)


def matrix(mask):
    return sparse.csr_array(mask.astype(np.float32))


def request_for(shape, excluded=None, targets=None, allowed=None):
    marks = (None if mask is None else matrix(mask) for mask in (excluded, targets))
    return Request(np.arange(shape[0]), sparse.csr_array(shape, dtype=np.float32), *marks, allowed)


def from_scores(scores):
    return BlockScorer(lambda rows: scores[rows.user], scores.shape[1])


def from_factors(queries, items, bias=None):
    return FactorScorer(lambda rows: queries[rows.user], items, bias)


def by_argsort(scores, k, available, targets):
    order = np.lexsort((targets, -scores))
    return [row[free[row]][:k].tolist() for row, free in zip(order, available, strict=True)]


def listed(lists):
    return [row[used].tolist() for row, used in zip(lists.items, lists.used, strict=True)]


def random_masks(rng, shape, share):
    excluded, targets = rng.random((2, *shape)) < np.array([share, 0.1])[:, None, None]
    allowed = rng.random(shape[1]) < 0.8 if rng.random() < 0.5 else None
    available = ~excluded & (True if allowed is None else allowed)
    return request_for(shape, excluded, targets, allowed), available, targets


@pytest.mark.parametrize(("width", "k"), [(1, 1), (7, 10), (333, 3), (333, 40), (2500, 10)])
@given(seeds, st.sampled_from([1, 2, 5, 1000]), st.sampled_from([0, 0.3, 0.99, 1]))
def test_lists_equal_a_stable_argsort(width, k, seed, levels, masked_share):
    rng = np.random.default_rng(seed)
    shape = (11, width)
    signs = rng.choice(np.float32([-1, 1]), shape)  # also makes both kinds of zero
    scores = signs * rng.integers(levels, size=shape).astype(np.float32)
    request, available, targets = random_masks(rng, shape, masked_share)
    lists = from_scores(scores).top_k(request, k, block_size=4)
    assert listed(lists) == by_argsort(scores, k, available, targets)
    expected = np.take_along_axis(scores, lists.items, axis=1)
    np.testing.assert_allclose(lists.scores[lists.used], expected[lists.used], 1e-6, 1e-30)


@pytest.fixture(scope="module")
def small_tiles():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "_CPU_TILES", (64, 128))
        patch.setattr(catalogue, "_ACCELERATOR_TILES", (64, 128))
        yield


@pytest.mark.parametrize("width", [100, 700])
@given(seeds, st.sampled_from([0, 0.3, 0.995]), st.booleans())
def test_factors_are_exact_with_tiles_and_pruning(small_tiles, width, seed, masked_share, biased):
    rng = np.random.default_rng(seed)
    # Whole numbers make many ties, and products that are exact in any order of summing.
    queries = rng.integers(-3, 4, (20, 4)).astype(np.float32)
    items = (rng.integers(-2, 3, (width, 4)) * rng.zipf(2, (width, 1)).clip(max=50)).astype("f")
    bias = (biased * rng.integers(-20, 20, width)).astype(np.float32)
    scores = queries @ items.T + bias
    request, available, targets = random_masks(rng, scores.shape, masked_share)
    found = listed(from_factors(queries, items, bias).top_k(request, 5, block_size=8))
    for user, expected in enumerate(by_argsort(scores, 5, available, targets)):
        assert len(set(found[user])) == len(expected)
        assert available[user, found[user]].all()
        for values in (scores, targets):
            np.testing.assert_array_equal(values[user, found[user]], values[user, expected])


def test_pruning_skips_items_of_small_norm(small_tiles, monkeypatch):
    rng = np.random.default_rng(0)
    items = (
        rng.random((2000, 4), np.float32) / rng.permutation(np.arange(1, 2001, dtype="f"))[:, None]
    )
    rank, widths = catalogue.rank_tile, []
    monkeypatch.setattr(
        catalogue, "rank_tile", lambda *a, **k: widths.append(a[0].shard_width) or rank(*a, **k)
    )
    from_factors(rng.random((8, 4), np.float32), items).top_k(request_for((8, 2000)), 5)
    assert widths == [64]


@pytest.mark.parametrize("branch", ["cpu", "default"])
def test_padding_is_never_listed_on_any_platform(branch, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, **ways: ways[branch](x))
    tile = Tile.of(np.float32([[-3], [-1], [-2]]), None, 10, jax.devices()[:1])
    lists = rank_tile.__wrapped__(tile, np.ones((1, 1), "f"), None, None, k=5, approximate=False)
    assert listed(jax.device_get(lists)) == [[11, 12, 10]]


def test_a_bfloat16_table_rounds_the_queries_and_not_the_sums(small_tiles):
    rng = np.random.default_rng(0)
    queries, items = (rng.standard_normal((n, 16), np.float32) for n in (9, 300))
    items = items.astype(jnp.bfloat16)
    scores = np.float64(queries.astype(jnp.bfloat16)) @ np.float64(items).T
    scorer, request = from_factors(queries, items), request_for(scores.shape)
    np.testing.assert_allclose(scorer.top_k(request, 5).scores, -np.sort(-scores)[:, :5], 1e-5)
    found = scorer.score_pairs(request, matrix(np.ones(scores.shape)))
    np.testing.assert_allclose(found, scores.ravel(), atol=1e-5)


@pytest.mark.parametrize(("width", "k"), [(5, 10), (700, 10), (700, 100)])
def test_approximate_lists_are_masked_and_nearly_exact(small_tiles, width, k):
    rng = np.random.default_rng(0)
    queries, items = (rng.standard_normal((n, 8), np.float32) for n in (20, width))
    excluded = rng.random((20, width)) < 0.5
    request = request_for(excluded.shape, excluded)
    for scorer in (from_factors(queries, items), from_scores(queries @ items.T)):
        exact = listed(scorer.top_k(request, k))
        found = listed(scorer.top_k(request._replace(approximate=True), k))
        assert not any(excluded[user, row].any() for user, row in enumerate(found))
        shared = sum(len(set(a) & set(b)) for a, b in zip(exact, found, strict=True))
        assert shared >= 0.9 * sum(map(len, exact))
        with pytest.raises(InputError, match="cannot be tested"):
            scorer.top_k(request._replace(approximate=True, targets=request.excluded), k)


def test_pairs_get_their_scores():
    rng = np.random.default_rng(0)
    queries, items, bias = (rng.random(shape, np.float32) for shape in ((150, 6), (90, 6), 90))
    scores = queries @ items.T + bias
    wanted = rng.random(scores.shape) < np.linspace(0, 1, 150)[:, None]
    for scorer in (from_scores(scores), from_factors(queries, items, bias)):
        found = scorer.score_pairs(request_for(scores.shape), matrix(wanted))
        np.testing.assert_allclose(found, scores[wanted], rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_a_score_that_is_not_finite_is_an_error(bad):
    good = np.ones((3, 3), np.float32)
    broken = np.where(np.eye(3), np.float32(bad), good)
    request = request_for((3, 3))
    for scorer in (from_scores(broken), from_factors(broken, good), from_factors(good, broken)):
        with pytest.raises(DivergenceError):
            scorer.top_k(request, 2)
        with pytest.raises(DivergenceError):
            scorer.score_pairs(request, matrix(good))
