"""The item-item regression, against one ridge regression for each item."""

import numpy as np
import pytest
from scipy import sparse

from rcf_jax.kernels import item_ridge
from rcf_jax.kernels.rows import whole


def problem_of(dense, rng):
    weights, penalties = rng.uniform(0.3, 2, len(dense)), rng.uniform(1, 4, dense.shape[1])
    return item_ridge.Problem(sparse.csr_array(dense.astype(np.float32)), weights, penalties)


def regressed(problem, without=None):
    x, weights = problem.matrix.toarray().astype(float), problem.weights.copy()
    if without is not None:
        weights[without] = 0
    table = np.zeros((x.shape[1], x.shape[1]))
    for item in range(len(table)):
        others = np.arange(len(table)) != item
        left = x[:, others].T * weights
        gram = left @ x[:, others] + np.diag(problem.penalties[others])
        table[others, item] = np.linalg.solve(gram, left @ x[:, item])
    return table


def islands(rng):
    """Four groups of 15 users, each of which has only its own 6 items. The items are shuffled."""
    groups = np.kron(np.eye(4), np.ones((15, 6))) * (rng.random((60, 24)) < 0.7)
    return (groups * rng.uniform(0.5, 1, groups.shape))[:, rng.permutation(24)]


def scattered(rng):
    return (rng.random((60, 24)) < 0.3) * rng.uniform(0.1, 1, (60, 24))


@pytest.mark.parametrize(("rows", "size"), [(scattered, 24), (islands, 20)])
def test_scores_are_those_of_the_regressions_and_leave_the_user_out(rows, size):
    rng = np.random.default_rng(0)
    problem, users = problem_of(rows(rng), rng), np.array([3, 3, 40, 59, 17])
    asked = (problem.matrix[users].toarray() > 0) ^ (rng.random((5, 24)) < 0.2)
    asked[4] = False
    histories = sparse.csr_array(asked.astype(np.float32))
    blocks = item_ridge.cover(problem.matrix, size)
    assert len(blocks) == (1 if size == 24 else 3)

    table, found = item_ridge.solve(problem, blocks, item_ridge.Queries(histories, users))
    left_out = np.array([x @ regressed(problem, u) for x, u in zip(asked, users, strict=True)])
    np.testing.assert_allclose(found, left_out[asked], atol=1e-5)
    scores = item_ridge.scores(table, whole(histories))
    np.testing.assert_allclose(scores, asked @ regressed(problem), atol=1e-5)


@pytest.mark.parametrize("size", [2, 3, 7, 23])
def test_blocks_have_one_size_and_their_cores_divide_the_catalogue(size):
    rows = scattered(np.random.default_rng(1))
    rows[:, 5] = rows[7] = 0
    blocks = item_ridge.cover(sparse.csr_array(rows), size)
    assert {len(set(block.items)) for block in blocks} == {size}
    assert sorted(item for items, core in blocks for item in items[:core]) == list(range(24))


def test_several_blocks_keep_a_bounded_number_of_weights_for_each_item():
    rng = np.random.default_rng(2)
    problem = problem_of(rng.random((40, 700)) < 0.05, rng)
    nobody = item_ridge.Queries(problem.matrix[:0], np.arange(0))
    table, _ = item_ridge.solve(problem, item_ridge.cover(problem.matrix, 400), nobody)
    assert table["weights"].shape == table["columns"].shape == (700, 256)
