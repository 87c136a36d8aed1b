"""The textbook detectors and the fast paths, against worked examples and dense arithmetic."""

import itertools

import numpy as np
import pandas as pd
import pytest

import rcf_jax as rcf
from rcf_jax.detectors import detector_of, neighbours
from rcf_jax.detectors.features import profile_features


@pytest.fixture(scope="module")
def small():
    return rcf.generate(users=40, items=30, rows=300)


def dense(data):
    ratings = np.zeros(data.shape)
    ratings[data.user, data.item] = data.rating
    return ratings


def test_rdma_wdma_and_length_on_a_worked_example():
    rows = {"user": list("AABBC"), "item": list("xyxyx"), "rating": [5, 1, 3, 3, 1]}
    data = rcf.load(pd.DataFrame(rows))
    assert detector_of("rdma").scores(data)[0] == pytest.approx(0.5833, abs=1e-4)
    assert detector_of("wdma").scores(data)[0] == pytest.approx(0.2361, abs=1e-4)
    assert detector_of("length").scores(data) == pytest.approx([0.5, 0.5, 1])


@pytest.mark.parametrize("k", [3, 30, 100])
def test_degsim_is_the_mean_shrunk_correlation_of_the_nearest(small, k, monkeypatch):
    monkeypatch.setattr(neighbours, "_BLOCK_CELLS", 200)
    ratings, similarity = dense(small), np.zeros((40, 40))
    np.fill_diagonal(similarity, -np.inf)
    for u, v in itertools.permutations(range(40), 2):
        own, other = ratings[[u, v]][:, (ratings[u] > 0) & (ratings[v] > 0)]
        if len(own) and own.std() and other.std():
            similarity[u, v] = np.corrcoef(own, other)[0, 1] * min(len(own) / 4, 1)
    expected = -np.sort(-similarity)[:, : min(k, 39)].mean(axis=1)
    detector = detector_of("degsim", {"neighbours": k, "shrinkage": 4, "suspect": "high"})
    np.testing.assert_allclose(detector.scores(small), expected, atol=1e-9)


@pytest.mark.parametrize("standardise", ["row", "rated"])
def test_pca_is_the_loading_on_the_leading_components(small, standardise):
    ratings = np.ma.masked_equal(dense(small), 0 if standardise == "rated" else -1)
    z_scores = (ratings - ratings.mean(axis=1)[:, None]) / ratings.std(axis=1)[:, None]
    loadings = np.linalg.svd(z_scores.filled(0))[0][:, :3]
    scores = detector_of("pca", {"standardise": standardise}).scores(small)
    np.testing.assert_allclose(scores, -np.sum(loadings**2, axis=1), atol=1e-8)


def test_fap_follows_the_papers_recurrence(small):
    ratings = np.ma.masked_equal(dense(small), 0)
    means = ratings.mean(axis=1)[:, None], ratings.mean(axis=0), ratings.mean()
    weights = 1 + sum(abs(ratings - mean) / mean for mean in means)
    weights = (weights / weights.sum(axis=1)[:, None] / weights.sum(axis=0)).filled(0)
    users = np.zeros(40)
    users[[0, 6]] = 1
    for _ in range(2):
        users = weights @ (users @ weights / weights.sum(axis=0)) / weights.sum(axis=1)
        users[[0, 6]] = 1
    scores = detector_of("fap", {"known_bad": [1, "7"], "rounds": 2}).scores(small)
    np.testing.assert_allclose(scores, users)


def test_overlap_is_the_weighted_cosine_and_spares_the_commonest_items(small, monkeypatch):
    seen = dense(small) > 0
    counts = seen.sum(axis=0)
    monkeypatch.setattr(neighbours, "_MAX_PAIRS", np.sum(counts[counts < counts.max()] ** 2))
    weighted = seen * np.log(41 / counts) * (counts < counts.max())
    norms = np.sqrt(weighted.sum(axis=1) + np.log(41))
    similarity = weighted @ seen.T / np.outer(norms, norms)
    np.fill_diagonal(similarity, -1)
    found = neighbours.overlaps(small, small, 4)
    np.testing.assert_allclose(found.similarity, -np.sort(-similarity)[:, :4], atol=1e-6)
    np.testing.assert_allclose(
        similarity[range(40), found.user[:, 0]], similarity.max(1), atol=1e-6
    )


def test_a_profile_looks_the_same_from_inside_the_data_and_from_outside(data):
    is_own = data.user == 5
    inside = profile_features(data).iloc[5]
    outside = profile_features(data.take(~is_own), data.take(is_own)).iloc[5]
    np.testing.assert_allclose(inside, outside, rtol=0.02, atol=1e-3)
