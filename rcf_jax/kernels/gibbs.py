"""Gibbs sampling of one table of a factorisation, given the other.

A row is [free entries, 1], and is multiplied with its partners' rows. The free entries have a
Gaussian prior whose mean is a regression on the row's features, and the coefficients and the
precision have a normal-Wishart prior. With one constant feature that is the model of Salakhutdinov
and Mnih (2008).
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
from rcf_jax.kernels.rows import Rows, with_values

_PENALTY_FREEDOM = 10


class Side(NamedTuple):
    """The rated pairs by user, or by item.

    Attributes:
        blocks: Their values are 1, and their indices point into an `Observed`.
        is_rated: [rows] Whether a row has any rating.
        features: [rows, features] What the prior mean of a row is a regression on.
    """

    blocks: list[Rows]
    is_rated: Any
    features: Any

    @classmethod
    def of(cls, places: sparse.csr_array, features: np.ndarray | None = None) -> Self:
        """`places` holds the place of each pair in an `Observed`. A constant joins `features`."""
        pairs = with_values(places, np.ones(places.nnz, np.float32))
        blocks = [rows.replace(index=places.data[rows.index]) for rows in blocks_of(pairs)]
        ones = np.ones((places.shape[0], 1), np.float32)
        features = ones if features is None else np.hstack([ones, features])
        return jax.device_put(cls(blocks, np.diff(places.indptr) > 0, features))


def sides_of(pairs: sparse.csr_array, features: Any = (None, None)) -> tuple[Side, Side]:
    """The users' side and the items', for an `Observed` in the order of the entries of `pairs`."""
    places = with_values(pairs, np.arange(pairs.nnz, dtype=np.int32))
    return Side.of(places, features[0]), Side.of(places.T.tocsr(), features[1])


class Observed(NamedTuple):
    """A number for each pair, drawn around its rows' product with the variance noise / weight."""

    values: Any
    weights: Any
    noise: Any


class Drawn(NamedTuple):
    """A new table.

    Attributes:
        mean: What it was drawn around.
        squared_error: Its weighted sum of squared errors.
        penalty: A draw of the precision of the prior's coefficients, as a multiple of the rows'.
    """

    table: jax.Array
    mean: jax.Array
    squared_error: jax.Array
    penalty: jax.Array


class _Given(NamedTuple):
    """What the rows' draws rest on. `outer` holds the upper triangle of each partner's square."""

    partners: jax.Array
    outer: jax.Array
    precision: jax.Array
    shifts: jax.Array
    normals: jax.Array


def sweep(
    sides: tuple[Side, Side],
    tables: tuple[jax.Array, jax.Array],
    observed: Observed,
    keys: jax.Array,
    penalties: Any = (1.0, 1.0),
) -> tuple[Drawn, Drawn]:
    """Draws the users' table, of rows [bias, p, 1], and then the items', of rows [1, q, bias]."""
    users = draw(sides[0], *tables, observed, keys[0], penalties[0])
    # Read backwards, an item's row is laid out as a user's is.
    table, partners = _flipped(tables[1], users.table)
    items = draw(sides[1], table, partners, observed, keys[1], penalties[1])
    table, mean = _flipped(items.table, items.mean)
    return users, items._replace(table=table, mean=mean)


@jax.jit
def _flipped(first: jax.Array, second: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.fliplr(first), jnp.fliplr(second)


def draw(
    side: Side, table: Any, partners: Any, observed: Observed, key: jax.Array, penalty: Any = 1.0
) -> Drawn:
    """Draws the prior and then every row of `table`."""
    given, penalty = _given(side.is_rated, side.features, table, partners, penalty, key)
    solved = by_blocks(_draw_rows, side.blocks, (*table.shape, 2), given, observed)
    return _unpacked(solved, penalty)


@outer_jit
def _given(
    is_rated: Any, features: Any, table: Any, partners: Any, penalty: Any, key: jax.Array
) -> tuple[_Given, jax.Array]:
    prior_key, key = jax.random.split(key)
    free, counted = table[:, :-1], is_rated[:, None]
    with jax.default_matmul_precision("highest"):
        precision, coefficients, penalty = _draw_prior(
            free * counted, features * counted, is_rated.sum(), penalty, prior_key
        )
        shifts = features @ coefficients
    left, right = np.triu_indices(partners.shape[1])
    outer = partners[:, left] * partners[:, right]
    return _Given(partners, outer, precision, shifts, jax.random.normal(key, free.shape)), penalty


def _draw_rows(rows: Rows, given: _Given, observed: Observed) -> jax.Array:
    """[rows, width, 2]: each row's draw and mean. In place of the 1 is its squared error."""
    weights = rows.value * products.take(observed.weights, rows.index)
    values, width = products.take(observed.values, rows.index), given.partners.shape[1]
    place = np.zeros((width, width), np.int32)
    place[np.triu_indices(width)] = np.arange(given.outer.shape[1])
    with jax.default_matmul_precision("highest"):
        # A row's Gram matrix is a sum of its partners' outer products: one sparse product.
        gram = products.product(rows.replace(value=weights), given.outer)
        moment = products.product(rows.replace(value=weights * values), given.partners)
    gram = gram[:, np.maximum(place, place.T)]
    precision = gram[:, :-1, :-1] / observed.noise + given.precision
    root = jnp.linalg.cholesky(precision, symmetrize_input=False)
    shift = (moment - gram[:, :, -1])[:, :-1] / observed.noise + given.shifts[rows.user]
    half = _solved(root, shift[..., None], False)
    both = _solved(root, jnp.dstack([half + given.normals[rows.user][..., None], half]), True)
    row = jnp.pad(both[..., 0], ((0, 0), (0, 1)), constant_values=1)
    fitted = (row * ((gram * row[:, None]).sum(axis=2) - 2 * moment)).sum(axis=1)
    error = products.row_sums(rows, weights * values**2) + fitted
    return jnp.hstack([both, jnp.broadcast_to(error[:, None, None], (len(error), 1, 2))])


@jax.jit
def _unpacked(solved: jax.Array, penalty: jax.Array) -> Drawn:
    tables = solved.at[:, -1].set(1)
    return Drawn(tables[..., 0], tables[..., 1], solved[:, -1, 0].sum(), penalty)


def _solved(lower: jax.Array, right: jax.Array, transposed: bool) -> jax.Array:
    return lax.linalg.triangular_solve(
        lower, right, left_side=True, lower=True, transpose_a=transposed
    )


def _draw_prior(
    rows: jax.Array, features: jax.Array, count: Any, penalty: Any, key: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The prior's precision Λ, its coefficients × Λ, and their next penalty λ.

    A priori Λ ~ Wishart(I, d), each feature's coefficients ~ N(0, (λΛ)⁻¹), and λ ~ χ²(ν) / ν.
    """
    width, size = rows.shape[1], features.shape[1]
    gram = features.T @ features
    # Features may be dependent, and a large table's rounding errors may exceed the penalty.
    design = jnp.linalg.cholesky(gram + jnp.diag(penalty + 1e-5 * jnp.diag(gram)))
    explained = _solved(design, features.T @ rows, False)
    # Summing the residuals' squares keeps the matrix positive where a subtraction would not.
    mean = _solved(design, explained, True)
    residuals = rows - features @ mean
    scatter = jnp.eye(width) + residuals.T @ residuals + penalty * mean.T @ mean
    normal_key, key = jax.random.split(key)
    normals = jax.random.normal(normal_key, (size + width, width))
    freedom = jnp.append(count + width - jnp.arange(width), _PENALTY_FREEDOM + size * width)
    squares = chi_square(freedom, key)
    # Bartlett's decomposition
    triangle = jnp.tril(normals[size:], -1) + jnp.diag(jnp.sqrt(squares[:-1]))
    root = _solved(jnp.linalg.cholesky(scatter), triangle, True)
    whitened = _solved(design, explained @ root + normals[:size], True)
    penalty = squares[-1] / (_PENALTY_FREEDOM + (whitened**2).sum())
    return root @ root.T, whitened @ root.T, penalty


def chi_square(freedom: Any, key: jax.Array) -> jax.Array:
    """Wilson and Hilferty's cube of a normal. The exact sampler takes a second to compile."""
    variance = 2 / (9 * freedom)
    root = 1 - variance + jnp.sqrt(variance) * jax.random.normal(key, jnp.shape(freedom))
    return freedom * jnp.maximum(root, 0.1) ** 3
