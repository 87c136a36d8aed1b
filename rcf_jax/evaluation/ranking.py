"""Ranking held-out rows under their protocol, for validation and for the test alike."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from rcf_jax.data import sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import HeldOut
from rcf_jax.errors import InputError
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.content import feature_sides
from rcf_jax.methods.method import Method


class Ranked(NamedTuple):
    lists: Lists
    hits: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class RankingTask:
    """The users who have both a history and a target, ready to be ranked by any scorer.

    Where the protocol holds out whole users, they need no history.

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
        """The histories hold ratings if `rated`, and otherwise the rows' weights."""
        history = held.history
        known_users, items = history.shape
        counts = np.diff(held.seen.indptr)[:known_users]
        can_be_served = (np.diff(history.positives.indptr) > 0) | (held.cold == "users")
        users = sampling.spread(np.flatnonzero((counts > 0) & can_be_served), max_users)

        def rows_of(part: Interactions) -> sparse.csr_array:
            return part.seen[users][:, :items]

        seen, targets, candidates = rows_of(history), rows_of(held), None
        if held.negatives is not None:
            candidates = (rows_of(held.negatives) + targets).sign() > seen
        inputs = history.ratings if rated else history.weighted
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
            listing = getattr(scorer, "for_lists", scorer)  # if it ranks by more than it predicts
            lists = self._rank_candidates(listing, self.candidates, targets, k)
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


def require_rankable(method: Method, held: HeldOut) -> None:
    """Refuses a cold protocol under which a method's lists would say nothing about it."""
    if held.cold == "rows":
        raise InputError(
            "The new ids of cold_rows are in no catalogue, so it tests only predicted ratings. "
            "Use a method such as accm with no cutoffs, or the protocol cold_users."
        )
    if held.cold is None or method.predicts_ratings:  # the bias estimate needs no history
        return
    if held.cold == "items":
        raise InputError(
            f"{method.name} can find only items that it was trained on, and cold_items tests the "
            "others. Use accm, or another protocol."
        )
    if isinstance(method, Blend):
        for member in method.members_for(held.history):
            require_rankable(member, held)
    elif method.is_personalised and "user" not in feature_sides(method):
        raise InputError(
            f"{method.name} needs a history, and the users of cold_users have none. Use popular, "
            "accm, or multvae with user_features=true, or else the protocol held_out_users."
        )


def _falling(scores: np.ndarray) -> np.ndarray:
    """32-bit whole numbers that rise as float32 scores fall. One such key sorts much faster."""
    bits = scores.view(np.int32).astype(np.int64)
    return 2**31 - 1 - np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
