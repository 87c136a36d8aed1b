"""Weighted sums of several scorers' scores, a block of users at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.kernels import dispatch
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.rows import Rows, pack
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer, Request

RowScorer = BlockScorer | FactorScorer

_ROUNDING = 1e-5  # a spread below this share of the mean is that of a constant row


def standardised_sum(scorers: Sequence[RowScorer], weights: Sequence[float]) -> BlockScorer:
    """Σ w·(s − mean s) / std s, where both are over a user's scores of the whole catalogue."""
    return BlockScorer(*_summed(scorers, weights, standardise=True))


def plain_sum(scorers: Sequence[RowScorer], weights: Sequence[float]) -> BlockScorer:
    """Σ w·s."""
    terms = list(zip(weights, scorers, strict=True))
    return _PlainSum(*_summed(scorers, weights, standardise=False), terms=terms)


def summed_terms(
    parts: Sequence[tuple[float, Attributor]], standardised_by: Sequence[RowScorer] = ()
) -> Attributor:
    """The terms of either sum. Those of a standardised score hold its mean and deviation fixed."""
    sources = list(map(whole_rows, standardised_by))
    width = max((getattr(scorer, "working_width", 0) for scorer in standardised_by), default=0)

    def attribute(request: Request, targets: np.ndarray) -> np.ndarray:
        owner = request.history.tocoo().row
        total = np.zeros((len(owner), targets.shape[1]), np.float32)
        for (weight, part), source in itertools.zip_longest(parts, sources):
            spread = 1 if source is None else _spreads(source, request, width)[owner]
            total += np.float32(weight) * part(request, targets) / spread
        return total

    return attribute


def _spreads(source: Callable[[Rows], Any], request: Request, width: int) -> np.ndarray:
    height = dispatch.block_height(len(request.users), max(request.history.shape[1], width))
    found = [
        dispatch.fetched(lambda rows: _spread(source(rows)), rows)[: span.stop - span.start]
        for span, rows in pack(request.history, request.users, height)
    ]
    return np.concatenate(found)


@jax.jit
def _spread(block: jax.Array) -> jax.Array:
    """What standardising divides each row by, as a column."""
    block = block.astype(jnp.float32)
    mean, spread = block.mean(axis=1, keepdims=True), block.std(axis=1, keepdims=True)
    return jnp.where(spread > _ROUNDING * abs(mean), spread, jnp.inf)


@dataclasses.dataclass(frozen=True, eq=False)
class _PlainSum(BlockScorer):
    """With nothing to standardise, a pair's score needs no whole row."""

    terms: Sequence[tuple[float, RowScorer]] = ()

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        parts = [np.float32(w) * scorer.score_pairs(request, pairs) for w, scorer in self.terms]
        return np.sum(parts, axis=0)


def _summed(
    scorers: Sequence[RowScorer], weights: Sequence[float], standardise: bool
) -> tuple[Callable[[Rows], jax.Array], int, int]:
    """The fields of a `BlockScorer`."""
    sources, shares = list(map(whole_rows, scorers)), np.array(weights, np.float32)

    def scores(rows: Rows) -> jax.Array:
        return added([source(rows) for source in sources], shares, standardise)

    first = scorers[0]
    items = first.items if isinstance(first, BlockScorer) else len(first.items)
    return scores, items, max(getattr(scorer, "working_width", 0) for scorer in scorers)


def whole_rows(scorer: RowScorer) -> Callable[[Rows], Any]:
    if isinstance(scorer, BlockScorer):
        return scorer.scores
    # `FactorScorer.scores` would copy the table for every block.
    table, bias = jax.device_put((scorer.items, 0.0 if scorer.bias is None else scorer.bias))
    return lambda rows: _affine(scorer.queries(rows), table, bias)


@outer_jit
def _affine(queries: jax.Array, table: jax.Array, bias: jax.Array) -> jax.Array:
    return queries @ table.T + bias


@functools.partial(jax.jit, static_argnames="standardise")
def added(blocks: list[jax.Array], weights: jax.Array, standardise: bool) -> jax.Array:
    total = jnp.zeros(blocks[0].shape, jnp.float32)
    for weight, block in zip(weights, blocks, strict=True):
        block = block.astype(jnp.float32)
        if standardise:
            block = (block - block.mean(axis=1, keepdims=True)) / _spread(block)
        total += weight * block
    return total
