"""Alternating descent for non-negative factors that explain both ratings and aspects.

A user's or an item's row is its explicit factors, which meet the aspects' too, and then its hidden
ones. The aspects' errors cover every cell, through Gram matrices, so their cost follows the
mentions and not rows × aspects.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from scipy import sparse

from rcf_jax.kernels import products
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, whole

_ASPECT_PASSES = 3  # their table is small, so it is solved more fully
_TINY = 1e-12


class Side(NamedTuple):
    """What the users' rows, or the items', are fitted to.

    Attributes:
        rated: The weight of each rating.
        ratings: Laid out like the entries of `rated`.
        excess: Each aspect's target less `floor`, which is that of an unmentioned one.
        excess_by_aspect: The transpose of `excess`.
        weight: That of the aspects' errors.
    """

    rated: Rows
    ratings: Any
    excess: Rows
    excess_by_aspect: Rows
    floor: float
    weight: float

    @classmethod
    def of(
        cls,
        ratings: sparse.csr_array,
        weights: sparse.csr_array,
        excess: sparse.csr_array,
        floor: float,
        weight: float,
        room: int = 0,
    ) -> Self:
        rated, aspects = whole(weights, room), (whole(excess), whole(excess.T.tocsr()))
        return jax.device_put(cls(rated, ratings.data[rated.index], *aspects, floor, weight))


def sweep(
    tables: dict[str, Any], sides: tuple[Side, Side], penalty: float, aspect_penalty: float
) -> dict[str, Any]:
    """Improves `items`, `users` and `aspects` in turn."""
    with jax.default_matmul_precision("highest"):
        return _sweep(tables, sides, penalty, aspect_penalty)


@outer_jit
def _sweep(
    tables: dict[str, Any], sides: tuple[Side, Side], penalty: float, aspect_penalty: float
) -> dict[str, Any]:
    aspects = tables["aspects"]
    items = _improved(tables["items"], tables["users"], aspects, sides[1], penalty)
    users = _improved(tables["users"], items, aspects, sides[0], penalty)
    gram = pull = jnp.zeros(())
    for side, table in zip(sides, (users, items), strict=True):
        terms = _aspect_terms(side, side.excess_by_aspect, table[:, : aspects.shape[1]])
        gram, pull = gram + terms[0], pull + terms[1]
    aspects = _by_coordinates(aspects, gram, pull, aspect_penalty, _ASPECT_PASSES)
    return {"users": users, "items": items, "aspects": aspects}


def _improved(
    table: jax.Array, partners: jax.Array, aspects: jax.Array, side: Side, penalty: float
) -> jax.Array:
    """A step on a bound of the loss, which needs a single pass over the ratings.

    A partner q adds qqᵀ to a row's Hessian. If q is cut into orthogonal parts, that is at most
    length × sum of lengths within each part. Non-negative rows all point nearly one way, so that
    direction is a part of its own, and no longer shortens the steps across it.
    """
    rated, cut = side.rated, aspects.shape[1]
    common = partners[:, cut:].mean(axis=0)
    common /= jnp.linalg.norm(common) + _TINY

    def parts(rows: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        explicit, hidden = rows[:, :cut], rows[:, cut:]
        along = (hidden @ common)[:, None]
        return explicit, along, hidden - along * common

    lengths = jnp.stack([jnp.linalg.norm(part, axis=1) for part in parts(partners)], axis=1)
    bounds = products.take(lengths * lengths.sum(axis=1, keepdims=True), rated.item)
    ridges = jax.vmap(products.row_sums, (None, 1))(rated, rated.value[:, None] * bounds) + penalty
    slope = products.residual_product(rated, side.ratings, table, partners)
    slope, along, across = parts(slope + penalty * (table.mean(axis=0) - table))
    explicit, hidden = table[:, :cut], table[:, cut:]
    hidden += along / ridges[1, :, None] * common + across / ridges[2, :, None]
    gram, pull = _aspect_terms(side, side.excess, aspects)
    pull += ridges[0, :, None] * explicit + slope
    return jnp.hstack([_by_coordinates(explicit, gram, pull, ridges[0], 1), jnp.maximum(hidden, 0)])


def _aspect_terms(side: Side, excess: Rows, fixed: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The G and each b of `_by_coordinates` for weight·‖fixed·p − floor − excess‖²."""
    pull = products.product(excess, fixed) + side.floor * fixed.sum(axis=0)
    return side.weight * fixed.T @ fixed, side.weight * pull


def _by_coordinates(
    start: jax.Array, gram: jax.Array, pull: jax.Array, ridge: Any, passes: int
) -> jax.Array:
    """For each row, lowers pᵀGp + ridge·‖p‖² − 2b·p over p ≥ 0, exactly along each axis in turn."""

    def along(step: Any, columns: jax.Array) -> jax.Array:
        axis = step % len(gram)
        others = gram[axis].at[axis].set(0) @ columns
        best = (pulls[axis] - others) / (gram[axis, axis] + ridge)
        return columns.at[axis].set(jnp.maximum(best, 0))

    pulls = pull.T
    return lax.fori_loop(0, passes * len(gram), along, start.T).T
