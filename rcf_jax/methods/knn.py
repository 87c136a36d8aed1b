"""Item and user neighbourhoods by shrunk cosine similarity.

Products of two sparse matrices run in SciPy, whose cost follows the non-zeros.
"""

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import BlockScorer, Request
from rcf_jax.kernels.selection import Lists, merge
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form


class _Neighbourhood(Method):
    """The similarity of two binary vectors is a·b / (‖a‖‖b‖ + shrinkage).

    Attributes:
        neighbours: How many of the most similar count.
        shrinkage: Lowers similarities that rest on few rows.
    """

    neighbours: int = setting(100, at_least=1, step=2)
    shrinkage: float = setting(0.0, at_least=0)

    def similarity(self, rows: Rows, columns: sparse.csr_array, norms: np.ndarray) -> np.ndarray:
        """Of each row to each column, given the columns' norms."""
        left = rows.to_scipy()
        dots = (left @ columns).toarray()
        dots /= _norms(left)[:, None] * norms + np.float32(self.shrinkage + 1e-6)
        return dots


@register("itemknn")
class ItemKNN(_Neighbourhood):
    """An item's score is the sum of its similarities to those of its neighbours a user has."""

    shrinkage: float = setting(10.0, at_least=0, step=3)

    def phases(self, data: Interactions) -> list[Phase]:
        def solve(data: Interactions) -> Params:
            by_item, items = data.positives.T.tocsr(), data.shape[1]
            norms, itself = _norms(by_item), sparse.eye_array(items, format="csr")
            similar = BlockScorer(lambda rows: self.similarity(rows, data.positives, norms), items)
            nearest = similar.top_k(
                Request(np.arange(items), by_item, itself), min(self.neighbours, items)
            )
            return _as_params(_as_matrix(nearest, items).T.tocsr())

        return [closed_form("neighbours", solve)]

    def scorer(self, params: Params) -> BlockScorer:
        weights = _from_params(params)
        return BlockScorer(lambda rows: (rows.to_scipy() @ weights).toarray(), weights.shape[1])


@register("userknn")
class UserKNN(_Neighbourhood):
    """A user's scores are their nearest training users' rows, summed by similarity."""

    neighbours: int = setting(50, at_least=1, step=2)

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("profiles", lambda data: _as_params(data.positives))]

    def scorer(self, params: Params) -> BlockScorer:
        profiles = _from_params(params)
        by_item, norms, (users, items) = profiles.T.tocsr(), _norms(profiles), profiles.shape

        def scores(rows: Rows) -> np.ndarray:
            similarity = self.similarity(rows, by_item, norms)
            trained = np.flatnonzero((rows.user >= 0) & (rows.user < users))
            similarity[trained, rows.user[trained]] = 0  # nobody is their own neighbour
            nearest = merge(Lists.empty(len(rows.user), min(self.neighbours, users)), similarity, 0)
            return (_as_matrix(nearest, users) @ profiles).toarray()

        return BlockScorer(scores, items, working_width=users)


def _norms(binary: sparse.csr_array) -> np.ndarray:
    return np.sqrt(np.diff(binary.indptr), dtype=np.float32)


def _as_matrix(nearest: Lists, width: int) -> sparse.csr_array:
    scores, items = map(np.asarray, nearest)
    similar = scores > 0
    starts = np.pad(similar.sum(axis=1).cumsum(dtype=np.int32), (1, 0))
    return sparse.csr_array((scores[similar], items[similar], starts), (len(scores), width))


def _as_params(matrix: sparse.csr_array) -> Params:
    return {
        name: np.asarray(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")
    }


def _from_params(params: Params) -> sparse.csr_array:
    arrays = tuple(np.array(params[name]) for name in ("data", "indices", "indptr"))
    return sparse.csr_array(arrays, params["shape"].tolist())
