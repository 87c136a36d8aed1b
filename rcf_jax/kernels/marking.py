"""The cells of a ranking that are left out, or that lose their ties."""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rcf_jax.kernels.rows import padded, power_of_two
from rcf_jax.kernels.selection import just_below

_MIN_CAPACITY = 4096  # so that one user's marks nearly always have the same shape


class Marks(NamedTuple):
    """Cells in rising order of row. Those that are not `excluded` only lose their ties."""

    row: Any
    item: Any
    excluded: Any

    @classmethod
    def of(cls, excluded: sparse.csr_array | None, targets: sparse.csr_array | None) -> Self:
        signed = excluded
        if targets is not None:
            signed = -targets if excluded is None else 2 * excluded - targets
        if signed is None:
            return cls(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, bool))
        row = np.arange(signed.shape[0], dtype=np.int32).repeat(np.diff(signed.indptr))
        return cls(row, signed.indices.astype(np.int32, copy=False), signed.data > 0)

    def take(self, cells: Any) -> Self:
        return type(self)(*(each[cells] for each in self))

    def by_tile(self, tile_of: np.ndarray, place: np.ndarray, tiles: int) -> list[Self]:
        """The cells of each tile, with each item's `place` for its number."""
        tile = tile_of.take(self.item)
        order = np.argsort(tile, kind="stable")
        moved = self._replace(item=place.take(self.item)).take(order)
        ends = itertools.pairwise([0, *np.bincount(tile, minlength=tiles).cumsum()])
        return [moved.take(slice(*span)) for span in ends]

    def among(self, is_kept: np.ndarray) -> Self:
        """The cells of some rows, which are numbered anew."""
        kept = self.take(np.flatnonzero(is_kept.take(self.row)))
        return kept._replace(row=(is_kept.cumsum(dtype=np.int32) - 1).take(kept.row))

    def block(self, span: slice) -> Self | None:
        """The cells of a run of rows, counted from its start, in one of a few shapes."""
        start, stop = self.row.searchsorted(np.array([span.start, span.stop], np.int32))
        if start == stop:
            return None
        row, item, excluded = self.take(slice(start, stop))
        size = power_of_two(max(stop - start, _MIN_CAPACITY))
        cells = padded(row - span.start, size, -1), padded(item, size), padded(excluded, size)
        return type(self)(*cells)


def marked(scores: jax.Array, marks: Marks | None, first_item: Any = 0) -> jax.Array:
    """Lowers the marked cells of a block that begins at `first_item`, and ignores the others."""
    if marks is None:
        return scores
    cells = scores.at[marks.row, marks.item - first_item]
    lowered = jnp.where(marks.excluded, -jnp.inf, just_below(cells.get(mode="clip")))
    return cells.min(lowered, mode="drop", wrap_negative_indices=False)
