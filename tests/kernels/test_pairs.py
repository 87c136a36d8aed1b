import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

from rcf_jax.kernels import fold_in, tables
from rcf_jax.kernels.pairs import PairBatches
from rcf_jax.kernels.rows import whole


def epoch(batches, seed=0):
    pairs = jax.device_get(jax.vmap(batches.batch)(batches.plan(jax.random.key(seed))))
    return jax.tree.map(lambda each: each.reshape(-1, *each.shape[2:]), pairs)


@pytest.mark.parametrize("spread", [1, 3000], ids=["exact", "hashed past 2^31 cells"])
@pytest.mark.parametrize("by_popularity", [False, True])
def test_each_pair_comes_once_and_no_negative_is_observed(spread, by_popularity):
    has = np.random.default_rng(0).random((30, 40)) < 0.3
    has[0] = True
    user, item = np.nonzero(has)
    shape = 30 * spread, 40 * spread
    matrix = sparse.csr_array((np.ones(len(user)), (user * spread, item * spread)), shape)
    pairs = epoch(PairBatches.of(matrix, 64, 5, by_popularity))
    real = pairs.real[:, 0]
    assert sorted(pairs.index[real]) == list(range(matrix.nnz))
    np.testing.assert_array_equal(pairs.user[real], user[pairs.index[real]] * spread)
    np.testing.assert_array_equal(pairs.item[real, 0], item[pairs.index[real]] * spread)
    row, place = np.nonzero(pairs.real[:, 1:])
    assert len(row) > 0.7 * 5 * matrix.nnz
    assert not matrix[pairs.user[row], pairs.item[row, place + 1]].any()


@pytest.mark.parametrize(("by_popularity", "ratio"), [(False, 1), (True, 3)])
def test_the_distribution_of_negatives(by_popularity, ratio):
    item = np.repeat([0, 1, 2], [1000, 3000, 1000])
    matrix = sparse.csr_array((np.ones(5000), (np.arange(5000), item)))
    pairs = epoch(PairBatches.of(matrix, 512, 10, by_popularity))
    drawn = np.bincount(pairs.item[:, 1:][pairs.real[:, 1:] & (pairs.item[:, :1] == 2)])
    assert drawn[1] / drawn[0] == pytest.approx(ratio, rel=0.1)


def test_a_row_sparse_step_equals_a_dense_one():
    table = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    ids, squares = np.array([[7, 3], [7, 49], [0, 7]]), np.ones(50, np.float32)
    state = tables.TableState.of(table)._replace(squares=jnp.asarray(squares))

    def gradient(rows, ids):
        return jax.grad(lambda rows: jnp.sum(jnp.prod(rows[ids], axis=1) ** 2))(rows)

    used, state = tables.excerpt(jnp.asarray(table), state, jnp.asarray(ids))
    assert len(used.rows) == ids.size
    found, _ = tables.adagrad(jnp.asarray(table), state, used, gradient(used.rows, used.ids), 0.1)
    dense = gradient(jnp.asarray(table), ids)
    expected = table - 0.1 * dense / np.sqrt(squares + (dense**2).mean(axis=1))[:, None]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_fold_in_keeps_trained_users_and_places_strangers():
    rng = np.random.default_rng(0)
    has, items = rng.random((200, 30)) < 0.4, rng.normal(size=(30, 4)).astype(np.float32)
    ideal = np.float32(has @ items / has.sum(axis=1, keepdims=True) @ rng.normal(size=(4, 4)) + 1)
    users = ideal + rng.normal(0, 0.01, ideal.shape).astype(np.float32)
    matrix = sparse.csr_array(has.astype(np.float32))
    fitted, rows = fold_in.fit(matrix, users, items), whole(matrix)
    with jax.default_matmul_precision("highest"):
        known, strangers = (
            fold_in.vectors(rows.replace(user=who), jnp.asarray(users), items, fitted)
            for who in (rows.user, np.full(200, -1))
        )
    np.testing.assert_allclose(known, users, atol=1e-5)
    np.testing.assert_allclose(strangers, ideal, atol=0.01)
