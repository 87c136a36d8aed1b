"""Top-k over a run of items, whose columns may be shared out among several devices."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rcf_jax.kernels import selection
from rcf_jax.kernels.compiling import outer_jit
from rcf_jax.kernels.marking import Marks, marked
from rcf_jax.kernels.products import EXACT
from rcf_jax.kernels.rows import padded
from rcf_jax.kernels.selection import MAX_GROUP, Lists

_AXIS = "items"
_BY_COLUMN, _WHOLE = PartitionSpec(None, _AXIS), PartitionSpec()


class Tile(struct.PyTreeNode):
    """The items numbered from `start` to `stop`, padded to whole groups on each device.

    Attributes:
        table: [d, width]
        bias: [1, width], or None, which saves a pass over the scores.
        mesh: The devices that share the columns.
    """

    table: Any
    bias: Any
    start: Any
    stop: Any
    mesh: Mesh = struct.field(pytree_node=False)

    @classmethod
    def of(
        cls, items: np.ndarray, bias: np.ndarray | None, start: int, devices: Sequence[Any]
    ) -> Self:
        mesh = Mesh(np.array(devices), (_AXIS,), axis_types=(AxisType.Auto,))
        width = len(items) + -len(items) % (MAX_GROUP * mesh.size)
        arrays = padded(items, width).T, None if bias is None else padded(bias, width)[None]
        where = NamedSharding(mesh, _BY_COLUMN) if mesh.size > 1 else devices[0]
        table, bias = jax.device_put(arrays, where)
        return cls(table, bias, start, start + len(items), mesh)

    @property
    def shard_width(self) -> int:
        return self.table.shape[1] // self.mesh.size

    def only(self, allowed: np.ndarray) -> Self:
        """The same tile, in which the items that are not `allowed` score -inf."""
        bias = np.float32(0) if self.bias is None else np.asarray(self.bias)
        bias = np.where(padded(allowed, self.table.shape[1])[None], bias, np.float32(-np.inf))
        return self.replace(bias=jax.device_put(bias, self.table.sharding))


@functools.partial(outer_jit, static_argnames=("k", "approximate"))
def rank_tile(
    tile: Tile,
    queries: jax.Array,
    marks: Marks | None,
    best: Lists | None,
    *,
    k: int,
    approximate: bool,
) -> Lists:
    """The best `k` among a tile and the lists so far. Of equals, the earlier wins."""

    def top_of_shard(shard: Tile, queries: jax.Array, marks: Marks | None) -> Lists:
        first = shard.start + lax.axis_index(_AXIS) * shard.table.shape[1]
        return selection.top(_scores(shard, queries, marks, first), k, first, approximate)

    if tile.mesh.size > 1:
        # Each device finds its own best k, so only those cross between devices.
        specs = jax.tree.map(lambda each: _BY_COLUMN if jnp.ndim(each) else _WHOLE, tile)
        found = jax.shard_map(
            top_of_shard, mesh=tile.mesh, in_specs=(specs, _WHOLE, _WHOLE), out_specs=_BY_COLUMN
        )(tile, queries, marks)
        found = lax.with_sharding_constraint(found, NamedSharding(tile.mesh, _WHOLE))
        return selection.join([found] if best is None else [best, found], k)
    scores = _scores(tile, queries, marks, tile.start)
    if best is None:
        return selection.top(scores, k, tile.start, approximate)
    if approximate:
        return selection.join([best, selection.top(scores, k, tile.start, approximate)], k)
    return selection.merge(best, scores, tile.start)


def _scores(tile: Tile, queries: jax.Array, marks: Marks | None, first: Any) -> jax.Array:
    """Those of the columns that this device holds, the first of which is the item `first`."""
    queries, real = queries.astype(tile.table.dtype), tile.stop - first
    scores = jnp.matmul(queries, tile.table, precision=EXACT, preferred_element_type=jnp.float32)

    def in_place(scores: jax.Array) -> jax.Array:  # a CPU would not fuse the pass
        padding = scores.at[:, real + jnp.arange(MAX_GROUP * tile.mesh.size)]
        return padding.set(-jnp.inf, mode="drop", wrap_negative_indices=False)

    def in_one_pass(scores: jax.Array) -> jax.Array:
        return jnp.where(jnp.arange(scores.shape[1]) < real, scores, -jnp.inf)

    scores = scores if tile.bias is None else scores + tile.bias
    scores = lax.platform_dependent(scores, cpu=in_place, default=in_one_pass)
    return marked(scores, marks, first)
