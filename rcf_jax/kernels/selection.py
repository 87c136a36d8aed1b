"""Top-k of a block of scores."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.rows import power_of_two

MAX_GROUP = 64
_RECALL = 0.95  # the share of an exact list that an approximate one is expected to hold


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


def just_below(scores: jax.Array) -> jax.Array:
    precision = jnp.finfo(scores.dtype)
    return scores - jnp.maximum(jnp.abs(scores) * precision.eps, precision.tiny)


def top(scores: jax.Array, k: int, first_item: Any = 0, approximate: bool = False) -> Lists:
    """The best `k` of each row. Of equals, the earlier wins.

    Args:
        scores: [rows, items], with no NaN.
        k: It may exceed the number of items.
        first_item: The item that the first column stands for.
        approximate: Whether a TPU may miss some. Other platforms break ties in any order.
    """
    scores = _widened(scores, max(k - scores.shape[1], 0))
    if approximate:
        best, columns = lax.approx_max_k(scores, k, recall_target=_RECALL)
        lists = Lists(best, first_item + columns)
    else:
        lists = _best(Lists.empty(len(scores), 0), scores, k, first_item)
    return Lists(lists.scores, jnp.where(lists.used, lists.items, 0))


def merge(best: Lists, scores: jax.Array, first_item: Any) -> Lists:
    """The best k among `best` and a further block of scores. Of equals, the earlier wins."""
    return _best(best, scores, best.scores.shape[1], first_item)


def join(parts: list[Lists], k: int) -> Lists:
    """The best `k` of several lists for the same users. Of equals, the earlier wins."""
    scores, items = (jnp.hstack(each) for each in zip(*parts, strict=True))
    best, place = _top_k(scores, k)
    return Lists(best, _along_rows(items, place))


def _best(kept: Lists, scores: jax.Array, k: int, first_item: Any) -> Lists:
    """Selection costs far more per score than a maximum does. The best k scores lie in the k
    groups of columns with the largest maxima, so only those groups are searched."""
    (height, width), count = scores.shape, kept.scores.shape[1]
    size = min(power_of_two((2 if on_cpu() else 1) * np.sqrt(width / k)), MAX_GROUP)
    if not 4 <= size <= width / k:
        size, groups = 1, jnp.broadcast_to(jnp.arange(width), scores.shape)
    else:
        grouped = _widened(scores, -width % size).reshape(height, -1, size)
        # Whatever cannot enter the list is made equal, which spares selection its order.
        floor = kept.scores[:, -1:] if count else -jnp.inf
        maxima, groups = _top_k(jnp.maximum(grouped.max(axis=2), floor), k)
        groups = jnp.sort(groups, axis=1)
        scores = _along_rows(grouped, groups[:, :, None]).reshape(height, -1)
        scores = jnp.where(scores < maxima.min(axis=1, keepdims=True), -jnp.inf, scores)
    best, place = _top_k(jnp.hstack([kept.scores, scores]), k)
    group, within = jnp.divmod(jnp.maximum(place - count, 0), size)
    items = first_item + _along_rows(groups, group) * size + within
    if count:
        items = jnp.where(place < k, _along_rows(kept.items, jnp.minimum(place, k - 1)), items)
    return Lists(best, items)


def _widened(scores: jax.Array, columns: int) -> jax.Array:
    return jnp.pad(scores, ((0, 0), (0, columns)), constant_values=-jnp.inf)


def _along_rows(values: jax.Array, places: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, places, axis=1, mode="promise_in_bounds")


def _top_k(values: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """`lax.top_k` alone ranks +0 above -0, though they are equal."""
    return lax.top_k(jnp.where(values == 0, 0, values), k)
