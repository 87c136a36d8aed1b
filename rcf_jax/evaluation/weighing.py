"""Choosing a blend's weights on validation. Members score the rows once, for all candidates."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from rcf_jax.evaluation.ranking import RankingTask
from rcf_jax.evaluation.validation import CUTOFF, Goal, Judge
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.methods.blend import Blend
from rcf_jax.objectives.losses import Params

Shares = tuple[int, ...]

_SHARES_PER_MEMBER = 8  # a finer grid would follow the validation rows' noise
_MOVES = (4, 2, 1)


def best_weights(blend: Blend, params: Params, judge: Judge) -> tuple[float, ...]:
    """Weights that sum to 1. The search starts from the best of equal ones and each lone member."""
    count, sign, task = len(blend.members), Goal.of(blend).sign, judge.task
    total = count * _SHARES_PER_MEMBER
    starts = [(_SHARES_PER_MEMBER,) * count, *map(tuple, total * np.eye(count, dtype=int))]
    scorers = [blend.replace(weights=start).scorer(params) for start in starts]
    if not isinstance(task, RankingTask):
        scores = np.stack([task.predictions(alone) for alone in scorers[1:]])
    else:
        pairs = _listed(task, scorers) if task.candidates is None else task.candidates
        judge = Judge(dataclasses.replace(task, candidates=pairs))
        scores = np.stack([alone.score_pairs(task.request, pairs) for alone in scorers[1:]])

    @functools.cache
    def worth(shares: Shares) -> float:
        known: Any = _Known(np.array(shares, np.float32) / np.float32(total) @ scores)
        return sign * judge(known)

    return tuple(round(int(x) / total, 4) for x in _climb(max(starts, key=worth), worth))


@dataclasses.dataclass(frozen=True, eq=False)
class _Known:
    """Stands for a scorer that is asked about only the pairs whose `scores` it holds."""

    scores: np.ndarray

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        return self.scores


def _listed(task: RankingTask, scorers: Sequence[Scorer]) -> sparse.csr_array:
    """The items in any of the scorers' lists. Other weights seldom lift another near the top."""
    shape = task.request.history.shape
    pool = sparse.csr_array(shape, dtype=bool)
    for scorer in scorers:
        lists = task.rank(scorer, CUTOFF).lists
        cells = np.nonzero(lists.used)[0], lists.items[lists.used]
        pool += sparse.csr_array((np.ones(len(cells[0]), bool), cells), shape)
    return pool


def _climb(best: Shares, worth: Callable[[Shares], float]) -> Shares:
    """Moves shares from one member to another while that helps, in ever smaller amounts."""

    def moved(giver: int, taker: int, amount: int) -> Shares:
        change = {giver: -amount, taker: amount}
        return tuple(share + change.get(at, 0) for at, share in enumerate(best))

    ways = list(itertools.permutations(range(len(best)), 2))
    for amount in _MOVES:
        while True:
            near = [moved(giver, taker, amount) for giver, taker in ways if best[giver] >= amount]
            if (found := max([best, *near], key=worth)) == best:
                break
            best = found
    return best
