import numpy as np
import pytest

from rcf_jax.metrics import ranking


def test_the_two_recalls_differ_when_targets_outnumber_places():
    hits, targets = np.array([[True, False, True, True]]), np.array([6])
    assert ranking.recall(hits, targets, 3) == pytest.approx(2 / 6)
    assert ranking.capped_recall(hits, targets, 3) == pytest.approx(2 / 3)


def test_a_list_shorter_than_k_is_judged_against_k():
    hits, targets = np.array([[True]]), np.array([2])
    assert ranking.precision(hits, targets, 10) == pytest.approx(0.1)
    assert ranking.ndcg(hits, targets, 10) == pytest.approx(1 / (1 + 1 / np.log2(3)))


def test_coverage_error_is_the_jackknife():
    rng = np.random.default_rng(0)
    items = np.array([rng.choice(60, 4, replace=False) for _ in range(12)])
    used = rng.random(items.shape) < 0.8
    without = [len(set(np.delete(items, u, 0)[np.delete(used, u, 0)])) / 60 for u in range(12)]
    expected = len(set(items[used])) / 60, np.sqrt(11 * np.var(without))
    assert ranking.coverage(items, used, 60) == pytest.approx(expected)
