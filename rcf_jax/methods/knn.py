"""Item and user neighbourhoods by shrunk cosine similarity.

Products of two sparse matrices run in SciPy, whose cost follows the non-zeros.
"""

from typing import Any, Literal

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

_K1, _B = 1.2, 0.75


class _Neighbourhood(Method):
    """The similarity of two vectors is a·b / (‖a‖‖b‖ + shrinkage).

    Attributes:
        neighbours: How many of the most similar count.
        shrinkage: Lowers similarities that rest on few rows.
        weighting: BM25 gives less weight to busy users and popular items.
    """

    neighbours: int | None = setting(None, at_least=1, step=2)
    shrinkage: float = setting(0.0, at_least=0)
    weighting: Literal["bm25", "none"] = "bm25"

    def guesses(self, data: Interactions) -> dict[str, Any]:
        return {"neighbours": 100}

    def _item_weights(self, matrix: sparse.csr_array) -> np.ndarray:
        if self.weighting == "none":
            return np.ones(matrix.shape[1], np.float32)
        counts = matrix.sum(axis=0)
        return (_K1 + 1) / (1 + _K1 * (1 - _B + _B * counts / counts.mean()))

    def _weighted(self, matrix: sparse.csr_array, item_weights: np.ndarray) -> sparse.csr_array:
        values = matrix.data * item_weights[matrix.indices]
        if self.weighting == "bm25":
            counts = np.diff(matrix.indptr)
            # The 1 keeps the weight positive for a user who has every item.
            values *= np.repeat(np.log(1 + matrix.shape[1] / (1 + counts)), counts)
        return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)

    def _similarity(self, left: sparse.csr_array, columns: Any, norms: np.ndarray) -> np.ndarray:
        dots = (left @ columns).toarray()
        dots /= _norms(left)[:, None] * norms + np.float32(self.shrinkage + 1e-6)
        return dots


@register("itemknn")
class ItemKNN(_Neighbourhood):
    """An item's score is the sum of its similarities to those of its neighbours a user has."""

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("neighbours", self._solve)]

    def _solve(self, data: Interactions) -> Params:
        item_weights = self._item_weights(data.positives)
        matrix = self._weighted(data.positives, item_weights)
        by_item, items = matrix.T.tocsr(), data.shape[1]
        norms = _norms(by_item)
        similar = BlockScorer(lambda rows: self._similarity(rows.to_scipy(), matrix, norms), items)
        itself = sparse.eye_array(items, format="csr")
        nearest = similar.top_k(Request(np.arange(items), by_item, itself), min(self.neighbours, items))
        return {"item_weights": item_weights, "by_source": _arrays(_matrix(nearest, items).T.tocsr())}

    def scorer(self, params: Params) -> BlockScorer:
        item_weights = np.asarray(params["item_weights"])
        by_source = _restored(params["by_source"], len(item_weights))

        def scores(rows: Rows) -> np.ndarray:
            return (self._weighted(rows.to_scipy(), item_weights) @ by_source).toarray()

        return BlockScorer(scores, len(item_weights))


@register("userknn")
class UserKNN(_Neighbourhood):
    """A user's scores are their nearest training users' rows, summed by similarity."""

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("neighbours", self._solve)]

    def _solve(self, data: Interactions) -> Params:
        item_weights = self._item_weights(data.positives)
        profiles = self._weighted(data.positives, item_weights)
        return {"item_weights": item_weights, "profiles": _arrays(profiles)}

    def scorer(self, params: Params) -> BlockScorer:
        item_weights = np.asarray(params["item_weights"])
        profiles = _restored(params["profiles"], len(item_weights))
        by_item, norms, users = profiles.T.tocsr(), _norms(profiles), profiles.shape[0]

        def scores(rows: Rows) -> np.ndarray:
            history = self._weighted(rows.to_scipy(), item_weights)
            similarity = self._similarity(history, by_item, norms)
            trained = np.flatnonzero((rows.user >= 0) & (rows.user < users))
            similarity[trained, rows.user[trained]] = 0  # nobody is their own neighbour
            nearest = merge(Lists.empty(len(rows.user), min(self.neighbours, users)), similarity, 0)
            return (_matrix(nearest, users) @ profiles).toarray()

        return BlockScorer(scores, len(item_weights), working_width=users)


def _norms(matrix: sparse.csr_array) -> np.ndarray:
    return np.sqrt(matrix.power(2).sum(axis=1))


def _matrix(nearest: Lists, width: int) -> sparse.csr_array:
    scores, items = map(np.asarray, nearest)
    similar = scores > 0
    starts = np.concatenate([[0], similar.sum(axis=1).cumsum()]).astype(np.int32)
    return sparse.csr_array((scores[similar], items[similar], starts), (len(scores), width))


def _arrays(matrix: sparse.csr_array) -> Params:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}


def _restored(arrays: Params, width: int) -> sparse.csr_array:
    data, indices, indptr = (np.array(arrays[name]) for name in ("data", "indices", "indptr"))
    return sparse.csr_array((data, indices, indptr), (len(indptr) - 1, width))
