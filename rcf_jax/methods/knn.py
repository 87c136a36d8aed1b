"""Item and user neighbourhoods by shrunk cosine similarity."""

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import decomposition
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.neighbours import Cosine, as_arrays, from_arrays
from rcf_jax.kernels.rows import Rows
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form


class _Neighbourhood(Method):
    """The similarity of two vectors is a·b / (‖a‖‖b‖ + shrinkage).

    Attributes:
        neighbours: How many of the most similar count.
        shrinkage: Lowers similarities that rest on few rows.
    """

    neighbours: int = setting(100, at_least=1, step=2, search=(10, 1000))
    shrinkage: float = setting(0.0, at_least=0, search=(0, 30))

    def among(self, matrix: sparse.csr_array) -> Cosine:
        return Cosine(matrix, self.neighbours, self.shrinkage)


@register("itemknn")
class ItemKNN(_Neighbourhood):
    """An item's score is the sum of its similarities to those of its neighbours a user has."""

    shrinkage: float = setting(10.0, at_least=0, step=3, search=(0.3, 300))

    def phases(self, data: Interactions) -> list[Phase]:
        def solve(data: Interactions) -> Params:
            return as_arrays(self.among(data.weighted.T.tocsr()).among_themselves().T.tocsr())

        return [closed_form("neighbours", solve)]

    def scorer(self, params: Params) -> BlockScorer:
        weights = from_arrays(params)
        return BlockScorer(lambda rows: (rows.to_scipy() @ weights).toarray(), weights.shape[1])

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        return decomposition.linear(from_arrays(params))


@register("userknn")
class UserKNN(_Neighbourhood):
    """A user's scores are their nearest training users' rows, summed by similarity."""

    neighbours: int = setting(50, at_least=1, step=2, search=(10, 1000))

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("profiles", lambda data: as_arrays(data.weighted))]

    def scorer(self, params: Params) -> BlockScorer:
        profiles = from_arrays(params)
        similar, (users, items) = self.among(profiles), profiles.shape

        def scores(rows: Rows) -> np.ndarray:
            return (similar.nearest(rows.to_scipy(), rows.user) @ profiles).toarray()

        return BlockScorer(scores, items, working_width=users)

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        profiles = from_arrays(params)
        return decomposition.through_neighbours(self.among(profiles), profiles)
