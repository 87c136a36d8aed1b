"""Item and user neighbourhoods by shrunk cosine similarity.

Products of two sparse matrices run in SciPy, whose cost follows the non-zeros.
"""

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form

_BLOCK_CELLS = 2**22


class _Neighbourhood(Method):
    """The similarity of two binary vectors is a·b / (‖a‖‖b‖ + shrinkage).

    Attributes:
        neighbours: How many of the most similar count.
        shrinkage: Lowers similarities that rest on few rows.
    """

    neighbours: int = setting(100, at_least=1, step=2, search=(10, 1000))
    shrinkage: float = setting(0.0, at_least=0, search=(0, 30))

    def nearest(
        self,
        rows: sparse.csr_array,
        columns: sparse.csr_array,
        norms: np.ndarray,
        itself: np.ndarray,
    ) -> sparse.csr_array:
        """Each row's similarities to its nearest columns, leaving out the column `itself`."""
        dots = (rows @ columns).tocsc().tocsr()  # the quickest way to sort the entries
        lengths = np.diff(dots.indptr)
        dots.data /= _norms(rows).repeat(lengths) * norms[dots.indices] + np.float32(self.shrinkage)
        dots.data[dots.indices == itself.repeat(lengths)] = 0
        return _largest(dots, self.neighbours)


@register("itemknn")
class ItemKNN(_Neighbourhood):
    """An item's score is the sum of its similarities to those of its neighbours a user has."""

    shrinkage: float = setting(10.0, at_least=0, step=3, search=(0.3, 300))

    def phases(self, data: Interactions) -> list[Phase]:
        def solve(data: Interactions) -> Params:
            by_item, items = data.positives.T.tocsr(), data.shape[1]
            norms, step = _norms(by_item), max(_BLOCK_CELLS // items, 1)
            blocks = np.split(np.arange(items), range(step, items, step))
            nearest = [self.nearest(by_item[at], data.positives, norms, at) for at in blocks]
            return _as_params(sparse.vstack(nearest).T.tocsr())

        return [closed_form("neighbours", solve)]

    def scorer(self, params: Params) -> BlockScorer:
        weights = _from_params(params)
        return BlockScorer(lambda rows: (rows.to_scipy() @ weights).toarray(), weights.shape[1])


@register("userknn")
class UserKNN(_Neighbourhood):
    """A user's scores are their nearest training users' rows, summed by similarity."""

    neighbours: int = setting(50, at_least=1, step=2, search=(10, 1000))

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("profiles", lambda data: _as_params(data.positives))]

    def scorer(self, params: Params) -> BlockScorer:
        profiles = _from_params(params)
        by_item, norms, (users, items) = profiles.T.tocsr(), _norms(profiles), profiles.shape

        def scores(rows: Rows) -> np.ndarray:
            return (self.nearest(rows.to_scipy(), by_item, norms, rows.user) @ profiles).toarray()

        return BlockScorer(scores, items, working_width=users)


def _norms(binary: sparse.csr_array) -> np.ndarray:
    return np.sqrt(np.diff(binary.indptr), dtype=np.float32)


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


def _as_params(matrix: sparse.csr_array) -> Params:
    return {
        name: np.asarray(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")
    }


def _from_params(params: Params) -> sparse.csr_array:
    arrays = tuple(np.array(params[name]) for name in ("data", "indices", "indptr"))
    return sparse.csr_array(arrays, params["shape"].tolist())
