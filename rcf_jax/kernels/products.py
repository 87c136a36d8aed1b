"""Products of sparse rows and dense tables, by whichever route suits the platform and density."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from rcf_jax.kernels.rows import CHUNK, Rows, power_of_two

EXACT = lax.Precision.HIGHEST  # accelerators multiply in reduced precision unless asked

_MAX_UNROLLED = 16
_SLAB_CELLS = 2**19  # partial sums that stay in a CPU's cache
_GATHERED_CELLS = 2**16
# Above these shares of non-zeros a dense product wins.
_DENSE_ON_CPU = 0.025
_DENSE_ON_ACCELERATOR = 0.002


def take(table: jax.Array, index: jax.Array | tuple[jax.Array, ...]) -> jax.Array:
    """`table[index]` for indices known to be valid, without the checks."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(table: jax.Array, index: jax.Array, rows: Any) -> jax.Array:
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
    def sums(_: jax.Array, item: jax.Array, value: jax.Array) -> Any:
        # Written out term by term, a chunk's gathers and sums fuse into one vector loop.
        return sum(take(table, item[:, j]) * value[:, j, None] for j in range(CHUNK))

    return _by_slabs(sums, rows, table, _SLAB_CELLS)


def _by_slabs(
    sums: Callable[..., jax.Array], rows: Rows, table: jax.Array, cells: int, *columns: jax.Array
) -> jax.Array:
    """Adds up by row what `sums` makes of each chunk's row, items, values and `columns`."""

    def add_slab(total: jax.Array, slab: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        row, *others = slab
        return add_at(total, row[:, 0], sums(row[:, 0], *others)), None

    chunks = math.gcd(len(rows.item) // CHUNK, power_of_two(cells / table.shape[1]))
    entries = rows.row, rows.item, rows.value, *columns
    slabs = tuple(each.reshape(-1, chunks, CHUNK) for each in entries)
    width = jax.eval_shape(sums, slabs[0][0, :, 0], *(each[0] for each in slabs[1:])).shape[1]
    return lax.scan(add_slab, jnp.zeros((len(rows.user), width), table.dtype), slabs)[0]


def residual_product(rows: Rows, targets: Any, left: jax.Array, table: jax.Array) -> jax.Array:
    """For each row x and its p in `left`, Σ xᵢ (targetᵢ − p·qᵢ) qᵢ over the rows q of `table`."""
    targets = jnp.broadcast_to(targets, rows.value.shape)

    def in_two_passes() -> jax.Array:
        errors = targets - sampled_product(rows, left, table)
        return product(rows.replace(value=rows.value * errors), table)

    def sums(row: jax.Array, item: jax.Array, value: jax.Array, target: jax.Array) -> Any:
        partners = take(table, item)  # read once, and used twice while it is in the cache
        errors = value * (target - jnp.einsum("cwd,cd->cw", partners, take(left, row)))
        return sum(partners[:, j] * errors[:, j, None] for j in range(CHUNK))

    return lax.platform_dependent(
        cpu=lambda: _by_slabs(sums, rows, table, _GATHERED_CELLS // CHUNK, targets),
        default=in_two_passes,
    )


def squared_products(rows: Rows, left: jax.Array, table: jax.Array) -> jax.Array:
    """For each row x and its p in `left`, Σ xᵢ (p·qᵢ)², as a column."""

    def sums(row: jax.Array, item: jax.Array, value: jax.Array) -> jax.Array:
        found = jnp.einsum("cwd,cd->cw", take(table, item), take(left, row))
        return (value * found**2).sum(axis=1, keepdims=True)

    return lax.platform_dependent(
        cpu=lambda: _by_slabs(sums, rows, table, _GATHERED_CELLS // CHUNK),
        default=lambda: row_sums(rows, rows.value * sampled_product(rows, left, table) ** 2)[
            :, None
        ],
    )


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


@jax.custom_vjp
def pair_products(users: jax.Array, items: jax.Array, user: Any, item: Any) -> jax.Array:
    """Each of [batch] users' rows times those of their [batch, n] items."""
    return jnp.einsum("bd,bnd->bn", take(users, user), take(items, item))


def _pair_gradients(saved: tuple[jax.Array, ...], slopes: jax.Array) -> tuple[Any, ...]:
    """Gathering the rows again, fused with their scaling, is cheaper than having kept them."""
    users, items, user, item = saved
    if (count := item.shape[1]) <= _MAX_UNROLLED:
        by_user = sum(slopes[:, j, None] * take(items, item[:, j]) for j in range(count))
    else:
        by_user = jnp.einsum("bn,bnd->bd", slopes, take(items, item))
    by_item = slopes.reshape(-1, 1) * take(users, jnp.repeat(user, count))
    by_user, by_item = (
        add_at(jnp.zeros_like(users), user, by_user),
        add_at(jnp.zeros_like(items), item.ravel(), by_item),
    )
    return by_user, by_item, None, None


pair_products.defvjp(lambda *given: (pair_products(*given), given), _pair_gradients)
