"""What the methods that predict ratings share: the scale, the bias estimate and new ratings."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels import attribution, decomposition
from rcf_jax.kernels.attribution import Attributor
from rcf_jax.kernels.decomposition import Person
from rcf_jax.kernels.rows import Rows, own, own_rows, with_values
from rcf_jax.kernels.scoring import FactorScorer, Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import setting
from rcf_jax.training.phases import Phase, closed_form


class Baseline(NamedTuple):
    """The training ratings in outline, and the estimate μ + b_u + b_i.

    Attributes:
        low, high, mean, unit: The ratings' range, mean and standard deviation.
        user_bias, item_bias: In the ratings' own units.
        user_weight: The weight of a user's ratings plus the shrinkage: what their bias rests on.
        ratings, indices, indptr: The ratings that were trained on, as in a CSR matrix.
    """

    low: Any
    high: Any
    mean: Any
    unit: Any
    user_bias: np.ndarray
    item_bias: np.ndarray
    user_weight: np.ndarray
    ratings: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def fit(cls, data: Interactions, shrinkage: float = 3.0, sweeps: int = 4) -> Self:
        """Lowers Σ w (r − μ − b_u − b_i)² + shrinkage·‖b‖², one side at a time."""
        (mean, unit), ratings, weights = moments(data), data.ratings, data.weighted
        centred = with_values(weights, (ratings.data - mean) * weights.data)
        users, items = (np.ones(size, np.float32) for size in data.shape)
        user_sum, user_weight = centred @ items, weights @ items + np.float32(shrinkage)
        item_sum, item_weight = centred.T @ users, weights.T @ users + np.float32(shrinkage)
        item_bias = item_sum / item_weight
        user_bias = (user_sum - weights @ item_bias) / user_weight
        for _ in range(sweeps - 1):
            item_bias = (item_sum - weights.T @ user_bias) / item_weight
            user_bias = (user_sum - weights @ item_bias) / user_weight
        outline = ratings.data.min(), ratings.data.max(), mean, unit
        biases = user_bias, item_bias, user_weight
        return cls(*outline, *biases, ratings.data, ratings.indices, ratings.indptr)

    @property
    def matrix(self) -> sparse.csr_array:
        shape = len(self.user_bias), len(self.item_bias)
        return sparse.csr_array((self.ratings, self.indices, self.indptr), shape)

    def counts(self, users: np.ndarray) -> np.ndarray:
        return own(self.indptr[1:], users) - own(self.indptr[:-1], users)

    def user_biases(self, users: np.ndarray, new: sparse.csr_array) -> np.ndarray:
        """b_u, once each user's `new` ratings count too."""
        weight = own(self.user_weight, users, self.user_weight.min())
        residual = with_values(new, new.data - self.mean - self.item_bias[new.indices]).sum(axis=1)
        total = weight * own(self.user_bias, users) + residual
        return (total / (weight + np.diff(new.indptr))).astype(np.float32)

    def bias_terms(self, one: Person, weights: np.ndarray) -> np.ndarray:
        """[n, 1] What each of a person's ratings, of these `weights`, adds to their b_u."""
        is_new = self.trained_values(self.ratings, one, np.nan) != one.values
        weight = own(self.user_weight, np.array([one.user]), self.user_weight.min()) + is_new.sum()
        residuals = one.values - self.mean - self.item_bias[one.items]
        return (np.where(is_new, 1, weights) * residuals / weight)[:, None]

    def trained_values(self, values: np.ndarray, one: Person, otherwise: float) -> np.ndarray:
        """Out of `values`, which are laid out like `ratings`, those of a person's items."""
        return values_of(one, (values, self.indices, self.indptr), otherwise)


def values_of(one: Person, matrix: tuple[np.ndarray, ...], otherwise: float) -> np.ndarray:
    """The entries at a person's items, given the data, indices and indptr of a CSR matrix."""
    (values, items, starts), found = matrix, np.full(len(one.items), otherwise, np.float32)
    if 0 <= one.user < len(starts) - 1:
        row = slice(*starts[one.user : one.user + 2])
        _, here, there = np.intersect1d(one.items, items[row], True, return_indices=True)
        found[here] = values[row][there]
    return found


def row_weights(history: Interactions, one: Person) -> np.ndarray:
    """The weight of each of a person's ratings, which is 1 for those that came with a request."""
    matrix = history.weighted
    return values_of(one, (matrix.data, matrix.indices, matrix.indptr), 1)


@dataclasses.dataclass(frozen=True, eq=False)
class RatingScorer:
    """Predictions within the scale, from histories that hold ratings.

    Attributes:
        unclipped: Is told only those ratings of a history that were not trained on.
        deviations: From user and item numbers to the standard deviation of each pair's rating.
    """

    baseline: Baseline
    unclipped: Scorer
    deviations: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        """The order is that before clipping, which would tie the best items."""
        lists = self.unclipped.top_k(self._untrained(request), k, block_size)
        return Lists(np.where(lists.used, self.clip(lists.scores), lists.scores), lists.items)

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        """`pairs` may have further columns, for items outside the catalogue."""
        request, items = self._untrained(request), len(self.baseline.item_bias)
        if pairs.shape[1] == items:
            return self.clip(self.unclipped.score_pairs(request, pairs))
        biases = self.baseline.user_biases(request.users, request.history)
        scores = np.repeat(self.baseline.mean + biases, np.diff(pairs.indptr))
        scores[pairs.indices < items] = self.unclipped.score_pairs(request, pairs[:, :items])
        return self.clip(scores)

    def clip(self, ratings: np.ndarray) -> np.ndarray:
        return np.clip(ratings, self.baseline.low, self.baseline.high)

    def _untrained(self, request: Request) -> Request:
        history, trained = request.history, own_rows(self._trained, request.users)
        if all(map(np.array_equal, *((x.indptr, x.indices, x.data) for x in (history, trained)))):
            return request._replace(history=sparse.csr_array(history.shape, dtype=np.float32))
        return request._replace(history=history.multiply(history != trained))

    @functools.cached_property
    def _trained(self) -> sparse.csr_array:
        return self.baseline.matrix


class RatingMethod(Method):
    """Predicts ratings. A pair whose user or item has no rating gets the bias estimate."""

    predicts_ratings = True

    @abc.abstractmethod
    def phase(self, data: Interactions) -> Phase:
        """How it learns, without the baseline."""

    @abc.abstractmethod
    def unclipped(self, params: Params, baseline: Baseline) -> Scorer:
        """A scorer that is told only the ratings that were not trained on."""

    def baseline(self, data: Interactions) -> Baseline:
        return Baseline.fit(data)

    def suited_to(self, data: Interactions) -> Self:
        data.require_ratings(self.name)
        if not data.positives.nnz:
            raise InputError(f"{data.name} has no rows to learn from. Use more data.")
        if data.min_rating is not None:
            raise InputError(
                f"{self.name} learns and is tested on every rating, so it cannot take min_rating. "
                "Leave that out."
            )
        return super().suited_to(data)

    def phases(self, data: Interactions) -> list[Phase]:
        baseline = functools.cache(lambda: {"baseline": self.baseline(data)._asdict()})
        phase = self.phase(data)

        def present(params: Params, rows: Interactions) -> Params:
            return phase.present(params, rows) | baseline()

        return [dataclasses.replace(phase, present=present)]

    def scorer(self, params: Params) -> RatingScorer:
        baseline = baseline_of(params)
        return RatingScorer(baseline, self.unclipped(params, baseline))

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        """A trained rating cannot be taken back, so the history is taken as a stranger's."""
        removal = attribution.by_removal(self.unclipped(params, baseline_of(params)))
        return lambda request, targets: removal(as_strangers(request), targets)


def baseline_of(params: Params) -> Baseline:
    return Baseline(**{name: np.asarray(each) for name, each in params["baseline"].items()})


def as_strangers(request: Request) -> Request:
    return request._replace(users=np.full(len(request.users), -1))


@register("bias")
class Bias(RatingMethod):
    """μ + b_u + b_i, by least squares.

    Attributes:
        shrinkage: Each bias is pulled to zero as by this many ratings.
    """

    shrinkage: float = setting(3.0, above=0, step=2, search=(0.3, 50))

    def baseline(self, data: Interactions) -> Baseline:
        return Baseline.fit(data, self.shrinkage, sweeps=20)

    def phase(self, data: Interactions) -> Phase:
        return closed_form("biases", lambda data: {})

    def unclipped(self, params: Params, baseline: Baseline) -> FactorScorer:
        def queries(rows: Rows) -> np.ndarray:
            return baseline.user_biases(rows.user, rows.to_scipy())[:, None]

        ones = np.ones((len(baseline.item_bias), 1), np.float32)
        return FactorScorer(queries, ones, baseline.mean + baseline.item_bias)

    def attributor(self, params: Params, history: Interactions) -> Attributor:
        baseline = baseline_of(params)
        return decomposition.by_user(
            lambda one: baseline.bias_terms(one, row_weights(history, one))
        )


def moments(data: Interactions) -> tuple[np.float32, np.float32]:
    """The ratings' weighted mean and standard deviation, or 1 for that if they are all equal."""
    ratings, weights = data.ratings.data, data.weighted.data
    mean = np.mean(weights * ratings)
    return mean, np.sqrt(np.mean(weights * (ratings - mean) ** 2)) or np.float32(1)
