"""Ratings from the neighbours' ratings, by Pearson correlation."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels import decomposition, neighbours
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.decomposition import Person
from rcf_jax.kernels.rows import Rows, own_rows, with_values
from rcf_jax.kernels.scoring import BlockScorer
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import Baseline, RatingMethod, baseline_of
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form


class Votes(NamedTuple):
    """Two users × items matrices: weighted deviations, and their weights."""

    deviations: sparse.csr_array
    weights: sparse.csr_array


# From some users' numbers and own votes to their neighbours' votes, summed by similarity.
Poll = Callable[[np.ndarray, Votes], Votes]
# From a person with their deviations as values, and the weights of those, to the [n, k] terms of a
# poll's summed deviations, and its [k] summed weights.
Tally = Callable[[Person, np.ndarray], tuple[np.ndarray, np.ndarray]]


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

    @abc.abstractmethod
    def tally(self, params: Params, trained: Votes) -> Tally: ...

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
        trained = _trained(params, baseline)
        poll, shape = self.poll(params, trained), trained.weights.shape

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

        return BlockScorer(scores, shape[1], working_width=max(shape))

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        """A rating's term in the user's bias, and its term in the neighbours' votes."""
        baseline = baseline_of(params)
        trained = _trained(params, baseline)
        tally = self.tally(params, trained)

        def terms(one: Person) -> np.ndarray:
            is_new = baseline.trained_values(baseline.ratings, one, np.nan) != one.values
            deviations, weights = (baseline.trained_values(x.data, one, 0) for x in trained)
            in_bias = baseline.bias_terms(one, weights)
            if is_new.any():
                layout = one.values[is_new], one.items[is_new], [0, is_new.sum()]
                new = sparse.csr_array(layout, (1, len(baseline.item_bias)))
                bias = baseline.user_biases(np.array([one.user]), new)
                deviations[is_new] += _deviations(baseline, bias, new).data
            votes, total = tally(one._replace(values=deviations), weights + is_new)
            return in_bias + votes / (self.damping + total)

        return decomposition.by_user(terms)


@register("user_pearson")
class UserPearson(_Pearson):
    """The neighbours are the users most like the user."""

    def poll(self, params: Params, trained: Votes) -> Poll:
        users = neighbours.Cosine(trained.deviations, self.neighbours)

        def of_similar_users(user: np.ndarray, own: Votes) -> Votes:
            nearest = users.nearest(own.deviations, user)
            return Votes(*(nearest @ each for each in trained))

        return of_similar_users

    def tally(self, params: Params, trained: Votes) -> Tally:
        users = neighbours.Cosine(trained.deviations, self.neighbours)
        weights = trained.weights.tocsc()

        def of_similar_users(one: Person, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            nearest = decomposition.nearest(users, trained.deviations, one)
            votes = decomposition.neighbour_terms(nearest, trained.deviations, one)
            return votes, nearest.toarray() @ weights[:, one.targets]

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

    def tally(self, params: Params, trained: Votes) -> Tally:
        similarities = neighbours.from_arrays(params["similarities"]).tocsc()

        def of_similar_items(one: Person, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            near = decomposition.cells(similarities, one.items, one.targets)
            return one.values[:, None] * near, weights @ near

        return of_similar_items


def _trained(params: Params, baseline: Baseline) -> Votes:
    pattern = baseline.matrix
    return Votes(*(with_values(pattern, np.asarray(params[name])) for name in Votes._fields))


def _deviations(
    baseline: Baseline, user_bias: np.ndarray, ratings: sparse.csr_array
) -> sparse.csr_array:
    biases = user_bias.repeat(np.diff(ratings.indptr)) + baseline.item_bias[ratings.indices]
    return with_values(ratings, ratings.data - baseline.mean - biases)
