"""EASE's regression of each item on the others, solved among nearby items only.

The catalogue is covered by blocks of one size, each a core of related items and those most often
seen with them. One block is EASE exactly. With more, memory follows the block and not the items².
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.kernels import products, solvers
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, pack, with_values

_KEPT = 256  # weights for each item, where there are several blocks
_MAP_WIDTH = 64
_USERS_AT_ONCE = 256


class Block(NamedTuple):
    """Items that are solved together. Only the results of the first `core` are used."""

    items: np.ndarray
    core: int


class Problem(NamedTuple):
    """Minimise Σ_users weight·‖x − xW‖² + Σ_items penalty·‖W's row‖², with a zero diagonal."""

    matrix: sparse.csr_array
    weights: np.ndarray
    penalties: np.ndarray


class Queries(NamedTuple):
    """Histories to score, each as if the training row of its user in `users` did not exist."""

    histories: sparse.csr_array
    users: np.ndarray


def cover(matrix: sparse.csr_array, size: int) -> list[Block]:
    """Blocks of `size` items, whose cores divide the catalogue among them."""
    items = matrix.shape[1]
    if items <= size:
        return [Block(np.arange(items), items)]
    from sklearn.utils.extmath import randomized_svd

    lengths, counts = matrix.sum(axis=1), matrix.sum(axis=0)
    # Adding the mean degree keeps small islands from taking the singular vectors.
    scaled = (matrix * (lengths + lengths.mean())[:, None] ** -0.5).tocsr()
    scaled = (scaled * (counts + counts.mean()) ** -0.5).tocsr()
    _, sizes, directions = randomized_svd(scaled, min(_MAP_WIDTH, *matrix.shape), random_state=0)
    places = directions.T * sizes**2
    places /= np.linalg.norm(places, axis=1, keepdims=True) + 1e-12

    def around(core: np.ndarray) -> Block:
        nearness = scaled.T @ (scaled @ np.bincount(core, minlength=items))
        nearness[core] = -1
        halo = np.argsort(-nearness, kind="stable")[: size - len(core)]
        return Block(np.concatenate([core, halo]), len(core))

    return [around(core) for core in _divided(np.arange(items), places, -(-items // (size // 2)))]


def _divided(items: np.ndarray, places: np.ndarray, parts: int) -> list[np.ndarray]:
    """Equal parts, by cutting across the direction in which the items' places vary most."""
    if parts == 1:
        return [items]
    centred = places[items] - places[items].mean(axis=0)
    order = np.argsort(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1], kind="stable")
    first, second = np.split(items[order], [len(items) * (parts // 2) // parts])
    return _divided(first, places, parts // 2) + _divided(second, places, parts - parts // 2)


def solve(
    problem: Problem, blocks: list[Block], queries: Queries
) -> tuple[dict[str, Any], np.ndarray]:
    """The table that `scores` takes, and the score of each entry of the queries."""
    histories, users = queries
    rooted = (problem.matrix * np.sqrt(problem.weights, dtype=np.float32)[:, None]).tocsr()
    # As one complex matrix, a query and its user's training row share a pattern of entries.
    places = with_values(histories, np.arange(1.0, histories.nnz + 1))
    paired, found, tables = places + 1j * rooted[users], np.empty(histories.nnz, np.float32), []
    for block in blocks:
        gram = solvers.gram(_columns(rooted, block))
        precision = _precision(gram, problem.penalties[block.items].astype(np.float32))
        _score_left_out(precision, _columns(paired, block), block.core, found)
        tables.append(_table(precision, block, is_whole=len(blocks) == 1))
    if len(blocks) == 1:
        return tables[0], found
    order = np.argsort(np.concatenate([block.items[: block.core] for block in blocks]))
    return jax.device_put(jax.tree.map(lambda *x: np.concatenate(x)[order], *tables)), found


def scores(table: dict[str, Any], rows: Rows) -> jax.Array:
    """`rows @ W`, [rows, items]."""
    if "columns" not in table:
        return products.product(rows, table["weights"])
    terms = products.take(table["weights"], rows.item) * rows.value[:, None]
    cells = rows.row[:, None], products.take(table["columns"], rows.item)
    return jnp.zeros(rows.shape).at[cells].add(terms, mode="promise_in_bounds")


def _columns(matrix: sparse.csr_array, block: Block) -> sparse.csr_array:
    return matrix if block.core == matrix.shape[1] else matrix[:, block.items]


@functools.partial(outer_jit, donate_argnames="gram")
def _precision(gram: jax.Array, penalties: jax.Array) -> jax.Array:
    return solvers.inverse(gram + jnp.diag(penalties))


def _table(precision: jax.Array, block: Block, is_whole: bool) -> dict[str, Any]:
    weights = solvers.item_weights(precision)
    if is_whole:
        return {"weights": weights}
    weights, kept = np.asarray(weights)[: block.core], min(_KEPT, len(block.items))
    largest = np.argpartition(-np.abs(weights), kept - 1)[:, :kept]
    columns = block.items[largest].astype(np.int32)
    return {"weights": np.take_along_axis(weights, largest, axis=1), "columns": columns}


def _score_left_out(
    precision: jax.Array, paired: sparse.csr_array, core: int, found: np.ndarray
) -> None:
    """Writes into `found` the scores of the queries' entries that lie in the core."""
    paired = paired[np.unique((paired.real[:, :core] > 0).nonzero()[0])]
    if not paired.nnz:
        return
    place, trained = paired.data.real.astype(np.int64) - 1, paired.data.imag.astype("f4")
    present = with_values(paired, np.ones(paired.nnz, np.float32))
    for _, rows in pack(present, np.arange(paired.shape[0]), _USERS_AT_ONCE):
        at = np.where(rows.value != 0, place[rows.index], -1)
        query = rows.replace(value=np.float32(at >= 0))
        scored = np.asarray(_left_out(precision, query, rows.value * trained[rows.index]))
        wanted = (at >= 0) & (rows.item < core)
        found[at[wanted]] = scored[wanted]


@outer_jit
def _left_out(precision: jax.Array, query: Rows, trained: jax.Array) -> jax.Array:
    """EASE scores q − qP / diag P, after Sherman and Morrison have taken the row x out of P."""

    def times_precision(values: jax.Array) -> jax.Array:
        with jax.default_matmul_precision("highest"):
            whole = products.product(query.replace(value=values), precision)
        return products.take(whole, (query.row, query.item))

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        return products.row_sums(query, a * b)[query.row]

    own = times_precision(trained)
    change = own / jnp.maximum(1 - dot(own, trained), 1e-4)
    residual = times_precision(query.value) + change * dot(own, query.value)
    return query.value - residual / (jnp.diag(precision)[query.item] + change * own)
