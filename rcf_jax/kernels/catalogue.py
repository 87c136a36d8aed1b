"""An item table laid out for top-k: in tiles by falling norm, each shared out among devices."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rcf_jax.kernels import dispatch, selection
from rcf_jax.kernels.compiling import on_cpu, outer_jit
from rcf_jax.kernels.marking import Marks, marked
from rcf_jax.kernels.products import EXACT
from rcf_jax.kernels.rows import padded
from rcf_jax.kernels.selection import Lists

_CPU_TILES, _ACCELERATOR_TILES = (4096, 32_768), (2**17, 2**17)  # first and widest run of items
_MIN_SHARD = 2048  # items that make a further device worth its share of the merging
_ROUNDING = 1 + 1e-4  # float32 products may exceed their exact bound
_AXIS = "items"
_BY_COLUMN, _BY_ENTRY, _WHOLE = PartitionSpec(None, _AXIS), PartitionSpec(_AXIS), PartitionSpec()


class Tile(NamedTuple):
    """A run of items.

    Attributes:
        span: Their places in the catalogue's order.
        table, bias: [d, width] and [width]. Padding has the bias -inf.
        max_norm, max_bias: The largest among these items and all that follow.
    """

    span: slice
    table: jax.Array
    bias: jax.Array
    max_norm: float
    max_bias: float


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """A score is at most ‖query‖‖item‖ + bias. So several tiles are taken in falling order of
    norm, ties included, and a user drops out once no later item can enter their list.

    Attributes:
        order: The item at each place.
        place: The place of each item.
        mesh: The devices that share each tile's columns, if there are several.
    """

    order: np.ndarray
    place: np.ndarray
    tiles: list[Tile]
    mesh: Mesh | None

    @classmethod
    def of(cls, table: np.ndarray, bias: np.ndarray, devices: Sequence[Any] | None = None) -> Self:
        """By default it uses as many of this process's devices as the items can keep busy."""
        devices = devices or jax.local_devices()[: max(len(table) // _MIN_SHARD, 1)]
        mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
        edges, norms = _edges(len(table)), norms_of(table)
        order = np.argsort(-norms, kind="stable") if len(edges) > 2 else np.arange(len(table))
        place = np.empty(len(table), np.int32)
        place[order] = np.arange(len(table))
        max_norms, max_biases = (np.maximum.accumulate(x[order[::-1]])[::-1] for x in (norms, bias))

        def put(array: np.ndarray, spec: PartitionSpec) -> jax.Array:
            where = NamedSharding(mesh, spec) if mesh.size > 1 else devices[0]
            return jax.device_put(array, where)

        tiles = []
        for start, stop in itertools.pairwise(edges):
            items = order[start:stop]
            width = len(items) + -len(items) % (selection.MAX_GROUP * mesh.size)
            columns = put(padded(table[items], width).T, _BY_COLUMN)
            offsets = put(padded(bias[items], width, -np.inf), _BY_ENTRY)
            largest = max_norms[start], max_biases[start]
            tiles.append(Tile(slice(start, stop), columns, offsets, *largest))
        return cls(order.astype(np.int32), place, tiles, mesh if mesh.size > 1 else None)

    def top_k(
        self,
        queries: np.ndarray,
        k: int,
        marks: Marks,
        allowed: np.ndarray | None = None,
        approximate: bool = False,
        block_size: int | None = None,
    ) -> Lists:
        """Each query's best `k` items among those that are `allowed`."""
        lists = Lists.empty(len(queries), k)
        step = functools.partial(rank_tile, k=k, approximate=approximate, mesh=self.mesh)

        def rank(tile: Tile, marks: Marks, active: np.ndarray | None = None) -> None:
            """Updates the lists of the `active` users, or else begins them all."""
            bias, first = self._bias(tile, allowed), tile.span.start
            count = len(queries if active is None else active)
            shard = len(bias) // (self.mesh.size if self.mesh else 1)
            height = block_size or dispatch.block_height(len(queries), shard)

            def rank_block(start: int) -> None:
                span = slice(start, stop := min(start + height, count))
                users = span if active is None else active[span]
                best = None if active is None else Lists(*(padded(x[users], height) for x in lists))
                block = padded(queries[users], height), marks.block(span), best
                found = dispatch.fetched(step, tile.table, bias, *block, first)
                lists.scores[users], lists.items[users] = (x[: stop - start] for x in found)

            dispatch.run_all(rank_block, range(0, count, height))

        if len(self.tiles) == 1:
            rank(self.tiles[0], marks)
            return lists
        runs = marks.in_runs(self.place, [0, *(tile.span.stop for tile in self.tiles)])
        norms = norms_of(queries) * _ROUNDING
        rank(self.tiles[0], runs[0])
        for tile, run in zip(self.tiles[1:], runs[1:], strict=True):
            is_active = norms * tile.max_norm + tile.max_bias >= lists.scores[:, -1]
            if not is_active.any():
                break
            rank(tile, run.among(is_active), np.flatnonzero(is_active))
        return Lists(lists.scores, self.order[lists.items])

    def _bias(self, tile: Tile, allowed: np.ndarray | None) -> jax.Array:
        if allowed is None:
            return tile.bias
        return _only(tile.bias, padded(allowed[self.order[tile.span]], len(tile.bias)))


def norms_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nd,nd->n", vectors, vectors, dtype=np.float32, casting="same_kind"))


def _edges(items: int) -> list[int]:
    """Where the tiles begin and end. The first are narrow, so that pruning starts early."""
    width, widest = _CPU_TILES if on_cpu() else _ACCELERATOR_TILES
    edges = [0]
    while items - edges[-1] > 2 * width:
        edges.append(edges[-1] + width)
        width = min(2 * width, widest)
    return [*edges, items]


@jax.jit
def _only(bias: jax.Array, allowed: jax.Array) -> jax.Array:
    return jnp.where(allowed, bias, -jnp.inf)


@functools.partial(outer_jit, static_argnames=("k", "approximate", "mesh"))
def rank_tile(
    table: jax.Array,
    bias: jax.Array,
    queries: jax.Array,
    marks: Marks | None,
    best: Lists | None,
    first: Any,
    *,
    k: int,
    approximate: bool,
    mesh: Mesh | None,
) -> Lists:
    """The best `k` among `best` and a tile that begins at the place `first`."""

    def scores_of(table: Any, bias: Any, queries: Any, marks: Any, first: Any) -> jax.Array:
        queries = queries.astype(table.dtype)
        scores = jnp.matmul(queries, table, precision=EXACT, preferred_element_type=jnp.float32)
        return marked(scores + bias, marks, first)

    def top_of(table: Any, bias: Any, queries: Any, marks: Any, first: Any) -> Lists:
        if mesh is not None:
            first += lax.axis_index(_AXIS) * len(bias)
        return selection.top(scores_of(table, bias, queries, marks, first), k, first, approximate)

    arguments = table, bias, queries, marks, first
    if mesh is not None:
        # Each device finds its own best k, so only those cross between devices.
        specs = _BY_COLUMN, _BY_ENTRY, _WHOLE, _WHOLE, _WHOLE
        found = jax.shard_map(top_of, mesh=mesh, in_specs=specs, out_specs=_BY_COLUMN)(*arguments)
        found = lax.with_sharding_constraint(found, NamedSharding(mesh, _WHOLE))
    elif best is None or approximate:
        found = top_of(*arguments)
    else:
        return selection.merge(best, scores_of(*arguments), first)
    if best is not None:
        return selection.join([best, found], k)
    return found if mesh is None else selection.join([found], k)
