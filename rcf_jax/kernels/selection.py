"""Exact top-k of a block of scores."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rcf_jax.kernels.rows import power_of_two

_MAX_GROUP = 64


class Lists(NamedTuple):
    """Ranked lists, [users, k], best first. An unused place has the score -inf."""

    scores: Any
    items: Any

    @classmethod
    def empty(cls, users: int, k: int) -> "Lists":
        return cls(np.full((users, k), -np.inf, np.float32), np.zeros((users, k), np.int32))

    @property
    def used(self) -> np.ndarray:
        return self.scores > -np.inf


@functools.partial(jax.jit, donate_argnames="scores")
def mark(scores: jax.Array, cells: jax.Array, excluded: jax.Array) -> jax.Array:
    """Removes the `excluded` cells from the ranking, and makes the others lose their ties.

    Args:
        scores: [rows, items], overwritten.
        cells: [2, n] Rows and columns. One that is out of range is padding.
        excluded: [n] bool.
    """
    lowered = jnp.where(excluded, -jnp.inf, just_below(scores[cells[0], cells[1]]))
    return scores.at[cells[0], cells[1]].min(lowered, mode="drop")


def just_below(scores: jax.Array) -> jax.Array:
    precision = jnp.finfo(scores.dtype)
    return scores - jnp.maximum(jnp.abs(scores) * precision.eps, precision.tiny)


@jax.jit
def merge(best: Lists, scores: jax.Array, first_item: int) -> Lists:
    """The best k among `best` and a further block of scores. Of equals, the earlier wins.

    Selection costs far more per score than a maximum does. The best k scores lie in the k groups
    of columns with the largest maxima, so only those groups are searched.

    Args:
        best: The lists so far, of items before `first_item`.
        scores: [rows, items], with no NaN.
        first_item: The item that the first column stands for.
    """
    (height, width), k = scores.shape, best.scores.shape[1]
    size = min(power_of_two(np.sqrt(width / k)), _MAX_GROUP)
    if size < 4:
        size, groups = 1, jnp.broadcast_to(jnp.arange(width), scores.shape)
    else:
        scores = jnp.pad(scores, ((0, 0), (0, -width % size)), constant_values=-jnp.inf)
        grouped = scores.reshape(height, -1, size)
        # Groups that cannot enter the list are made equal, which spares selection their order.
        maxima = jnp.maximum(grouped.max(axis=2), best.scores[:, -1:])
        groups = jnp.sort(lax.top_k(_unsigned_zeros(maxima), k)[1], axis=1)
        scores = _along_rows(grouped, groups[:, :, None]).reshape(height, -1)
    top, place = lax.top_k(_unsigned_zeros(jnp.hstack([best.scores, scores])), k)
    group, within = jnp.divmod(jnp.maximum(place - k, 0), size)
    new_items = first_item + _along_rows(groups, group) * size + within
    old_items = _along_rows(best.items, jnp.minimum(place, k - 1))
    return Lists(top, jnp.where(place < k, old_items, new_items))


def _along_rows(values: jax.Array, places: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, places, axis=1, mode="promise_in_bounds")


def _unsigned_zeros(values: jax.Array) -> jax.Array:
    """`lax.top_k` ranks +0 above -0, though they are equal."""
    return jnp.where(values == 0, 0, values)
