"""An item table laid out for top-k, in tiles that let most users stop early."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from rcf_jax.kernels import dispatch
from rcf_jax.kernels.compiling import on_cpu
from rcf_jax.kernels.marking import Marks
from rcf_jax.kernels.rows import padded
from rcf_jax.kernels.selection import Lists
from rcf_jax.kernels.tiles import Tile, rank_tile

_CPU_TILES, _ACCELERATOR_TILES = (4096, 32_768), (2**17, 2**17)  # first and widest run of items
_MIN_SHARD = 2048  # items that make a further device worth its share of the merging
_ROUNDING = 1 + 1e-4  # float32 products may exceed their exact bound


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """A score is at most ‖query‖‖item‖ + bias. So several tiles are taken in falling order of
    norm, ties included, and a user drops out once no later item can enter their list.

    Attributes:
        order: The item at each place.
        place, tile_of: Each item's place and tile.
        bounds: [tiles, 2] The largest norm and bias in each tile and all that follow it.
    """

    order: np.ndarray
    place: np.ndarray
    tile_of: np.ndarray
    tiles: list[Tile]
    bounds: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, bias: np.ndarray, devices: Sequence[Any] | None = None) -> Self:
        """By default it uses as many of this process's devices as the items can keep busy."""
        devices = devices or jax.local_devices()[: max(len(table) // _MIN_SHARD, 1)]
        edges, norms = _edges(len(table)), norms_of(table)
        order = np.argsort(-norms, kind="stable") if len(edges) > 2 else np.arange(len(table))
        place = np.empty(len(table), np.int32)
        place[order] = np.arange(len(table))
        tile_of = np.searchsorted(edges[1:], place, "right").astype(np.min_scalar_type(len(edges)))
        onward = (np.maximum.accumulate(each[order[::-1]])[::-1] for each in (norms, bias))
        bounds = np.column_stack([each[edges[:-1]] for each in onward])
        tiles, is_biased = [], bias.any()
        for start, stop in itertools.pairwise(edges):
            items = order[start:stop]
            tiles.append(Tile.of(table[items], bias[items] if is_biased else None, start, devices))
        return cls(order.astype(np.int32), place, tile_of, tiles, bounds)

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
        step: Any = functools.partial(rank_tile, k=k, approximate=approximate)
        step = dispatch.in_order(step) if jax.local_device_count() > 1 else step

        def rank(tile: Tile, marks: Marks, active: np.ndarray | None = None) -> None:
            """Updates the lists of the `active` users, or else begins them all."""
            if allowed is not None:
                tile = tile.only(allowed[self.order[tile.start : tile.stop]])
            count = len(queries if active is None else active)
            height = block_size or dispatch.block_height(len(queries), tile.shard_width)

            def rank_block(start: int) -> None:
                span = slice(start, stop := min(start + height, count))
                users = span if active is None else active[span]
                best = None if active is None else Lists(*(padded(x[users], height) for x in lists))
                block = padded(queries[users], height), marks.block(span), best
                found = dispatch.fetched(step, tile, *block)
                lists.scores[users], lists.items[users] = (x[: stop - start] for x in found)

            dispatch.run_all(rank_block, range(0, count, height))

        if len(self.tiles) == 1:  # its items are in their own order
            rank(self.tiles[0], marks)
            return lists
        runs = marks.by_tile(self.tile_of, self.place, len(self.tiles))
        norms = norms_of(queries) * _ROUNDING
        rank(self.tiles[0], runs[0])
        for tile, run, (norm, bias) in zip(self.tiles[1:], runs[1:], self.bounds[1:], strict=True):
            is_active = norms * norm + bias >= lists.scores[:, -1]
            if not is_active.any():
                break
            rank(tile, run.among(is_active), np.flatnonzero(is_active))
        return Lists(lists.scores, self.order[lists.items])


def norms_of(vectors: np.ndarray) -> np.ndarray:
    """They are never too small, even where the squares underflow."""
    squares = np.einsum("nd,nd->n", vectors, vectors, dtype=np.float32, casting="same_kind")
    return np.sqrt(squares + np.float32(1e-33))


def _edges(items: int) -> list[int]:
    """Where the tiles begin and end. The first are narrow, so that pruning starts early."""
    width, widest = _CPU_TILES if on_cpu() else _ACCELERATOR_TILES
    edges = [0]
    while items - edges[-1] > 2 * width:
        edges.append(edges[-1] + width)
        width = min(2 * width, widest)
    return [*edges, items]
