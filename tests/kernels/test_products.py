import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from rcf_jax.kernels import products, solvers
from rcf_jax.kernels.batching import UserBatches
from rcf_jax.kernels.rows import pack


def random_rows(shape, density, seed=0):
    rng = np.random.default_rng(seed)
    keep = rng.random(shape) < density * 2 * rng.random((shape[0], 1))
    return sparse.csr_array((keep * rng.uniform(1, 2, shape)).astype(np.float32))


def one_block(matrix):
    [(_, rows)] = pack(matrix, np.arange(matrix.shape[0]), matrix.shape[0])
    return rows


@given(st.integers(0, 1000), st.integers(1, 40), st.sampled_from([0, 0.01, 0.9]))
def test_blocks_hold_every_row(seed, height, density):
    matrix = random_rows((30, 3000), density, seed)
    blocks = list(pack(matrix, np.arange(30) + 5, height))
    rebuilt = sparse.vstack([rows.to_scipy()[np.flatnonzero(rows.user >= 0)] for _, rows in blocks])
    np.testing.assert_array_equal(rebuilt.toarray(), matrix.toarray())
    users = np.concatenate([rows.user[rows.user >= 0] for _, rows in blocks])
    np.testing.assert_array_equal(users, np.arange(30) + 5)


def test_one_long_row_enlarges_one_block():
    matrix = sparse.vstack([sparse.eye_array(1000, 20_000), np.ones((1, 20_000))], format="csr")
    sizes = [len(rows.item) for _, rows in pack(matrix, np.arange(1001), 64)]
    assert len(set(sizes[:-1])) == 1
    assert sizes[0] < 20_000 <= sizes[-1]


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_an_epoch_holds_each_history_once(batch_size):
    matrix = random_rows((40, 50), 0.1)
    batches = UserBatches.of(matrix, batch_size)
    plan = batches.plan(jax.random.key(0))
    assert plan.shape[1] <= batch_size
    total = np.zeros(matrix.shape)
    for users in plan:
        rows = jax.device_get(batches.batch(users))
        np.add.at(total, (rows.user[rows.row], rows.item), rows.value)
        real = rows.value != 0
        np.testing.assert_array_equal(matrix.data[rows.index[real]], rows.value[real])
    np.testing.assert_array_equal(total, matrix.toarray())


def test_batches_change_with_the_key():
    batches = UserBatches.of(random_rows((200, 50), 0.3), 20)
    first, second = (
        {tuple(line) for line in batches.plan(jax.random.key(s)).tolist()} for s in (0, 1)
    )
    assert not first & second


@pytest.mark.parametrize(
    ("shape", "density"), [((16, 100), 0.3), ((64, 2000), 0.005), ((64, 40_000), 0.0002)]
)
def test_product_and_its_gradients_match_dense_algebra(shape, density):
    matrix, rng = random_rows(shape, density), np.random.default_rng(0)
    rows, table = one_block(matrix), rng.normal(size=(shape[1], 5)).astype(np.float32)
    cotangent = rng.normal(size=(shape[0], 5)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        found, pull_back = jax.vjp(
            lambda v, t: products.product(rows.replace(value=v), t), rows.value, table
        )
        by_value, by_table = pull_back(cotangent)
    np.testing.assert_allclose(found, matrix @ table, atol=1e-4)
    np.testing.assert_allclose(by_table, matrix.T @ cotangent, atol=1e-4)
    np.testing.assert_allclose(by_value, (cotangent @ table.T)[rows.row, rows.item], atol=1e-4)


@pytest.mark.parametrize("density", [0.003, 0.4])
def test_gram_by_either_route(density, monkeypatch):
    monkeypatch.setattr(solvers, "_BLOCK_CELLS", 7000)
    matrix = random_rows((90, 300), density)
    np.testing.assert_allclose(solvers.gram(matrix), matrix.toarray().T @ matrix.toarray(), 1e-5)


def test_inverse_matches_double_precision():
    dense = random_rows((2000, 1111), 0.1).toarray().astype(float)
    matrix = dense.T @ dense + 5 * np.eye(1111)
    found, expected = jax.jit(solvers.inverse)(matrix.astype(np.float32)), np.linalg.inv(matrix)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("count", [2, 20])
def test_pair_products_and_their_gradients(count):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(7, 5)).astype("f"), rng.normal(size=(9, 5)).astype("f")
    user, item = rng.integers(7, size=30), rng.integers(9, size=(30, count))
    fast = jax.value_and_grad(lambda t: jnp.sin(products.pair_products(*t, user, item)).sum())
    slow = jax.value_and_grad(lambda t: jnp.sin((t[0] @ t[1].T)[user[:, None], item]).sum())
    for found, expected in zip(*map(jax.tree.leaves, (fast(tables), slow(tables))), strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
