"""Exact, masked top-k for any number of users and items, in bounded memory.

A model is scored in one of two ways. Most reduce to a query vector and an item table
(`FactorScorer`). The rest give whole rows of scores (`BlockScorer`).
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.errors import DivergenceError, InputError
from rcf_jax.kernels import dispatch, products, selection
from rcf_jax.kernels.catalogue import Catalogue, norms_of
from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.kernels.marking import Marks, marked
from rcf_jax.kernels.rows import Rows, block_rows, pack, padded, power_of_two
from rcf_jax.kernels.selection import Lists

_QUERY_WIDTH = 8192  # the cells per row that an encoder is allowed on the way


class Request(NamedTuple):
    """Whom to score. The matrices have one row for each of `users`.

    Attributes:
        users: User numbers; -1 for someone the model was not trained on.
        history: What the model is told about them.
        excluded: Items that must not be listed.
        targets: Items that lose every tie, so that a model gains nothing by scoring all alike.
        allowed: [items] bool. Only these may be listed.
        approximate: Whether a TPU may miss some of the best items. It is refused with `targets`.
    """

    users: np.ndarray
    history: sparse.csr_array
    excluded: sparse.csr_array | None = None
    targets: sparse.csr_array | None = None
    allowed: np.ndarray | None = None
    approximate: bool = False

    def marks(self) -> Marks:
        if self.approximate and self.targets is not None:
            raise InputError("Approximate lists cannot be tested on targets. Ask for exact ones.")
        return Marks.of(self.excluded, self.targets)


class Scorer(Protocol):
    """What serving and evaluation ask of a model."""

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists: ...

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True, eq=False)
class BlockScorer:
    """Scores computed a whole row at a time.

    Attributes:
        scores: From a block of histories to a [rows, items] array.
        items: The size of the catalogue.
        working_width: The cells per row that `scores` needs on the way, if more than that.
        scores_at: From (histories, rows, items) to the scores of those cells alone, if that is
            cheaper than whole rows.
    """

    scores: Callable[[Rows], Any]
    items: int
    working_width: int = 0
    scores_at: Callable[[Rows, Any, Any], Any] | None = None

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        """Each user's best `k` items. Of equal scores, the lower item number wins."""
        lists, marks = Lists.empty(len(request.users), k), request.marks()

        def select(rows: Rows, marks: Marks | None) -> tuple[Lists, jax.Array]:
            return _rank_rows(self.scores(rows), marks, request.allowed, k, request.approximate)

        def rank(block: tuple[slice, Rows]) -> None:
            span, rows = block
            found, is_finite = dispatch.fetched(select, rows, marks.block(span))
            _require(is_finite)
            lists.scores[span], lists.items[span] = (x[: span.stop - span.start] for x in found)

        dispatch.run_all(rank, _blocks(request, max(self.items, self.working_width), block_size))
        return lists

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        """The score at each stored entry of `pairs`, which has a row for each user."""
        found = np.empty(pairs.nnz, np.float32)

        def look_up(block: tuple[slice, Rows]) -> None:
            span, rows = block
            starts = pairs.indptr[span.start : span.stop + 1]
            entries, row = slice(starts[0], starts[-1]), np.arange(len(starts) - 1)
            cells = row.repeat(np.diff(starts)), pairs.indices[entries]
            if self.scores_at is None:
                found[entries] = _finite(dispatch.fetched(self.scores, rows))[cells]
            else:
                count = len(cells[0])
                at = (padded(each, power_of_two(max(count, 128))) for each in cells)
                found[entries] = _finite(dispatch.fetched(self.scores_at, rows, *at))[:count]

        dispatch.run_all(look_up, _blocks(request, max(self.items, self.working_width), None))
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class FactorScorer:
    """Scores of the form query · item + bias.

    Attributes:
        queries: From a block of histories to [rows, d].
        items: [items, d]. If it is bfloat16, queries are rounded to that too. Sums are float32.
        bias: [items]
        devices: Those that share the items in `top_k`. By default, this process's own.
    """

    queries: Callable[[Rows], Any]
    items: Any
    bias: Any = None
    devices: Sequence[Any] | None = None

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        """Each user's best `k` items. Of equal scores, the earlier in the `catalogue` wins."""
        options = request.allowed, request.approximate, block_size
        return self.catalogue.top_k(self._all_queries(request), k, request.marks(), *options)

    def scores(self, rows: Rows) -> jax.Array:
        """Whole rows, as a `BlockScorer` gives them."""
        return self.queries(rows) @ self.items.T + (0 if self.bias is None else self.bias)

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        """The score at each stored entry of `pairs`, which has a row for each user."""
        queries, found = self._all_queries(request), np.empty(pairs.nnz, np.float32)
        height, fixed = block_rows(len(queries), 64 if on_cpu() else 4096), self._on_device

        def multiply(block: tuple[slice, Rows]) -> None:
            span, rows = block
            scores = dispatch.fetched(_affine_at, rows, padded(queries[span], height), *fixed)
            entries = slice(pairs.indptr[span.start], pairs.indptr[span.stop])
            found[entries] = _finite(scores)[rows.value != 0]

        dispatch.run_all(multiply, pack(pairs, request.users, height))
        return found

    @functools.cached_property
    def catalogue(self) -> Catalogue:
        table = np.asarray(self.items, jnp.bfloat16 if self._is_rounded else np.float32)
        _finite(norms_of(table))
        return Catalogue.of(table, _finite(self._offsets), self.devices)

    def _all_queries(self, request: Request) -> np.ndarray:
        queries = np.empty((len(request.users), self.items.shape[1]), np.float32)

        def encode(block: tuple[slice, Rows]) -> None:
            span, rows = block
            found = dispatch.fetched(self.queries, rows)[: span.stop - span.start]
            queries[span] = found.astype(jnp.bfloat16) if self._is_rounded else found
            _finite(norms_of(queries[span]))

        dispatch.run_all(encode, _blocks(request, _QUERY_WIDTH, None))
        return queries

    @property
    def _is_rounded(self) -> bool:
        return self.items.dtype == jnp.bfloat16

    @property
    def _offsets(self) -> np.ndarray:
        return np.asarray(np.zeros(len(self.items)) if self.bias is None else self.bias, np.float32)

    @functools.cached_property
    def _on_device(self) -> tuple[jax.Array, jax.Array]:
        return jnp.asarray(self.items), jnp.asarray(self._offsets)


@functools.partial(jax.jit, static_argnames=("k", "approximate"))
def _rank_rows(
    scores: jax.Array, marks: Marks | None, allowed: jax.Array | None, k: int, approximate: bool
) -> tuple[Lists, jax.Array]:
    """The best `k` of whole rows of scores, and whether all were finite."""
    scores = scores.astype(jnp.float32)
    is_finite = jnp.isfinite(scores.sum(axis=1)).all()
    scores = scores if allowed is None else jnp.where(allowed, scores, -jnp.inf)
    return selection.top(marked(scores, marks), k, 0, approximate), is_finite


@outer_jit
def _affine_at(rows: Rows, queries: jax.Array, items: jax.Array, bias: jax.Array) -> jax.Array:
    return products.sampled_product(rows, queries, items) + bias[rows.item]


def _finite(values: np.ndarray) -> np.ndarray:
    _require(np.isfinite(values).all())
    return values


def _require(finite: Any) -> None:
    if not finite:
        raise DivergenceError(
            "The model gives scores that are NaN or infinite. "
            "Train it with a lower learning rate or more regularisation."
        )


def _blocks(request: Request, width: int, height: int | None) -> Iterator[tuple[slice, Rows]]:
    height = height or dispatch.block_height(len(request.users), width)
    return pack(request.history, request.users, height)
