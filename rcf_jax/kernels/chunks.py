"""Batches of ratings, in chunks that share a user. A user's row is then read once a chunk."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy import sparse

from rcf_jax.kernels.products import take
from rcf_jax.kernels.rows import CHUNK, chunk_counts


class Chunks(struct.PyTreeNode):
    """One batch.

    Attributes:
        place, user: [chunks] Each chunk's place among all, the same in every epoch, and its user.
        item, rating: [chunks, CHUNK]
        weight: Like `item`; 0 for padding.
        gate: Like `item`, or None: how far each rating may move its item.
        user_counts, item_counts: The training rows of every user and item, at least 1.
    """

    place: Any
    user: Any
    item: Any
    rating: Any
    weight: Any
    gate: Any
    user_counts: Any
    item_counts: Any


class ChunkBatches(struct.PyTreeNode):
    """Every rating once an epoch.

    The chunks are shuffled once and laid out in lanes, one for each place in a batch. An epoch
    turns each lane by a random amount.
    """

    chunks: Chunks
    lanes: Any  # [batch, steps] places

    @classmethod
    def of(
        cls,
        matrix: sparse.csr_array,
        batch_size: int,
        rating: np.ndarray,
        weight: np.ndarray | float,
        gate: np.ndarray | None,
    ) -> Self:
        """Batches of about `batch_size` entries of `matrix`, each with the given columns."""
        lengths = np.diff(matrix.indptr)
        counts = chunk_counts(lengths)
        size = min(max(batch_size // CHUNK, 1), int(counts.sum()))
        total = size * -(-int(counts.sum()) // size)
        filled = np.zeros(total, np.int8)
        filled[: counts.sum()] = CHUNK
        filled[(counts.cumsum() - 1)[lengths > 0]] -= (counts * CHUNK - lengths)[lengths > 0]
        real = np.arange(CHUNK, dtype=np.int8) < filled[:, None]

        def laid_out(column: Any, kind: type = np.float32) -> np.ndarray:
            cells: np.ndarray = np.zeros(real.shape, kind)
            cells[real] = column
            return cells

        user = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        item_counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        chunks = Chunks(
            None,
            np.pad(user, (0, total - len(user))),
            laid_out(matrix.indices, np.int32),
            laid_out(rating),
            laid_out(weight),
            None if gate is None else laid_out(gate),
            *(np.maximum(each, 1, dtype=np.float32) for each in (lengths, item_counts)),
        )
        lanes = np.random.default_rng(0).permutation(total).astype(np.int32)
        return jax.device_put(cls(chunks, lanes.reshape(size, -1)))

    def plan(self, key: jax.Array) -> jax.Array:
        size, steps = self.lanes.shape
        turn = jax.random.randint(key, (size,), 0, steps)
        return take(self.lanes, (jnp.arange(size), (jnp.arange(steps)[:, None] + turn) % steps))

    def batch(self, place: jax.Array) -> Chunks:
        columns = {
            name: getattr(self.chunks, name)
            for name in ("user", "item", "rating", "weight", "gate")
        }
        return self.chunks.replace(
            place=place, **jax.tree.map(lambda each: take(each, place), columns)
        )
