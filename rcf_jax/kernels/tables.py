"""Row-sparse updates: a step's cost follows its batch, not the size of a table."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rcf_jax.kernels.products import take


class TableState(NamedTuple):
    """One number of each kind for every row of a table.

    Attributes:
        squares: The sum of its past gradients' mean squares.
        places: Scratch space for finding a batch's distinct ids.
    """

    squares: jax.Array
    places: jax.Array

    @classmethod
    def of(cls, table: jax.Array) -> "TableState":
        return cls(jnp.zeros(len(table)), jnp.zeros(len(table), int))


class Excerpt(NamedTuple):
    """The rows of a table that a batch uses.

    Attributes:
        rows: The rows. All uses of one id point to the same row, so its gradient is their sum.
        ids: The batch's ids as positions in `rows`. A negative id stays as it is.
        source: Each row's position in the table, or None if `rows` is the whole table.
    """

    rows: jax.Array
    ids: jax.Array
    source: jax.Array | None


def excerpt(table: jax.Array, state: TableState, ids: jax.Array) -> tuple[Excerpt, TableState]:
    if len(table) <= ids.size:
        return Excerpt(table, ids, None), state
    source = jnp.maximum(ids.ravel(), 0)
    # The last use of an id speaks for all, on every device alike. No sort is needed.
    places = state.places.at[source].set(0).at[source].max(jnp.arange(ids.size))
    local = jnp.where(ids < 0, ids, take(places, source).reshape(ids.shape))
    return Excerpt(take(table, source), local, source), state._replace(places=places)


def adagrad(
    table: jax.Array, state: TableState, used: Excerpt, gradient: jax.Array, rate: jax.Array
) -> tuple[jax.Array, TableState]:
    """Adagrad with one accumulator a row. It leaves the other rows alone, as a dense one would."""
    where = slice(None) if used.source is None else used.source
    squares = state.squares.at[where].add(jnp.mean(gradient**2, axis=1))
    step = rate * jax.lax.rsqrt(squares[where] + 1e-24)
    return table.at[where].add(-step[:, None] * gradient), state._replace(squares=squares)
