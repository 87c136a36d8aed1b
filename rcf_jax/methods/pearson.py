"""Ratings from the neighbours' ratings, by Pearson correlation."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import neighbours
from rcf_jax.kernels.rows import Rows, own_rows, with_values
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import Baseline, RatingMethod
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form


class Votes(NamedTuple):
    """Two users × items matrices: weighted deviations, and their weights."""

    deviations: sparse.csr_array
    weights: sparse.csr_array


# From some users' numbers and own votes to their neighbours' votes, summed by similarity.
Poll = Callable[[np.ndarray, Votes], Votes]


class _Pearson(RatingMethod):
    """The bias estimate, plus Σ similarity × deviation / (damping + Σ similarity).

    A deviation is a rating less its bias estimate. The similarity correlates whole rows of them, in
    which a missing rating counts as the expected one, so a few shared ratings cannot make it large.
    The sums are over those of the neighbours that have a rating for the pair.

    Attributes:
        neighbours: How many of the most similar count.
        damping: Pulls a prediction from few or distant neighbours towards the bias estimate.
    """

    neighbours: int = setting(400, at_least=1, search=(20, 2000))
    damping: float = setting(0.5, above=0, step=2, search=(0.02, 5))

    @abc.abstractmethod
    def poll(self, params: Params, trained: Votes) -> Poll: ...

    def similarities(self, deviations: sparse.csr_array) -> Params:
        return {}

    def phase(self, data: Interactions) -> Phase:
        def solve(data: Interactions) -> Params:
            baseline, weights = self.baseline(data), data.weighted
            deviations = _deviations(baseline, baseline.user_bias, data.ratings)
            deviations.data *= weights.data
            kept = {"deviations": deviations.data, "weights": weights.data}
            return kept | self.similarities(deviations)

        return closed_form("neighbours", solve)

    def unclipped(self, params: Params, baseline: Baseline) -> BlockScorer:
        pattern = baseline.matrix
        trained = Votes(*(with_values(pattern, np.asarray(params[name])) for name in Votes._fields))
        poll = self.poll(params, trained)

        def scores(rows: Rows) -> np.ndarray:
            new = rows.to_scipy()
            biases = baseline.user_biases(rows.user, new)
            added = _deviations(baseline, biases, new), abs(new.sign())
            own = (
                own_rows(old, rows.user) + more for old, more in zip(trained, added, strict=True)
            )
            deviations, weights = (each.toarray() for each in poll(rows.user, Votes(*own)))
            estimate = baseline.mean + biases[:, None] + baseline.item_bias
            return estimate + deviations / (self.damping + weights)

        return BlockScorer(scores, pattern.shape[1], working_width=max(pattern.shape))


@register("user_pearson")
class UserPearson(_Pearson):
    """The neighbours are the users most like the user."""

    def poll(self, params: Params, trained: Votes) -> Poll:
        users = neighbours.Cosine(trained.deviations, self.neighbours)

        def of_similar_users(user: np.ndarray, own: Votes) -> Votes:
            nearest = users.nearest(own.deviations, user)
            return Votes(*(nearest @ each for each in trained))

        return of_similar_users


@register("item_pearson")
class ItemPearson(_Pearson):
    """The neighbours are the items most like the item."""

    def similarities(self, deviations: sparse.csr_array) -> Params:
        items = neighbours.Cosine(deviations.T.tocsr(), self.neighbours)
        return {"similarities": neighbours.as_arrays(items.among_themselves().T.tocsr())}

    def poll(self, params: Params, trained: Votes) -> Poll:
        similarities = neighbours.from_arrays(params["similarities"])
        return lambda _, own: Votes(*(each @ similarities for each in own))


def _deviations(
    baseline: Baseline, user_bias: np.ndarray, ratings: sparse.csr_array
) -> sparse.csr_array:
    biases = user_bias.repeat(np.diff(ratings.indptr)) + baseline.item_bias[ratings.indices]
    return with_values(ratings, ratings.data - baseline.mean - biases)
