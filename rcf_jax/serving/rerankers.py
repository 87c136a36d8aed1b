"""Re-rankers, which reorder any model's best items for the sake of rare items or of users."""

import abc
import dataclasses
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from rcf_jax.kernels.rows import with_values
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.kernels.selection import Lists
from rcf_jax.metrics import exposure, ranking
from rcf_jax.registers import name_in
from rcf_jax.serving import pools
from rcf_jax.settings import Settings, named, setting

Arrays = dict[str, np.ndarray]

_CELLS_PER_PART = 2**22


class Candidates(NamedTuple):
    """Some users' pools, and their histories."""

    pool: Lists
    history: sparse.csr_array

    @property
    def activity(self) -> np.ndarray:
        return np.diff(self.history.indptr)


class Rule(Settings, abc.ABC):
    """A re-ranker's settings. A strength of None is still to be chosen on validation.

    Attributes:
        k: The length of the lists that it is set for. It serves any other too.
        max_loss: The share of NDCG@k that the choice may cost on validation.
        pool: How many of a user's best items are reordered.
        strength: How much exposure counts. 0 leaves the lists as they are.
    """

    strengths: ClassVar[tuple[float, ...]]

    k: int = setting(10, at_least=1, below=2**31)
    max_loss: float = setting(0.03, at_least=0, below=1)
    pool: int = setting(100, at_least=1, below=2**31)
    strength: float | None = setting(None, at_least=0, below=100)

    @property
    def name(self) -> str:
        return str(name_in(RERANKERS, type(self)))

    @property
    def variants(self) -> list[Self]:
        """The settings to try each of the `strengths` under."""
        return [self]

    def learned(self, candidates: Candidates, hits: np.ndarray, targets: np.ndarray) -> Arrays:
        """What it takes from the validation rows, whatever the strengths."""
        return {}

    @abc.abstractmethod
    def settled(self, learned: Arrays, candidates: Candidates, counts: np.ndarray) -> Arrays:
        """All that `order` needs for users like these. `counts` are the items' training users."""

    @abc.abstractmethod
    def order(self, arrays: Arrays, candidates: Candidates, k: int) -> np.ndarray:
        """[users, k] The places of each pool to list."""


class XQuAD(Rule):
    """xQuAD for the long tail (Abdollahpouri, Burke and Mobasher, 2019).

    Each place goes to the largest (1 − λ)·score + λ·π·D. π is the share of the user's history in
    the item's class, head or tail, and D is how far the list so far lacks that class.

    Attributes:
        strength: λ, below 1.
        form: D is 1 less the class's share of the list if "smooth", and else 1 until it has any.
    """

    strengths = (0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)

    strength: float | None = setting(None, at_least=0, below=1)
    form: Literal["smooth", "binary"] = "smooth"

    def settled(self, learned: Arrays, candidates: Candidates, counts: np.ndarray) -> Arrays:
        return {"is_tail": exposure.long_tail(counts)}

    def order(self, arrays: Arrays, candidates: Candidates, k: int) -> np.ndarray:
        (pool, history), is_tail = candidates, arrays["is_tail"]
        in_tail = with_values(history, is_tail[history.indices]).sum(axis=1)
        leaning = in_tail / np.maximum(candidates.activity, 1)
        return pools.xquad(pool, is_tail, leaning, self.strength or 0, self.form == "smooth", k)


class TwoSided(Rule):
    """Lists in the order of r / q^θ + b, a reconstruction after CPFair (Naghiaei et al., 2022).

    r is an item's relevance as calibrated on validation, q is its mean over the user's first k
    places, and b is the item's bonus. So the better a user is served, the more a bonus sways their
    list, and they bear the cost of exposure.

    Attributes:
        strength: The largest bonus. The mean of q is 1.
        user_strength: θ. At 0 all users would give up the same amount, and at 1 the same share.
        bonus: "exposure" gives each item its own, by `pools.bonuses`. "tail" gives the whole
            strength to every item of the long tail, as the paper does.
    """

    strengths = (0.2, 0.4, 0.6, 0.8, 1, 1.4, 2, 3, 5)

    pool: int = setting(500, at_least=1, below=2**31)
    user_strength: float | None = setting(None, at_least=0, below=10)
    bonus: Literal["exposure", "tail"] = "exposure"

    @property
    def variants(self) -> list[Self]:
        tried = (1, 2) if self.user_strength is None else [self.user_strength]
        return [self.replace(user_strength=theta) for theta in tried]

    def learned(self, candidates: Candidates, hits: np.ndarray, targets: np.ndarray) -> Arrays:
        worth = ranking.ndcg(np.ones((len(targets), 1), bool), targets, self.k)
        gains = hits * worth[:, None]
        return {"calibration": pools.calibrate(candidates.pool, candidates.activity, gains, self.k)}

    def settled(self, learned: Arrays, candidates: Candidates, counts: np.ndarray) -> Arrays:
        strength = self.strength or 0
        if self.bonus == "tail":
            return learned | {"bonuses": np.float32(strength) * exposure.long_tail(counts)}
        values = self._values(learned, candidates)
        found = pools.bonuses(candidates.pool, values, strength, self.k, len(counts))
        return learned | {"bonuses": found}

    def order(self, arrays: Arrays, candidates: Candidates, k: int) -> np.ndarray:
        values = self._values(arrays, candidates) + arrays["bonuses"][candidates.pool.items]
        return pools.best(values, candidates.pool.used, k)

    def _values(self, arrays: Arrays, candidates: Candidates) -> np.ndarray:
        values = pools.relevance(candidates.pool, candidates.activity, arrays["calibration"])
        return values / values[:, : self.k].mean(axis=1, keepdims=True) ** (self.user_strength or 0)


RERANKERS: dict[str, type[Rule]] = {"xquad": XQuAD, "two_sided": TwoSided}


def rule_of(reranker: str | Rule, settings: dict[str, Any]) -> Rule:
    """From a name, which settings may follow as in "xquad:strength=0.5"."""
    return named(RERANKERS, "re-ranker", reranker, settings)


@dataclasses.dataclass(frozen=True, eq=False)
class Reranker:
    """A rule whose strengths are set, with the arrays that it needs."""

    rule: Rule
    arrays: Arrays = dataclasses.field(repr=False)

    @classmethod
    def restored(cls, described: dict[str, Any] | None, arrays: Arrays) -> Self | None:
        if described is None:
            return None
        return cls(rule_of(described["name"], described["settings"]), arrays)

    @property
    def described(self) -> dict[str, Any]:
        return {"name": self.rule.name, "settings": self.rule.settings}

    def over(self, scorer: Scorer) -> Scorer:
        return _Reranked(self, scorer)


@dataclasses.dataclass(frozen=True, eq=False)
class _Reranked:
    """The lists of `base` in a new order. Each item keeps its score."""

    reranker: Reranker
    base: Scorer

    def top_k(self, request: Request, k: int, block_size: int | None = None) -> Lists:
        """Past the pool, a list goes on in the order of the scores."""
        rule, lists = self.reranker.rule, Lists.empty(len(request.users), k)
        depth = max(min(rule.pool, request.history.shape[1]), k)
        size = max(_CELLS_PER_PART // depth, 1)
        for start in range(0, len(request.users), size):
            part = _part(request, span := slice(start, start + size))
            found = self.base.top_k(part, depth, block_size)
            pool = Lists(*(each[:, : min(rule.pool, part.history.shape[1])] for each in found))
            first = rule.order(self.reranker.arrays, Candidates(pool, part.history), k)
            order = np.tile(np.arange(k), (len(first), 1))
            order[:, : first.shape[1]] = first
            lists.scores[span], lists.items[span] = pools.taken(found, order)
        return lists

    def score_pairs(self, request: Request, pairs: sparse.csr_array) -> np.ndarray:
        return self.base.score_pairs(request, pairs)


def _part(request: Request, span: slice) -> Request:
    by_user = {name: getattr(request, name) for name in ("users", "history", "excluded", "targets")}
    return request._replace(**{name: x[span] for name, x in by_user.items() if x is not None})
