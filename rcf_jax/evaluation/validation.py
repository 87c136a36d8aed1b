"""The one figure by which a method's settings and stopping point are chosen."""

import dataclasses
from typing import NamedTuple

from rcf_jax.data.splits import HeldOut
from rcf_jax.evaluation.ranking import RankingTask, require_rankable
from rcf_jax.evaluation.rating import RatingTask
from rcf_jax.kernels.scoring import Scorer
from rcf_jax.methods.method import Method
from rcf_jax.metrics import ranking, rating

CUTOFF = 100
_MAX_USERS = 10_000


class Goal(NamedTuple):
    """A metric, and 1 if more of it is better or −1 if less is."""

    metric: str
    sign: int

    @classmethod
    def of(cls, method: Method) -> "Goal":
        metric = "rmse" if method.predicts_ratings else f"ndcg@{CUTOFF}"
        return cls(metric, rating.sign_of(metric))


@dataclasses.dataclass(frozen=True, eq=False)
class Judge:
    """From a scorer to the goal's figure on some held-out rows."""

    task: RankingTask | RatingTask

    def __call__(self, scorer: Scorer) -> float:
        task = self.task
        if isinstance(task, RatingTask):
            return rating.overall("rmse", task.errors(scorer))
        return float(
            ranking.ndcg(task.rank(scorer, CUTOFF).hits, task.target_counts, CUTOFF).mean()
        )


def judge_of(method: Method, held: HeldOut) -> Judge | None:
    """None if there is nothing to score."""
    if not method.predicts_ratings:
        require_rankable(method, held)
    task = (RatingTask if method.predicts_ratings else RankingTask).of(held, _MAX_USERS)
    return Judge(task) if task else None
