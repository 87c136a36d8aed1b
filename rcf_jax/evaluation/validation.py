"""The one figure by which a method's settings and stopping point are chosen."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from rcf_jax.data.splits import HeldOut
from rcf_jax.evaluation.ranking import RankingTask
from rcf_jax.evaluation.rating import RatingTask
from rcf_jax.kernels.scoring import Scorer
from rcf_jax.methods.method import Method
from rcf_jax.metrics import ranking, rating

Judge = Callable[[Scorer], float]

_CUTOFF = 100
_MAX_USERS = 10_000


class Goal(NamedTuple):
    """A metric, and 1 if more of it is better or −1 if less is."""

    metric: str
    sign: int

    @classmethod
    def of(cls, method: Method) -> "Goal":
        metric = "rmse" if method.predicts_ratings else f"ndcg@{_CUTOFF}"
        return cls(metric, rating.sign_of(metric))


def judge_of(method: Method, held: HeldOut) -> Judge | None:
    """From a scorer to the method's goal on `held`, or None if there is nothing to score."""
    if method.predicts_ratings:
        ratings = RatingTask.of(held, _MAX_USERS)
        return functools.partial(_rmse, ratings) if ratings else None
    lists = RankingTask.of(held, _MAX_USERS)
    return functools.partial(_ndcg, lists) if lists else None


def _rmse(task: RatingTask, scorer: Scorer) -> float:
    return rating.overall("rmse", task.errors(scorer))


def _ndcg(task: RankingTask, scorer: Scorer) -> float:
    return float(ranking.ndcg(task.rank(scorer, _CUTOFF).hits, task.target_counts, _CUTOFF).mean())
