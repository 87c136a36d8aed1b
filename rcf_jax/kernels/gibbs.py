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
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, stacked


class Side(NamedTuple):
    """The ratings by user, or by item.

    Attributes:
        stacks: Blocks whose values are the ratings' weights.
        ratings: By the blocks' `index`.
        is_rated: [rows] Whether a row has any rating.
    """

    stacks: list[Rows]
    ratings: Any
    is_rated: Any

    @classmethod
    def of(cls, weights: sparse.csr_array, ratings: np.ndarray) -> Self:
        return jax.device_put(cls(stacked(weights), ratings, np.diff(weights.indptr) > 0))


class Drawn(NamedTuple):
    """A new table, the mean that it was drawn around, and its weighted sum of squared errors."""

    table: jax.Array
    mean: jax.Array
    squared_error: jax.Array


@outer_jit
def draw(side: Side, table: jax.Array, partners: jax.Array, noise: Any, key: jax.Array) -> Drawn:
    """Draws the prior and then every row of `table`. `noise` is a rating's variance at weight 1."""
    prior_key, key = jax.random.split(key)
    normals = jax.random.normal(key, table[:, :-1].shape)
    # A row's Gram matrix is a sum of its partners' outer products, so it is one sparse product.
    upper = np.triu_indices(partners.shape[1])
    outer, place = partners[:, upper[0]] * partners[:, upper[1]], _places(upper)

    def solve(rows: Rows) -> tuple[jax.Array, jax.Array]:
        ratings = products.take(side.ratings, rows.index)
        gram = products.product(rows, outer)[:, place]
        moment = products.product(rows.replace(value=rows.value * ratings), partners)
        root = jnp.linalg.cholesky(gram[:, :-1, :-1] / noise + precision, symmetrize_input=False)
        half = _solved(root, ((moment - gram[:, :, -1])[:, :-1] / noise + shift)[..., None], False)
        both = _solved(root, jnp.dstack([half + normals[rows.user][..., None], half]), True)
        both = jnp.pad(both, ((0, 0), (0, 1), (0, 0)), constant_values=1)
        row = both[..., 0]
        fitted = (row * ((gram * row[:, None]).sum(axis=2) - 2 * moment)).sum()
        return both, (rows.value * ratings**2).sum() + fitted

    with jax.default_matmul_precision("highest"):
        precision, shift = _draw_prior(table[:, :-1], side.is_rated, prior_key)
        result, total = jnp.zeros((*table.shape, 2)), jnp.float32(0)
        for blocks in side.stacks:
            solved, errors = lax.map(solve, blocks)
            result = result.at[blocks.user].set(solved, mode="drop", wrap_negative_indices=False)
            total += errors.sum()
    return Drawn(result[..., 0], result[..., 1], total)


def _places(upper: tuple[np.ndarray, ...]) -> np.ndarray:
    """Where each cell of a symmetric matrix is in the list of its upper triangle."""
    place = np.zeros((upper[0][-1] + 1,) * 2, np.int32)
    place[upper] = place[upper[::-1]] = np.arange(len(upper[0]))
    return place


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
