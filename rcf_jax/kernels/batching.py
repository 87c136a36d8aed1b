"""Shuffled batches of users, drawn on the device."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from scipy import sparse

from rcf_jax.kernels.rows import CHUNK, Rows, bucket, chunk_counts, lay_out


class UserBatches(struct.PyTreeNode):
    """Every user who has a history, once an epoch, in batches of one shape.

    Users are sorted by history length and cut into strata, and a batch takes one user from each
    stratum. All batches then hold about as many entries, so they share one layout with little
    padding, and shuffling is a random turn of each stratum, with no sort.
    """

    starts: Any
    items: Any
    values: Any
    strata: Any  # [batch size, batches]
    row: Any
    offset: Any
    width: int = struct.field(pytree_node=False)

    @classmethod
    def of(cls, matrix: sparse.csr_array, batch_size: int) -> Self:
        """Batches of at most `batch_size` rows of `matrix`."""
        lengths = np.diff(matrix.indptr)
        users = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
        batches = -(-len(users) // batch_size)
        strata = np.pad(users, (0, -len(users) % batches), constant_values=-1).reshape(-1, batches)
        chunks = chunk_counts(lengths[strata[:, 0]])
        row, offset = lay_out(chunks, bucket(int(chunks.sum()) * CHUNK))
        spare = (0, bucket(matrix.nnz) - matrix.nnz)
        items, values = np.pad(matrix.indices, spare), np.pad(matrix.data, spare)
        return jax.device_put(
            cls(matrix.indptr, items, values, strata, row, offset, matrix.shape[1])
        )

    @property
    def capacity(self) -> int:
        """More than any entry's `index`."""
        return len(self.items)

    def plan(self, key: jax.Array) -> jax.Array:
        """One epoch's users, [batches, batch size]."""
        size, batches = self.strata.shape
        turn = jax.random.randint(key, (size,), 0, batches)
        return self.strata[jnp.arange(size), (jnp.arange(batches)[:, None] + turn) % batches]

    def batch(self, users: jax.Array) -> Rows:
        """The histories of one line of the plan."""
        start, stop = self.starts[users], jnp.where(users >= 0, self.starts[users + 1], 0)
        index = start[self.row] + self.offset
        real = index < stop[self.row]
        index = jnp.where(real, index, 0)
        value = jnp.where(real, self.values[index], 0)
        return Rows(users, self.row, self.items[index], value, index, self.width)
