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


def padded(array: np.ndarray, length: int, fill: float = 0) -> np.ndarray:
    """`array` with further rows of `fill`, up to `length`."""
    padding = np.full((length - len(array), *array.shape[1:]), fill, array.dtype)
    return np.concatenate([array, padding]) if len(padding) else array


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

    Only a block that begins with an outsized row gets more room.

    Args:
        matrix: The rows to pack.
        users: The user number of each of them.
        height: Rows per block.

    Yields:
        The rows of `matrix` that a block holds, and the block.
    """
    chunks = chunk_counts(np.diff(matrix.indptr))
    before = np.concatenate([[0], chunks.cumsum()])
    # Several blocks are sized to the nearest power of two, so that they end up nearly full.
    usual = before[-1] if len(users) <= height else chunks.mean() * height / np.sqrt(2)
    capacity = power_of_two(np.clip(usual * CHUNK, _MIN_CAPACITY, _MAX_CAPACITY))
    start = 0
    while start < len(users):
        room = capacity
        while room < chunks[start] * CHUNK:
            room *= 4
        fitting = np.searchsorted(before, before[start] + room // CHUNK, "right") - 1
        span = slice(start, start := min(start + height, int(fitting)))
        user = np.full(height, -1, np.int32)
        user[: span.stop - span.start] = users[span]
        yield span, _block(matrix, span, user, room)


def capacity_for(matrix: sparse.csr_array, room: int) -> int:
    """Entries enough for the matrix in chunks, and for any of its shape with `room` non-zeros."""
    if room >= matrix.nnz:
        return bucket(room + CHUNK * matrix.shape[0])
    return bucket(int(chunk_counts(np.diff(matrix.indptr)).sum()) * CHUNK)


def whole(matrix: sparse.csr_array, room: int = 0) -> Rows:
    """All of a matrix as one block."""
    capacity = capacity_for(matrix, room)
    return _block(matrix, slice(0, matrix.shape[0]), np.arange(matrix.shape[0]), capacity)


def _block(matrix: sparse.csr_array, span: slice, user: np.ndarray, capacity: int) -> Rows:
    starts = matrix.indptr[span.start : span.stop + 1]
    lengths = np.diff(starts)
    row, offset = lay_out(chunk_counts(lengths), capacity)
    real, stored = offset < lengths[row], slice(starts[0], starts[-1])
    item, value, index = (np.zeros(capacity, kind) for kind in (np.int32, np.float32, np.int32))
    item[real], value[real] = matrix.indices[stored], matrix.data[stored]
    index[real] = np.arange(starts[0], starts[-1])
    return Rows(user, row, item, value, index, matrix.shape[1])


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def own(table: np.ndarray, numbers: np.ndarray, otherwise: Any = 0) -> np.ndarray:
    """`table[numbers]`, with `otherwise` for those that it has no row for."""
    known = (numbers >= 0) & (numbers < len(table))
    rows = table[np.where(known, numbers, 0)]
    rows[~known] = otherwise
    return rows


def own_rows(matrix: sparse.csr_array, users: np.ndarray) -> sparse.csr_array:
    """`matrix[users]`, with an empty row for those that it has none for."""
    known = (users >= 0) & (users < matrix.shape[0])
    rows = matrix[users[known]]
    indptr = rows.indptr[np.concatenate([[0], known.cumsum()])]
    return sparse.csr_array((rows.data, rows.indices, indptr), (len(users), matrix.shape[1]))
