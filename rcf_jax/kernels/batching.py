"""Shuffled batches of users, drawn on the device."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy import sparse

from rcf_jax.kernels.lanes import laid_out, turned
from rcf_jax.kernels.rows import CHUNK, Rows, bucket, chunk_counts, lay_out


class UserBatches(struct.PyTreeNode):
    """Every user who has a history, once an epoch, in batches of one shape.

    Users are sorted by history length and cut into strata, and a batch takes one user from each
    stratum. All batches then hold about as many entries, so they share one layout with little
    padding. The strata are the lanes that an epoch turns.
    """

    starts: Any
    items: Any
    values: Any
    strata: Any  # [batch size, batches]
    row: Any
    offset: Any
    width: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, matrix: sparse.csr_array, batch_size: int, room: int = 0) -> Self:
        """Batches of at most `batch_size` rows. Shapes hold for any with up to `room` entries."""
        lengths, (height, width) = np.diff(matrix.indptr), matrix.shape
        count = height if room >= matrix.nnz else int(np.count_nonzero(lengths))
        users = np.argsort(-lengths, kind="stable")[:count]
        steps = -(-count // batch_size)
        strata, _ = laid_out(np.where(lengths[users] > 0, users, -1), -(-count // steps), 0, -1)
        chunks = chunk_counts(np.where(strata[:, 0] < 0, 0, lengths[strata[:, 0]]))
        capacity = int(chunks.sum()) * CHUNK
        if room >= matrix.nnz:  # a stratum's longest is no longer than the mean of the one before
            capacity = width + room // steps + CHUNK * len(strata)
        row, offset = lay_out(chunks, bucket(capacity))
        spare = (0, bucket(max(matrix.nnz, room)) - matrix.nnz)
        items, values = np.pad(matrix.indices, spare), np.pad(matrix.data, spare)
        return jax.device_put(cls(matrix.indptr, items, values, strata, row, offset, width))

    @property
    def steps(self) -> int:
        return self.strata.shape[1]

    @property
    def capacity(self) -> int:
        """More than any entry's `index`."""
        return len(self.items)

    def plan(self, key: jax.Array) -> jax.Array:
        """One epoch's users, [batches, batch size]."""
        return self.strata[jnp.arange(len(self.strata)), turned(key, self.strata, self.steps)]

    def batch(self, users: jax.Array) -> Rows:
        """The histories of one line of the plan."""
        start, stop = self.starts[users], jnp.where(users >= 0, self.starts[users + 1], 0)
        index = start[self.row] + self.offset
        real = index < stop[self.row]
        index = jnp.where(real, index, 0)
        value = jnp.where(real, self.values[index], 0)
        return Rows(users, self.row, self.items[index], value, index, self.width)
