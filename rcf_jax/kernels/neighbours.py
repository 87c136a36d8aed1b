"""Nearest rows of a sparse matrix. The products run in SciPy, whose cost follows the non-zeros."""

from typing import Any

import numpy as np
from scipy import sparse

from rcf_jax.kernels.rows import with_values

_BLOCK_CELLS = 2**22


class Cosine:
    """Finds the `count` rows of `matrix` with the largest a·b / (‖a‖‖b‖ + shrinkage) above 0."""

    def __init__(self, matrix: sparse.csr_array, count: int, shrinkage: float = 0.0) -> None:
        self._matrix, self._columns, self._norms = matrix, matrix.T.tocsr(), _norms(matrix)
        self._count, self._shrinkage = count, np.float32(max(shrinkage, 1e-20))

    def nearest(self, rows: sparse.csr_array, itself: np.ndarray) -> sparse.csr_array:
        """Each of `rows`' similarities to its nearest, leaving out the row `itself`."""
        dots = (rows @ self._columns).tocsc().tocsr()  # the quickest way to sort the entries
        lengths = np.diff(dots.indptr)
        dots.data /= _norms(rows).repeat(lengths) * self._norms[dots.indices] + self._shrinkage
        dots.data[(dots.indices == itself.repeat(lengths)) | (dots.data < 0)] = 0
        return _largest(dots, self._count)

    def among_themselves(self) -> sparse.csr_array:
        size = self._matrix.shape[0]
        step = max(_BLOCK_CELLS // size, 1)
        blocks = np.split(np.arange(size), range(step, size, step))
        return sparse.vstack([self.nearest(self._matrix[at], at) for at in blocks])


def as_arrays(matrix: sparse.csr_array) -> dict[str, Any]:
    return {
        name: np.asarray(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")
    }


def from_arrays(arrays: dict[str, Any]) -> sparse.csr_array:
    parts = tuple(np.array(arrays[name]) for name in ("data", "indices", "indptr"))
    return sparse.csr_array(parts, arrays["shape"].tolist())


def _norms(matrix: sparse.csr_array) -> np.ndarray:
    return np.sqrt(with_values(matrix, matrix.data**2).sum(axis=1), dtype=np.float32)


def _largest(matrix: sparse.csr_array, count: int) -> sparse.csr_array:
    """Keeps each row's `count` largest entries, which are not negative. Of equals, the first."""
    lengths = np.diff(matrix.indptr)
    if lengths.max() > count:
        real = np.arange(lengths.max()) < lengths[:, None]
        values = np.zeros(real.shape, np.float32)
        values[real] = matrix.data
        least = np.partition(values, -count)[:, [-count]]
        above, tied = values > least, values == least
        room = count - above.sum(axis=1, keepdims=True)
        matrix.data *= (above | tied & (tied.cumsum(axis=1, dtype=np.int32) <= room))[real]
    matrix.eliminate_zeros()
    return matrix.copy()  # lets go of the dropped entries' memory
