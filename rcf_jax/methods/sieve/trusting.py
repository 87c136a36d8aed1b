"""How far a trained Sieve trusts each item of a history that it is asked to score."""

import jax
import jax.numpy as jnp
from jax import lax

from rcf_jax.kernels import fold_in, item_ridge
from rcf_jax.kernels.products import take
from rcf_jax.kernels.rows import Rows
from rcf_jax.methods.sieve import game
from rcf_jax.networks.critic import Evidence
from rcf_jax.objectives.losses import Params


def item_shares(trust: Params, items: int) -> jax.Array:
    """Each item's share of the trusted rows."""
    counts = jnp.zeros(items).at[trust["indices"]].add(trust["data"])
    return game.share_of(counts, counts.sum())


def trusted(params: Params, shares: jax.Array, rows: Rows) -> Rows:
    """The rows, scaled by their trust.

    A pair that was trained on keeps the trust that it was given then, since the item-item model now
    knows it and would vouch for it. The critic judges the others.
    """
    place, is_trained = _found(params["trust"], rows)

    def judged() -> jax.Array:
        ones = rows.replace(value=jnp.sign(rows.value))  # the critic knows no weights
        score = take(item_ridge.scores(params["linear"], ones), (rows.row, rows.item))
        evidence = Evidence(score, take(shares, rows.item))
        return game.probabilities(params["critic"], ones, evidence)[:, 0]

    has_new = (~is_trained & (rows.value != 0)).any()
    fresh = lax.cond(has_new, judged, lambda: jnp.ones(len(place)))
    trust = jnp.where(is_trained, params["trust"]["data"][place], fresh)
    return rows.replace(value=rows.value * trust)


def _found(matrix: Params, rows: Rows) -> tuple[jax.Array, jax.Array]:
    """By bisection, each entry's place among those of a CSR matrix, and whether it is there."""
    starts, items = matrix["indptr"], matrix["indices"]
    start, stop = (fold_in.own_rows(x, rows.user)[rows.row] for x in (starts[:-1], starts[1:]))

    def halved(span: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = span
        middle = low + (high - low) // 2
        is_after = (low < high) & (items[middle] < rows.item)
        return jnp.where(is_after, middle + 1, low), jnp.where(is_after, high, middle)

    place, _ = lax.while_loop(lambda span: (span[0] < span[1]).any(), halved, (start, stop))
    return place, (place < stop) & (items[place] == rows.item)
