"""Exact, masked top-k for any number of users and items, in bounded memory.

A model is scored in one of two ways. Most reduce to a query vector and an item table
(`FactorScorer`). The rest give whole rows of scores (`BlockScorer`).
"""

import concurrent.futures
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.errors import DivergenceError
from rcf_jax.kernels import products, selection
from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.kernels.rows import Rows, block_rows, pack, power_of_two
from rcf_jax.kernels.selection import Lists

_Task = TypeVar("_Task")

_CPU_CELLS, _ACCELERATOR_CELLS = 2**20, 2**28  # scores in a block
_CPU_TILES, _ACCELERATOR_TILES = (4096, 32_768), (2**17, 2**17)  # first and widest run of items
_MIN_MARKS = 4096
_ROUNDING = 1 + 1e-4  # float32 products may exceed their exact bound


class Request(NamedTuple):
    """Whom to score. The matrices have one row for each of `users`.

    Attributes:
        users: User numbers; -1 for someone the model was not trained on.
        history: What the model is told about them.
        excluded: Items that must not be listed.
        targets: Items that lose every tie, so that a model gains nothing by scoring all alike.
        allowed: [items] bool. Only these may be listed.
    """

    users: np.ndarray
    history: sparse.csr_array
    excluded: sparse.csr_array | None = None
    targets: sparse.csr_array | None = None
    allowed: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class BlockScorer:
    """Scores computed a whole row at a time.

    Attributes:
        scores: From a block of histories to a new [rows, items] array.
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
        lists, marks = Lists.empty(len(request.users), k), _marks(request)
        offset = None if request.allowed is None else jnp.where(request.allowed, 0, -jnp.inf)

        def rank(block: tuple[slice, Rows]) -> None:
            span, rows = block
            scores = _finite(self.scores, rows)
            _merge_into(lists, span, scores if offset is None else scores + offset, marks, span, 0)

        _run_all(rank, _blocks(request, max(self.items, self.working_width), block_size))
        return lists

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        """The score at each stored entry of `pairs`, which has a row for each user."""
        found = np.empty(pairs.nnz, np.float32)

        def look_up(block: tuple[slice, Rows]) -> None:
            span, rows = block
            entries, row = _entries(pairs, span)
            cells = row, pairs.indices[entries]
            if self.scores_at is None:
                found[entries] = np.asarray(_finite(self.scores, rows))[cells]
            else:
                padded = (_padded(each, power_of_two(max(len(row), 128))) for each in cells)
                found[entries] = np.asarray(_finite(self.scores_at, rows, *padded))[: len(row)]

        _run_all(look_up, _blocks(request, max(self.items, self.working_width), None))
        return found


class _Tile(NamedTuple):
    """A run of items, with the largest norm and bias among them and all that follow."""

    span: slice
    table: jax.Array
    bias: np.ndarray
    max_norm: float
    max_bias: float


@dataclasses.dataclass(frozen=True, eq=False)
class FactorScorer:
    """Scores of the form query · item + bias.

    Attributes:
        queries: From a block of histories to [rows, d].
        items: [items, d]
        bias: [items]
    """

    queries: Callable[[Rows], Any]
    items: Any
    bias: Any = None

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        """Each user's best `k` items. Of equal scores, the lower item number wins.

        A score is at most ‖query‖‖item‖ + bias. So a catalogue of several tiles is taken in
        falling order of norm, ties included, and a user drops out once no later item can enter
        their list.
        """
        order, tiles = self._tiles
        queries = self._all_queries(request)
        norms = np.linalg.norm(queries, axis=1) * _ROUNDING
        lists, marks = Lists.empty(len(queries), k), _marks(request)
        if len(tiles) > 1:
            marks = marks[:, order]

        def rank(tile: _Tile, bias: Any, marks: Any, height: int, start: int) -> None:
            users = active[start : start + height]
            scores = _affine(_padded(queries[users], height), tile.table, bias)
            _merge_into(lists, users, scores, marks, slice(start, start + height), tile.span.start)

        for tile in tiles:
            bound = norms * tile.max_norm + tile.max_bias
            active = np.flatnonzero(bound >= lists.scores[:, -1])
            if not len(active):
                break
            allowed = True if request.allowed is None else request.allowed[order[tile.span]]
            bias = jnp.asarray(np.where(allowed, tile.bias, np.float32(-np.inf)))
            height = block_size or block_rows(len(queries), _max_height(len(bias)))
            tile_marks = marks[active][:, tile.span] if len(tiles) > 1 else marks
            task = functools.partial(rank, tile, bias, tile_marks, height)
            _run_all(task, range(0, len(active), height))
        return Lists(lists.scores, order[lists.items])

    def scores(self, rows: Rows) -> jax.Array:
        """Whole rows, as a `BlockScorer` gives them."""
        return self.queries(rows) @ self.items.T + (0 if self.bias is None else self.bias)

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        """The score at each stored entry of `pairs`, which has a row for each user."""
        queries, found = self._all_queries(request), np.empty(pairs.nnz, np.float32)
        height = block_rows(len(queries), 64 if on_cpu() else 4096)

        def multiply(block: tuple[slice, Rows]) -> None:
            span, rows = block
            scores = _finite(_affine_at, rows, _padded(queries[span], height), *self._on_device)
            found[_entries(pairs, span)[0]] = np.asarray(scores)[rows.value != 0]

        _run_all(multiply, pack(pairs, request.users, height))
        return found

    def _all_queries(self, request: Request) -> np.ndarray:
        queries = np.empty((len(request.users), self.items.shape[1]), np.float32)

        def encode(block: tuple[slice, Rows]) -> None:
            span, rows = block
            with jax.default_matmul_precision("highest"):
                queries[span] = np.asarray(self.queries(rows))[: span.stop - span.start]

        _run_all(encode, _blocks(request, 8192, None))
        _require(np.isfinite(np.einsum("ud,ud->u", queries, queries)).all())
        return queries

    @functools.cached_property
    def _on_device(self) -> tuple[jax.Array, jax.Array]:
        bias = np.zeros(len(self.items), np.float32) if self.bias is None else self.bias
        return jnp.asarray(self.items), jnp.asarray(bias)

    @functools.cached_property
    def _tiles(self) -> tuple[np.ndarray, list[_Tile]]:
        """The order that items are taken in, and that order cut into ever wider tiles."""
        table, bias = map(np.asarray, self._on_device)
        norms = np.linalg.norm(table, axis=1)
        _require(np.isfinite(norms).all() and np.isfinite(bias).all())
        width, widest = _CPU_TILES if on_cpu() else _ACCELERATOR_TILES
        edges = [0]
        while len(table) - edges[-1] > 2 * width:
            edges.append(edges[-1] + width)
            width = min(2 * width, widest)
        order = np.argsort(-norms, kind="stable") if len(edges) > 1 else np.arange(len(table))
        tiles = []
        for start, stop in itertools.pairwise([*edges, len(table)]):
            these, onward = order[start:stop], order[start:]
            largest = norms[onward].max(), bias[onward].max()
            tiles.append(
                _Tile(slice(start, stop), jnp.array(table[these].T), bias[these], *largest)
            )
        return order.astype(np.int32), tiles


class Scorer(Protocol):
    """What serving and evaluation ask of a model."""

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists: ...

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray: ...


@outer_jit
def _affine(queries: jax.Array, table: jax.Array, bias: jax.Array) -> jax.Array:
    return jnp.matmul(queries, table, precision=products.EXACT) + bias


@outer_jit
def _affine_at(rows: Rows, queries: jax.Array, items: jax.Array, bias: jax.Array) -> jax.Array:
    return products.sampled_product(rows, queries, items) + bias[rows.item]


@jax.jit
def _all_finite(scores: jax.Array) -> jax.Array:
    return jnp.isfinite(scores.sum(axis=-1)).all()


def _finite(score: Callable[..., Any], *arguments: Any) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        scores = jnp.asarray(score(*arguments), jnp.float32)
    _require(_all_finite(scores))
    return scores


def _require(finite: Any) -> None:
    if not finite:
        raise DivergenceError(
            "The model gives scores that are NaN or infinite. "
            "Train it with a lower learning rate or more regularisation."
        )


def _marks(request: Request) -> sparse.csr_array:
    """Positive where an item is excluded, negative where it is only a target."""
    shape = request.history.shape
    marks = sparse.csr_array(shape) if request.excluded is None else request.excluded
    return marks if request.targets is None else 2 * marks - request.targets


def _merge_into(
    lists: Lists, users: Any, scores: jax.Array, marks: sparse.csr_array, span: slice, first: int
) -> None:
    """Updates the lists of `users` with their scores, marked by the rows `span` of `marks`."""
    entries, row = _entries(marks, span)
    if len(row):
        cells = np.full((2, power_of_two(max(len(row), _MIN_MARKS))), len(scores), np.int32)
        cells[:, : len(row)] = row, marks.indices[entries]
        scores = selection.mark(scores, cells, _padded(marks.data[entries] > 0, cells.shape[1]))
    best = Lists(lists.scores[users], lists.items[users])
    merged = selection.merge(Lists(*(_padded(each, len(scores)) for each in best)), scores, first)
    lists.scores[users], lists.items[users] = (np.asarray(x)[: len(best.items)] for x in merged)


def _entries(matrix: sparse.csr_array, span: slice) -> tuple[slice, np.ndarray]:
    """Where the entries of a run of rows are stored, and each one's row within the run."""
    starts = matrix.indptr[span.start : span.stop + 1]
    return slice(starts[0], starts[-1]), np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padding = np.zeros((length - len(array), *array.shape[1:]), array.dtype)
    return np.concatenate([array, padding]) if len(padding) else array


def _blocks(request: Request, width: int, height: int | None) -> Iterator[tuple[slice, Rows]]:
    height = height or block_rows(len(request.users), _max_height(width))
    return pack(request.history, request.users, height)


def _max_height(width: int) -> int:
    """As many rows as fit a CPU's cache but still make a fast product, or as fill a device."""
    if on_cpu():
        return min(power_of_two(max(_CPU_CELLS / width, min(64, 2**24 / width))), 1024)
    return min(power_of_two(_ACCELERATOR_CELLS / width), 8192)


def _run_all(work: Callable[[_Task], None], tasks: Iterable[_Task]) -> None:
    """Runs a few tasks at a time: selection and the host's work each use only one core."""
    tasks = iter(tasks)
    first = list(itertools.islice(tasks, 2))
    if len(first) < 2:
        for task in first:
            work(task)
        return
    workers = min((os.cpu_count() or 1) + 1, 8) if on_cpu() else 2
    with concurrent.futures.ThreadPoolExecutor(workers) as pool:
        running: list[concurrent.futures.Future[None]] = []
        for task in itertools.chain(first, tasks):
            running.append(pool.submit(work, task))
            if len(running) > 2 * workers:
                running.pop(0).result()
        for future in running:
            future.result()
