"""The linear algebra of the closed-form and alternating methods."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from scipy import sparse

from rcf_jax.kernels import products
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.products import EXACT
from rcf_jax.kernels.rows import Rows

_BLOCK_CELLS = 2**23
_DENSE_ADVANTAGE = 400  # dense multiply-adds in the time of one sparse one
_DIRECT_SIZE = 512
_TOLERANCE = 1e-3


def gram(matrix: sparse.csr_array) -> jax.Array:
    """`matrix.T @ matrix` as a dense array."""
    height, width = matrix.shape
    step = max(_BLOCK_CELLS // width, 1)
    sparse_work = np.square(np.diff(matrix.indptr), dtype=np.float64).sum()
    if height * width**2 < _DENSE_ADVANTAGE * sparse_work:
        total, step = jnp.zeros((width, width)), min(step, height)
        for start in range(0, height, step):
            block = matrix[start : start + step]
            block.resize(step, width)
            total = _add_gram(total, block.toarray()).block_until_ready()
        return total
    columns, result = matrix.T.tocsr(), np.empty((width, width), np.float32)
    for start in range(0, width, step):
        (columns[start : start + step] @ matrix).toarray(out=result[start : start + step])
    return jnp.asarray(result)


_add_gram = outer_jit(
    lambda total, block: total + jnp.matmul(block.T, block, precision=EXACT), donate_argnums=0
)


def inverse(matrix: jax.Array) -> jax.Array:
    """The inverse of a symmetric positive definite matrix.

    Halving it by Schur complements turns nearly all the work into matrix products, which run
    several times faster than triangular solves.
    """
    size = len(matrix)
    if size <= _DIRECT_SIZE:
        return jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), jnp.eye(size))
    half = size // 2
    top_inverse, corner = inverse(matrix[:half, :half]), matrix[half:, :half]
    solved = jnp.matmul(corner, top_inverse, precision=EXACT)
    bottom = inverse(matrix[half:, half:] - jnp.matmul(solved, corner.T, precision=EXACT))
    side = -jnp.matmul(bottom, solved, precision=EXACT)
    top = top_inverse - jnp.matmul(solved.T, side, precision=EXACT)
    return jnp.block([[top, side.T], [side, bottom]])


@jax.jit
def item_weights(precision: jax.Array) -> jax.Array:
    """EASE's W, from the inverse of the penalised Gram matrix."""
    return jnp.where(jnp.eye(len(precision), dtype=bool), 0, -precision / jnp.diag(precision))


class _Search(NamedTuple):
    steps: jax.Array
    solution: jax.Array
    residual: jax.Array
    direction: jax.Array
    error: jax.Array


class ImplicitRidge(struct.PyTreeNode):
    """The least-squares problem of implicit feedback against one fixed table Q.

    A row x with n entries is given the p that minimises
    Σ xᵢ(p·qᵢ − 1)² + α‖Qp‖² + λ(n + α·len(Q))‖p‖².
    The table is held in the eigenbasis of QᵀQ. There the last two terms are diagonal, so they
    cost nothing and precondition conjugate gradients.
    """

    table: jax.Array
    basis: jax.Array
    spectrum: jax.Array
    unobserved_weight: float
    penalty: float

    @classmethod
    def against(cls, table: jax.Array, unobserved_weight: float, penalty: float) -> Self:
        spectrum, basis = jnp.linalg.eigh(jnp.matmul(table.T, table, precision=EXACT))
        rotated = jnp.matmul(table, basis, precision=EXACT)
        return cls(rotated, basis, jnp.maximum(spectrum, 0), unobserved_weight, penalty)

    def diagonal(self, count: Any) -> Any:
        """The last two terms' factor of each p², for a row whose entries sum to `count`."""
        ridge = self.penalty * (count + self.unobserved_weight * len(self.table))
        return self.unobserved_weight * self.spectrum + ridge

    def solve(self, rows: Rows, start: jax.Array, max_steps: int) -> jax.Array:
        """Improves `start`, [rows, d], until each row has converged or the steps are spent."""
        diagonal = self.diagonal(products.row_sums(rows, rows.value)[:, None])
        with jax.default_matmul_precision("highest"):
            typical, start = self.spectrum / rows.width, start @ self.basis
            solution = ridge_rows(rows, 1, self.table, diagonal, typical, start, max_steps)
            return solution @ self.basis.T


def ridge_rows(
    rows: Rows,
    targets: jax.Array | float,
    table: jax.Array,
    diagonal: jax.Array,
    typical: jax.Array,
    start: jax.Array,
    max_steps: int,
) -> jax.Array:
    """For each row x, the p that minimises Σ xᵢ(p·qᵢ − target)² + Σ diagonal·p².

    Conjugate gradients improve `start`, [rows, d], until each row has converged or the steps are
    spent. `typical`, the mean square of each column of the q that rows have, preconditions them.
    """
    scale = 1 / (diagonal + products.row_sums(rows, rows.value)[:, None] * typical)

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a * b).sum(axis=1, keepdims=True)

    def step(search: _Search) -> _Search:
        steps, solution, residual, direction, error = search
        image = diagonal * direction - products.residual_product(rows, 0.0, direction, table)
        # A converged row stands still, so its result does not depend on its neighbours.
        moving = error > enough
        length = jnp.where(moving, error / dot(direction, image), 0)
        residual -= length * image
        new_error = dot(residual, scale * residual)
        turned = scale * residual + jnp.where(moving, new_error / error, 0) * direction
        return _Search(steps + 1, solution + length * direction, residual, turned, new_error)

    residual = products.residual_product(rows, targets, start, table) - diagonal * start
    error = dot(residual, scale * residual)
    enough = jnp.maximum(_TOLERANCE**2 * error, 1e-30)
    last = lax.while_loop(
        lambda search: (search.steps < max_steps - 1) & (search.error > enough).any(),
        step,
        _Search(jnp.int32(0), start, residual, scale * residual, error),
    )
    # The last step needs only its length, which is less work than the next residual.
    curvature = products.squared_products(rows, last.direction, table)
    curvature += dot(last.direction, diagonal * last.direction)
    return (
        last.solution + jnp.where(last.error > enough, last.error / curvature, 0) * last.direction
    )
