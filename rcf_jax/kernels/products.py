"""Products of sparse rows and dense tables, by whichever route suits the platform and density."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from rcf_jax.kernels.rows import CHUNK, Rows, power_of_two

EXACT = lax.Precision.HIGHEST  # accelerators multiply in reduced precision unless asked

_SLAB_CELLS = 2**19  # partial sums that stay in a CPU's cache
# Above these shares of non-zeros a dense product wins.
_DENSE_ON_CPU = 0.025
_DENSE_ON_ACCELERATOR = 0.002


def take(table: jax.Array, index: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    """`table[index]` for indices known to be valid, without the checks."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(table: jax.Array, index: jax.Array, rows: jax.Array) -> jax.Array:
    """Adds `rows` to `table[index]`, for indices known to be valid. Repeats add up."""
    return table.at[index].add(rows, mode="promise_in_bounds", wrap_negative_indices=False)


def dense(rows: Rows) -> jax.Array:
    return jnp.zeros(rows.shape, rows.value.dtype).at[rows.row, rows.item].add(rows.value)


def row_sums(rows: Rows, entries: jax.Array) -> jax.Array:
    """Sums one number per entry, [capacity], into one per row."""
    by_chunk = entries.reshape(-1, CHUNK).sum(axis=1)
    return jax.ops.segment_sum(by_chunk, rows.row[::CHUNK], len(rows.user))


def sampled_product(rows: Rows, left: jax.Array, table: jax.Array) -> jax.Array:
    """`left @ table.T` at the entries of `rows` only, [capacity]."""
    gathered = take(table, rows.item.reshape(-1, CHUNK))
    return jnp.einsum(
        "cwd,cd->cw", gathered, take(left, rows.row[::CHUNK]), precision=EXACT
    ).ravel()


@jax.custom_vjp
def product(rows: Rows, table: jax.Array) -> jax.Array:
    """`rows @ table`, differentiable in the table and in the rows' values."""
    sparse_enough = _density(rows) < _DENSE_ON_ACCELERATOR
    on_accelerator = _by_gathering if sparse_enough else lambda rows, table: dense(rows) @ table
    return lax.platform_dependent(rows, table, cpu=_by_gathering, default=on_accelerator)


def _density(rows: Rows) -> float:
    return len(rows.item) / math.prod(rows.shape)


def _by_gathering(rows: Rows, table: jax.Array) -> jax.Array:
    def add_slab(total: jax.Array, slab: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        row, item, value = slab
        # Written out term by term, a chunk's gathers and sums fuse into one vector loop.
        sums = sum(take(table, item[:, j]) * value[:, j, None] for j in range(CHUNK))
        return total.at[row[:, 0]].add(sums), None

    chunks = math.gcd(len(rows.item) // CHUNK, power_of_two(_SLAB_CELLS / table.shape[1]))
    slabs = tuple(each.reshape(-1, chunks, CHUNK) for each in (rows.row, rows.item, rows.value))
    return lax.scan(add_slab, jnp.zeros((len(rows.user), table.shape[1]), table.dtype), slabs)[0]


def _transposed_product(rows: Rows, block: jax.Array) -> jax.Array:
    """`rows.T @ block`."""

    def densely() -> jax.Array:
        return dense(rows).T @ block

    def at_once() -> jax.Array:
        terms = take(block, rows.row) * rows.value[:, None]
        return jax.ops.segment_sum(terms, rows.item, rows.width)

    def entry_by_entry() -> jax.Array:  # a CPU's scatter would first write out every term
        def add(total: jax.Array, entry: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
            row, item, value = entry
            return total.at[item].add(take(block, row) * value), None

        zeros = jnp.zeros((rows.width, block.shape[1]), block.dtype)
        return lax.scan(add, zeros, (rows.row, rows.item, rows.value))[0]

    return lax.platform_dependent(
        cpu=densely if _density(rows) > _DENSE_ON_CPU else entry_by_entry,
        default=densely if _density(rows) > _DENSE_ON_ACCELERATOR else at_once,
    )


def _forward(rows: Rows, table: jax.Array) -> tuple[jax.Array, tuple[Rows, jax.Array]]:
    return product(rows, table), (rows, table)


def _backward(saved: tuple[Rows, jax.Array], cotangent: jax.Array) -> tuple[Rows, jax.Array]:
    rows, table = saved
    by_value = Rows(None, None, None, sampled_product(rows, cotangent, table), None, rows.width)
    return by_value, _transposed_product(rows, cotangent)


product.defvjp(_forward, _backward)
