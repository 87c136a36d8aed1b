"""Any scale of ratings as a few ordered grades, and the way back from a score to a rating."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

from rcf_jax.data.scale import Scale
from rcf_jax.kernels import blending
from rcf_jax.kernels.opinions import FAR
from rcf_jax.kernels.rows import Rows, own
from rcf_jax.kernels.scoring import BlockScorer, FactorScorer, Request
from rcf_jax.kernels.selection import Lists

_MAX_GRADES = 40
_KNOTS = 257
_HAIR = 1e-4  # gives a slope where two scores are equal
_REACH = 5  # deviations beyond the cuts, past which the expected rating has stopped changing


class Grades(NamedTuple):
    """Stretches of the scale, each of which holds some ratings.

    Attributes:
        edges: [grades + 1] The stretches' ends.
        ratings, shares: [grades] The mean of the ratings in each, and their share of the weight.
    """

    edges: np.ndarray
    ratings: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, ratings: np.ndarray, weights: np.ndarray) -> Self:
        """A grade for each step in use. A finer scale is cut at quantiles and at even distances."""
        scale = Scale.of(ratings)
        values, counts = np.unique(scale.nearest(ratings), return_counts=True)
        values, last = values.astype(float), np.arange(len(values) - 1)
        if len(values) > _MAX_GRADES:
            even = np.linspace(0, 1, _MAX_GRADES // 2 + 1)[1:-1]
            by_count = np.searchsorted(counts.cumsum(), even * len(ratings))
            by_value = np.searchsorted(values, scale.low + even * (scale.high - scale.low)) - 1
            last = np.intersect1d(last, np.r_[by_count, by_value])
        margin = (scale.step or 0) / 2 if len(values) > 1 else 1
        inner = (values[last] + values[last + 1]) / 2
        # A rating half way between two steps may leave one of them empty.
        inner = inner[np.flatnonzero(np.bincount(np.searchsorted(inner, ratings)))[:-1]]
        edges = np.r_[scale.low - margin, inner, scale.high + margin]
        grade = np.searchsorted(inner, ratings)
        totals = np.bincount(grade, weights)
        return cls(edges, np.bincount(grade, weights * ratings) / totals, totals / totals.sum())

    def numbers(self, ratings: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], ratings).astype(np.int32)

    @property
    def chances(self) -> np.ndarray:
        """Of each grade, for a rating that is drawn uniformly from the scale."""
        return np.diff(self.edges) / np.ptp(self.edges)

    @property
    def cuts(self) -> np.ndarray:
        """[grades + 1] Those that give a standard normal opinion the grades' shares."""
        below = np.clip(self.shares.cumsum()[:-1], 1e-9, 1 - 1e-9)
        return np.r_[-FAR, special.ndtri(below), FAR].astype(np.float32)


def expected_ratings(ratings: Any, cuts: Any, deviation: float) -> tuple[np.ndarray, np.ndarray]:
    """Rising scores, and the mean rating of an opinion with this `deviation` around each."""
    inner = np.asarray(cuts[1:-1], float)
    ends = inner[[0, -1]] if len(inner) else np.zeros(2)
    scores = np.linspace(ends[0] - _REACH * deviation, ends[1] + _REACH * deviation, _KNOTS)
    means = ratings[0] + special.ndtr((scores[:, None] - inner) / deviation) @ np.diff(ratings)
    # Far out the curve leaves the scale, so that every rating has a score, for any user.
    beyond = 20 * (np.ptp(ratings) or 1)
    return np.r_[-FAR, scores, FAR], np.r_[means[0] - beyond, means, means[-1] + beyond]


class Curve(NamedTuple):
    """A rising map from a user's scores to ratings. It is a `factors.Link`.

    Attributes:
        knots, heights: Scores and their ratings, with straight lines between them.
        pulls: [users] The share of the way to `middle` that each user's predictions go.
        middle: The mean of a rating that is noise.
        grade_ratings, grade_scores: [grades] The mean rating of each, and the mean opinion.
    """

    knots: Any
    heights: Any
    pulls: Any
    middle: Any
    grade_ratings: Any
    grade_scores: Any

    @property
    def centre(self) -> float:
        return 0.0

    @property
    def unit(self) -> float:
        return 1.0

    def ratings(self, pulls: Any, scores: Any, interp: Any = np.interp) -> Any:
        return (1 - pulls) * interp(scores, self.knots, self.heights) + pulls * self.middle

    def scores(self, users: np.ndarray, ratings: np.ndarray) -> np.ndarray:
        pulls = own(self.pulls, users)
        unpulled = (ratings - pulls * self.middle) / (1 - pulls)
        return np.interp(unpulled, self.heights, self.knots).astype(np.float32)

    def targets(self, ratings: np.ndarray) -> np.ndarray:
        return np.interp(ratings, self.grade_ratings, self.grade_scores).astype(np.float32)

    def slopes(self, user: int, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        low, high = np.minimum(first, last) - _HAIR, np.maximum(first, last) + _HAIR
        pull = own(self.pulls, np.array([user]))
        return (self.ratings(pull, high) - self.ratings(pull, low)) / (high - low)


@dataclasses.dataclass(frozen=True, eq=False)
class CurvedScorer:
    """Turns another scorer's scores into ratings. The curve rises, so lists keep their order."""

    straight: FactorScorer
    curve: Curve

    @property
    def by_rows(self) -> BlockScorer:
        """The same ratings a whole row at a time, as a blend takes them."""
        straight, curve = blending.whole_rows(self.straight), self.curve

        def scores(rows: Rows) -> np.ndarray:
            return curve.ratings(own(curve.pulls, rows.user)[:, None], np.asarray(straight(rows)))

        return BlockScorer(scores, len(self.straight.items))

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        lists = self.straight.top_k(request, k, block_size)
        ratings = self.curve.ratings(own(self.curve.pulls, request.users)[:, None], lists.scores)
        return Lists(np.where(lists.used, np.float32(ratings), lists.scores), lists.items)

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        pulls = np.repeat(own(self.curve.pulls, request.users), np.diff(pairs.indptr))
        scores = self.straight.score_pairs(request, pairs)
        return self.curve.ratings(pulls, scores).astype(np.float32)
