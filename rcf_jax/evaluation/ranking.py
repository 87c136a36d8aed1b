"""Ranking held-out rows under their protocol, for validation and for the test alike."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from rcf_jax.data import sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import HeldOut
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists


class Ranked(NamedTuple):
    lists: Lists
    hits: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class RankingTask:
    """The users who have both a history and a target, ready to be ranked by any scorer.

    Attributes:
        request: Their histories, what they have seen, and their targets within the catalogue.
        target_counts: Their targets, including those that no list can hold.
        candidates: Their targets and negatives, or None to rank the whole catalogue.
    """

    request: Request
    target_counts: np.ndarray
    candidates: sparse.csr_array | None

    @classmethod
    def of(cls, held: HeldOut, max_users: int | None = None, rated: bool = False) -> Self:
        """The histories hold ratings if `rated`, and otherwise ones."""
        history = held.history
        known_users, items = history.shape
        counts = np.diff(held.seen.indptr)[:known_users]
        users = np.flatnonzero((counts > 0) & (np.diff(history.positives.indptr) > 0))
        users = sampling.spread(users, max_users)

        def rows_of(part: Interactions) -> sparse.csr_array:
            return part.seen[users][:, :items]

        seen, targets, candidates = rows_of(history), rows_of(held), None
        if held.negatives is not None:
            candidates = (rows_of(held.negatives) + targets).sign() > seen
        inputs = history.ratings if rated else history.positives
        return cls(Request(users, inputs[users], seen, targets), counts[users], candidates)

    def __len__(self) -> int:
        return len(self.request.users)

    def rank(self, scorer: Scorer, k: int, block_size: int | None = None) -> Ranked:
        """Lists of at most `k` items, in which a target loses every tie."""
        targets = self.request.targets
        assert targets is not None
        if self.candidates is None:
            lists = scorer.top_k(self.request, min(k, targets.shape[1]), block_size)
        else:
            lists = self._rank_candidates(scorer, self.candidates, targets, k)
        rows = np.repeat(np.arange(len(self)), lists.items.shape[1])
        is_target = targets[rows, lists.items.ravel()].reshape(lists.items.shape) != 0
        return Ranked(lists, is_target & lists.used)

    def _rank_candidates(
        self, scorer: Scorer, candidates: sparse.csr_array, targets: sparse.csr_array, k: int
    ) -> Lists:
        scores, counts = scorer.score_pairs(self.request, candidates), np.diff(candidates.indptr)
        row = np.repeat(np.arange(len(self)), counts)
        is_target = targets[row, candidates.indices] != 0
        order = np.argsort(row << 33 | _falling(scores) << 1 | is_target)
        place = np.arange(len(row)) - candidates.indptr[row]
        lists = Lists.empty(len(self), min(k, counts.max(initial=1)))
        listed = place < k
        cells, chosen = (row[listed], place[listed]), order[listed]
        lists.scores[cells], lists.items[cells] = scores[chosen], candidates.indices[chosen]
        return lists


def _falling(scores: np.ndarray) -> np.ndarray:
    """32-bit whole numbers that rise as float32 scores fall. One such key sorts much faster."""
    bits = scores.view(np.int32).astype(np.int64)
    return 2**31 - 1 - np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
