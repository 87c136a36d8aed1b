"""Predicting held-out ratings, for validation and for the test alike."""

import dataclasses
from typing import Self

import numpy as np
from scipy import sparse

from rcf_jax.data import sampling
from rcf_jax.data.splits import HeldOut
from rcf_jax.kernels.rows import own_rows
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.methods.content import ContentScorer


@dataclasses.dataclass(frozen=True, eq=False)
class RatingTask:
    """Every held-out rating that is not in the history, also those of unknown users and items.

    Attributes:
        request: The users who have one, and their histories.
        targets: The ratings, with a row for each of those users.
        held: The rows, whose ids may go on beyond those of the history.
    """

    request: Request
    targets: sparse.csr_array
    held: HeldOut

    @classmethod
    def of(cls, held: HeldOut, max_users: int | None = None) -> Self:
        held.replace(name="the held-out part").require_ratings("Testing predicted ratings")
        ratings = held.take(~held.history.has_pairs(held)).ratings
        users = sampling.spread(np.flatnonzero(np.diff(ratings.indptr)), max_users)
        return cls(Request(users, own_rows(held.history.ratings, users)), ratings[users], held)

    def __len__(self) -> int:
        return len(self.request.users)

    @property
    def target_counts(self) -> np.ndarray:
        return np.diff(self.targets.indptr)

    def errors(self, scorer: Scorer) -> np.ndarray:
        """Each prediction less its rating, user by user."""
        return self.predictions(scorer) - self.targets.data

    def predictions(self, scorer: Scorer) -> np.ndarray:
        request = self.request
        if isinstance(scorer, ContentScorer) and self.held.shape != self.held.history.shape:
            scorer, history = scorer.widened(self.held), request.history.copy()
            history.resize(self.targets.shape)
            request = request._replace(history=history)
        return scorer.score_pairs(request, self.targets)
