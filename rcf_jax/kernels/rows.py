"""Blocks of sparse rows with fixed shapes, which is how histories reach a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flax import struct
from scipy import sparse

CHUNK = 8
_MIN_CAPACITY = 2048  # so that one user's history nearly always has the same shape
_MAX_CAPACITY = 2**20  # unless a single row is longer


class Rows(struct.PyTreeNode):
    """A block of rows of a users × items matrix, as a flat list of entries.

    Each row's entries are adjacent and padded to a multiple of `CHUNK`. Padding has valid
    indices and the value 0.

    Attributes:
        user: [rows] The user number of each row; -1 for padding and for strangers.
        row, item, value: [capacity] Each entry's row in the block, column and value.
        index: [capacity] Each entry's position in the whole matrix, which survives shuffling.
        width: The number of columns.
    """

    user: Any
    row: Any
    item: Any
    value: Any
    index: Any
    width: int = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, width: int) -> "Rows":
        """One row with no entries, for initialising a network."""
        zeros = np.zeros(CHUNK, np.int32)
        return cls(zeros[:1], zeros, zeros, zeros.astype(np.float32), zeros, width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user), self.width

    def to_scipy(self) -> sparse.csr_array:
        real = self.value != 0
        return sparse.csr_array((self.value[real], (self.row[real], self.item[real])), self.shape)


def power_of_two(size: float) -> int:
    """The smallest power of two that is at least `size`."""
    return 1 << (max(int(np.ceil(size)), 1) - 1).bit_length()


def bucket(size: int) -> int:
    """`size` rounded up by at most an eighth, so that similar sizes share a compiled program."""
    step = max(power_of_two(size) // 16, CHUNK)
    return max(-(-size // step), 1) * step


def block_rows(count: int, limit: int) -> int:
    """The height of the blocks for `count` rows: a power of eight, or else `limit`."""
    return min(8 ** -(-(max(count, 1) - 1).bit_length() // 3), limit)


def chunk_counts(lengths: np.ndarray) -> np.ndarray:
    return -(-lengths // CHUNK)


def lay_out(chunks: np.ndarray, capacity: int) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's row and its offset in that row, when row r takes `chunks[r]` chunks."""
    room = chunks * CHUNK
    room[-1] += capacity - room.sum()
    row = np.repeat(np.arange(len(room), dtype=np.int32), room)
    return row, (np.arange(capacity) - np.repeat(room.cumsum() - room, room)).astype(np.int32)


def pack(matrix: sparse.csr_array, users: np.ndarray, height: int) -> Iterator[tuple[slice, Rows]]:
    """Cuts a matrix into blocks of one shape, of at most `height` rows each.

    Args:
        matrix: The rows to pack.
        users: The user number of each of them.
        height: Rows per block.

    Yields:
        The rows of `matrix` that a block holds, and the block.
    """
    lengths = np.diff(matrix.indptr)
    chunks = chunk_counts(lengths)
    before = np.concatenate([[0], chunks.cumsum()])
    # Several blocks are sized to the nearest power of two, so that they end up nearly full.
    usual = before[-1] if len(users) <= height else chunks.mean() * height / np.sqrt(2)
    capacity = power_of_two(
        max(min(usual * CHUNK, _MAX_CAPACITY), chunks.max(initial=0) * CHUNK, _MIN_CAPACITY)
    )
    items, values = (np.pad(each, (0, 1)) for each in (matrix.indices, matrix.data))
    start = 0
    while start < len(users):
        fitting = np.searchsorted(before, before[start] + capacity // CHUNK, "right") - 1
        span = slice(start, start := min(start + height, int(fitting)))
        row, offset = lay_out(chunks[span], capacity)
        index = np.where(offset < lengths[span][row], matrix.indptr[span][row] + offset, -1)
        user = np.full(height, -1, np.int32)
        user[: span.stop - span.start] = users[span]
        value, position = values[index].astype(np.float32), np.maximum(index, 0).astype(np.int32)
        yield span, Rows(user, row, items[index].astype(np.int32), value, position, matrix.shape[1])
