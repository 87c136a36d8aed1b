"""Gibbs sampling of one table of a factorisation, given the other.

A row is [free entries, 1], and is multiplied with its partners' rows. The free entries share a
Gaussian prior, whose mean and precision have a normal-Wishart prior (Salakhutdinov and Mnih, 2008).
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy import sparse

from rcf_jax.kernels import products
from rcf_jax.kernels.blocks import blocks_of, by_blocks
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows


class Side(NamedTuple):
    """The ratings by user, or by item.

    Attributes:
        blocks: Their values are [2, capacity]: each rating's weight, and the rating.
        is_rated: [rows] Whether a row has any rating.
    """

    blocks: list[Rows]
    is_rated: Any

    @classmethod
    def of(cls, weights: sparse.csr_array, ratings: np.ndarray) -> Self:
        blocks = [
            rows.replace(value=np.stack([rows.value, ratings[rows.index]]))
            for rows in blocks_of(weights)
        ]
        return jax.device_put(cls(blocks, np.diff(weights.indptr) > 0))


class Drawn(NamedTuple):
    """A new table, the mean that it was drawn around, and its weighted sum of squared errors."""

    table: jax.Array
    mean: jax.Array
    squared_error: jax.Array


class _Given(NamedTuple):
    """What the rows' draws rest on. `outer` holds the upper triangle of each partner's square."""

    partners: jax.Array
    outer: jax.Array
    precision: jax.Array
    shift: jax.Array
    noise: jax.Array
    normals: jax.Array


def draw(side: Side, table: jax.Array, partners: jax.Array, noise: Any, key: jax.Array) -> Drawn:
    """Draws the prior and then every row of `table`. `noise` is a rating's variance at weight 1."""
    given = _given(table, side.is_rated, partners, noise, key)
    return _unpacked(by_blocks(_draw_rows, side.blocks, (*table.shape, 2), given))


@outer_jit
def _given(table: jax.Array, is_rated: Any, partners: Any, noise: Any, key: jax.Array) -> _Given:
    prior_key, key = jax.random.split(key)
    with jax.default_matmul_precision("highest"):
        prior = _draw_prior(table[:, :-1], is_rated, prior_key)
    left, right = np.triu_indices(partners.shape[1])
    outer = partners[:, left] * partners[:, right]
    return _Given(partners, outer, *prior, noise, jax.random.normal(key, table[:, :-1].shape))


def _draw_rows(rows: Rows, given: _Given) -> jax.Array:
    """[rows, width, 2]: each row's draw and mean. In place of the 1 is its squared error."""
    (weights, ratings), width = rows.value, given.partners.shape[1]
    place = np.zeros((width, width), np.int32)
    place[np.triu_indices(width)] = np.arange(given.outer.shape[1])
    with jax.default_matmul_precision("highest"):
        # A row's Gram matrix is a sum of its partners' outer products: one sparse product.
        gram = products.product(rows.replace(value=weights), given.outer)
        moment = products.product(rows.replace(value=weights * ratings), given.partners)
    gram = gram[:, np.maximum(place, place.T)]
    precision = gram[:, :-1, :-1] / given.noise + given.precision
    root = jnp.linalg.cholesky(precision, symmetrize_input=False)
    shift = (moment - gram[:, :, -1])[:, :-1] / given.noise + given.shift
    half = _solved(root, shift[..., None], False)
    both = _solved(root, jnp.dstack([half + given.normals[rows.user][..., None], half]), True)
    row = jnp.pad(both[..., 0], ((0, 0), (0, 1)), constant_values=1)
    fitted = (row * ((gram * row[:, None]).sum(axis=2) - 2 * moment)).sum(axis=1)
    error = products.row_sums(rows, weights * ratings**2) + fitted
    return jnp.hstack([both, jnp.broadcast_to(error[:, None, None], (len(error), 1, 2))])


@jax.jit
def _unpacked(solved: jax.Array) -> Drawn:
    tables = solved.at[:, -1].set(1)
    return Drawn(tables[..., 0], tables[..., 1], solved[:, -1, 0].sum())


def _solved(lower: jax.Array, right: jax.Array, transposed: bool) -> jax.Array:
    return lax.linalg.triangular_solve(
        lower, right, left_side=True, lower=True, transpose_a=transposed
    )


def _draw_prior(rows: jax.Array, counted: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The prior's precision Λ, and Λ × its mean. A priori Λ ~ Wishart(I, d), mean ~ N(0, Λ⁻¹)."""
    count, width = counted.sum(), rows.shape[1]
    rows = rows * counted[:, None]
    mean = rows.sum(axis=0) / (count + 1)
    scatter = jnp.eye(width) + rows.T @ rows - (count + 1) * jnp.outer(mean, mean)
    normal_key, key = jax.random.split(key)
    normals = jax.random.normal(normal_key, (width + 1, width))
    # Bartlett's decomposition
    diagonal = jnp.sqrt(chi_square(count + width - jnp.arange(width), key))
    root = _solved(
        jnp.linalg.cholesky(scatter), jnp.tril(normals[1:], -1) + jnp.diag(diagonal), True
    )
    precision = root @ root.T
    return precision, precision @ mean + root @ normals[0] / jnp.sqrt(count + 1)


def chi_square(freedom: Any, key: jax.Array) -> jax.Array:
    """Wilson and Hilferty's cube of a normal. The exact sampler takes a second to compile."""
    variance = 2 / (9 * freedom)
    root = 1 - variance + jnp.sqrt(variance) * jax.random.normal(key, jnp.shape(freedom))
    return freedom * jnp.maximum(root, 0.1) ** 3
