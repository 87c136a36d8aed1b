"""How much each entry of a history adds to a score, for a scorer of any form."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.kernels import dispatch
from rcf_jax.kernels.rows import Rows, block_rows, pack, padded
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer, Request, Scorer

# From a request and [users, k] items to what each entry of the histories adds to the scores of its
# user's items, [entries, k].
Attributor = Callable[[Request, np.ndarray], np.ndarray]

_TARGETS = 10  # differentiated together, so that lists of any length share one program
_ROWS = 64
_WIDE_ROWS = 8  # the gradient of a whole row of scores may gather such a row for each entry
_ENTRIES = 2**20  # in the shortened histories that are scored at once


def by_gradient(scorer: Scorer) -> Attributor:
    """Gradient × input, and a share of what that leaves of the rise from an empty history.

    The share is in proportion to the entry's value. It makes the result exact for a score that is
    linear in the sum or in the mean of a history, of which the gradient alone misses the second.
    Where there is no gradient to go by, this falls back on `by_removal`.
    """
    removal = by_removal(scorer)
    if not isinstance(scorer, BlockScorer | FactorScorer):
        return removal
    table = jnp.asarray(scorer.items, jnp.float32) if isinstance(scorer, FactorScorer) else None
    is_wide = isinstance(scorer, BlockScorer) and scorer.scores_at is None
    slopes_of, height = functools.partial(_slopes, scorer, table), _WIDE_ROWS if is_wide else _ROWS

    def attribute(request: Request, targets: np.ndarray) -> np.ndarray:
        history, owner = request.history, request.history.tocoo().row
        try:
            terms = history.data[:, None] * _in_blocks(slopes_of, request, targets, height)
        except (TypeError, ValueError, IndexError, NotImplementedError):  # in NumPy, or in a loop
            return removal(request, targets)
        nothing = request._replace(history=sparse.csr_array(history.shape, dtype=np.float32))
        rise = scores_at(scorer, request, targets) - scores_at(scorer, nothing, targets)
        shares = history.data / history.sum(axis=1)[owner]
        found = terms + shares[:, None] * (rise - sums_by_user(history, terms))[owner]
        steepness = sums_by_user(history, abs(terms)).sum(axis=1)
        is_blind = ~np.isfinite(steepness) | (steepness == 0) & rise.any(axis=1)
        if is_blind.any():
            others = Request(request.users[is_blind], history[is_blind])
            found[is_blind[owner]] = removal(others, targets[is_blind])
        return found

    return attribute


def by_removal(scorer: Scorer) -> Attributor:
    """How far the score falls without each entry. The work is quadratic in a history's length."""

    def attribute(request: Request, targets: np.ndarray) -> np.ndarray:
        history, owner = request.history, request.history.tocoo().row
        found = np.empty((history.nnz, targets.shape[1]), np.float32)
        longest = np.diff(history.indptr).max(initial=1)
        step = _ROWS * (1 if len(targets) == 1 else max(_ENTRIES // (_ROWS * longest), 1))
        for start in range(0, history.nnz, step):
            count = min(step, history.nnz - start)
            left_out = start + np.arange(-(-count // _ROWS) * _ROWS) % count  # in whole blocks
            user = owner[left_out]
            shorter = history[user]
            shorter.data[shorter.indptr[:-1] + left_out - history.indptr[user]] = 0
            shorter.eliminate_zeros()
            scores = scores_at(scorer, Request(request.users[user], shorter), targets[user])
            found[start : start + count] = scores[:count]
        found = (whole := scores_at(scorer, request, targets)[owner]) - found
        # Blocks of two shapes may round one score differently.
        return np.where(abs(found) > 1e-6 * abs(whole), found, 0)

    return attribute


def scores_at(scorer: Scorer, request: Request, targets: np.ndarray) -> np.ndarray:
    """The scores of each user's [k] `targets`."""
    starts = np.arange(len(targets) + 1) * targets.shape[1]
    ones = np.ones(targets.size, np.float32)
    pairs = sparse.csr_array((ones, targets.ravel(), starts), request.history.shape)
    return scorer.score_pairs(request, pairs).reshape(targets.shape)


def sums_by_user(history: sparse.csr_array, terms: np.ndarray) -> np.ndarray:
    """From [entries, k] to [users, k]."""
    layout = np.ones(history.nnz, np.float32), np.arange(history.nnz), history.indptr
    return sparse.csr_array(layout, (history.shape[0], history.nnz)) @ terms


def _in_blocks(
    slopes_of: Callable[..., jax.Array], request: Request, targets: np.ndarray, limit: int
) -> np.ndarray:
    history, (users, count) = request.history, targets.shape
    found = np.empty((history.nnz, count), np.float32)
    height = block_rows(users, limit)

    def differentiate(block: tuple[slice, Rows]) -> None:
        span, rows = block
        entries = slice(history.indptr[span.start], history.indptr[span.stop])
        for first in range(0, count, _TARGETS):
            some = targets[span, first : first + _TARGETS]
            slopes = dispatch.fetched(slopes_of, rows, padded(padded(some, height).T, _TARGETS))
            found[entries, first : first + _TARGETS] = slopes[: some.shape[1], rows.value != 0].T

    dispatch.run_all(differentiate, pack(history, request.users, height))
    return found


def _slopes(scorer: Any, table: jax.Array | None, rows: Rows, targets: np.ndarray) -> jax.Array:
    """[k, capacity], for [k, rows] targets.

    It is not compiled as a whole, which would copy the scorer's parameters into the program.
    """
    if table is not None:
        forward, directions = scorer.queries, table[targets]
    elif scorer.scores_at is None:
        forward, directions = scorer.scores, jax.nn.one_hot(targets, rows.width)
    else:
        row = np.indices(targets.shape, np.int32)[1].ravel()

        def forward(rows: Rows) -> jax.Array:
            return scorer.scores_at(rows, row, targets.ravel())

        directions = jnp.eye(len(targets)).repeat(len(rows.user), axis=1)
    result, pull_back = jax.vjp(lambda value: forward(rows.replace(value=value)), rows.value)
    return jax.vmap(pull_back)(directions.astype(result.dtype))[0]
