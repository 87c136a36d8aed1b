"""`rerank`: setting a re-ranker on validation rows, and the trade that it was chosen from."""

import dataclasses
import logging
import warnings
from typing import Any

import numpy as np
import pandas as pd

from rcf_jax.data import sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.evaluation import groups, results
from rcf_jax.evaluation.ranking import RankingTask
from rcf_jax.fitting import Trainer
from rcf_jax.kernels.scoring import Request
from rcf_jax.metrics import exposure, ranking
from rcf_jax.reports import summary
from rcf_jax.serving import pools
from rcf_jax.serving.model import Model
from rcf_jax.serving.rerankers import Arrays, Candidates, Reranker, Rule, rule_of
from rcf_jax.settings import rounded
from rcf_jax.training import hosts

_log = logging.getLogger("rcf_jax")

_MAX_CELLS = 5_000_000  # of all pools together, beyond which users are sampled
_LOSS_SHOWN = 0.1  # a sweep goes at least this far, so that the plot shows the price of more
_HALVINGS = 2

Point = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Reranking:
    """A re-ranker that was set on validation.

    Attributes:
        model: The model with the re-ranker. `model.reranker.rule` has the strengths.
        curve: A row for each setting tried, after one for the model's own lists, with its figures
            on validation and whether it was `chosen`.
    """

    model: Model
    curve: pd.DataFrame = dataclasses.field(repr=False)


def rerank(
    model: Model,
    split: Split,
    reranker: str | Rule = "two_sided",
    *,
    progress: bool = True,
    **settings: Any,
) -> Reranking:
    """Gives `model` the fairest re-ranker that costs at most `max_loss` of NDCG on validation.

    Args:
        model: Fitted on rows of `split`. If it knows the validation rows, a twin is trained
            without them, and the choice is made on the twin's lists.
        split: What `split` returned. Its test rows are never read.
        reranker: "two_sided" or "xquad".
        progress: As for `fit`.
        **settings: The re-ranker's, such as `k`, `max_loss` and `strength`.
    """
    if not isinstance(model, Model):
        raise InputError(f"Cannot re-rank a {type(model).__name__}. Pass what rcf.fit gave.")
    results.require_split(split)
    rule = rule_of(reranker, settings)
    task = validation_task(rule, split, model.method.predicts_ratings)
    judged = model
    if results.leaked_rows(model, split.validation):
        _log.info("Training %s without the validation rows, for the re-ranker.", model.method.name)
        trainer = Trainer(seed=model.training["seed"], progress=progress)
        judged = trainer.replay(model.method, model.training["stops"], split.train)

    counts = results.training_counts(split)
    pool, hits = task.rank(judged.scorer, rule.pool)
    if not hits[:, : rule.k].any():
        raise InputError(
            f"No validation row is in a list of {rule.k}, so the cost of re-ranking cannot be "
            "measured. Use a better model, more data or a larger k."
        )
    validation = Candidates(pool, task.request.history), hits, task.target_counts
    learned = rule.learned(*validation)
    points = _Sweep(*validation, counts, learned).points(rule)
    rules, curve = list(points), pd.DataFrame(points.values())
    chosen = hosts.agreed(_fairest(curve, rule))
    curve["chosen"] = curve.index == chosen
    if not chosen and rule.strength is None:
        warnings.warn(
            f"No setting of {rule.name} is fairer and surely within max_loss={rule.max_loss:g}, so "
            "the lists stay as they are. Raise max_loss, or give a strength.",
            stacklevel=2,
        )

    # The lists that will be served differ from validation's, and bonuses need no labels.
    served = _candidates(model, model.history.union(split.train_and_validation), rule)
    found = Reranker(rules[chosen], rules[chosen].settled(learned, served, counts))
    training = model.training | {"reranking": summary.records(curve)}
    return Reranking(dataclasses.replace(model, reranker=found, training=training), curve)


def validation_task(rule: Rule, split: Split, rated: bool) -> RankingTask:
    """It fails as `rerank` would, so that a job can do so before it trains."""
    results.require_full_ranking(split.validation)
    if split.validation.cold:
        raise InputError(
            "A re-ranker is set on ids with a history. Use a protocol that is not cold."
        )
    if rule.pool < rule.k:
        raise InputError(f"A pool of {rule.pool} cannot fill a list of {rule.k}. Raise pool.")
    if task := RankingTask.of(split.validation, _most_users(rule, split.train), rated):
        return task
    raise InputError(
        f"{split.protocol} leaves no validation rows to set a re-ranker on. Use another protocol."
    )


def record(model: Model, split: Split) -> dict[str, Any]:
    """A model's re-ranker, its curve, and the test before and after it, as JSON values."""
    assert model.reranker is not None
    k = model.reranker.rule.k

    def tested(model: Model) -> dict[str, float]:
        result = results.evaluate(model, split, k)
        found = {f"{x}@{k}": result.summary[f"{x}@{k}"] for x in ("ndcg", *exposure.MEASURES)}
        users = result.per_user.dropna()
        gap = groups.activity_gap(users[f"ndcg@{k}"], users[groups.ACTIVITY])
        return found | ({} if np.isnan(gap) else {"user_gap": gap})

    before, after = map(tested, (dataclasses.replace(model, reranker=None), model))
    curve = model.training["reranking"]
    return model.reranker.described | {"before": before, "after": after, "curve": curve}


@dataclasses.dataclass(frozen=True, eq=False)
class _Sweep:
    """The validation users' pools, which are scored once for all the settings."""

    candidates: Candidates
    hits: np.ndarray
    targets: np.ndarray
    counts: np.ndarray
    learned: Arrays

    def points(self, given: Rule) -> dict[Rule, Point]:
        off = given.variants[0].replace(strength=0)
        points = {off: self._point(off)}
        for variant in given.variants if given.strength != 0 else ():
            tried = (
                self._climbed(variant)
                if given.strength is None
                else {variant: self._point(variant)}
            )
            points |= sorted(tried.items(), key=lambda pair: pair[1]["strength"])
        return points

    def _climbed(self, variant: Rule) -> dict[Rule, Point]:
        """Raises the strength until it costs too much, and then closes in on `max_loss`."""
        tried: dict[Rule, Point] = {}

        def point_at(strength: float) -> Point:
            rule = variant.replace(strength=rounded(strength))
            return tried.setdefault(rule, self._point(rule))

        for strength in variant.strengths:
            if point_at(strength)["loss"] > max(_LOSS_SHOWN, variant.max_loss):
                break
        for _ in range(_HALVINGS):
            fits = {x["strength"]: _worst_loss(x) <= variant.max_loss for x in tried.values()}
            low = max((strength for strength in fits if fits[strength]), default=0)
            if higher := [strength for strength in fits if strength > low]:
                point_at((low + min(higher)) / 2)
        return tried

    def _point(self, rule: Rule) -> Point:
        arrays = rule.settled(self.learned, self.candidates, self.counts)
        order = rule.order(arrays, self.candidates, rule.k)
        lists, hits = (
            pools.taken(self.candidates.pool, order),
            np.take_along_axis(self.hits, order, 1),
        )
        before, after = (ranking.ndcg(each, self.targets, rule.k) for each in (self.hits, hits))
        loss, error = ranking.mean_with_error((before - after) / before.mean())
        grouping = groups.by_activity(self.candidates.activity)
        shown = exposure.measures(lists.items, lists.used, self.counts)
        return {name: at for name, at in rule.settings.items() if name.endswith("strength")} | {
            "ndcg": after.mean(),
            "loss": loss,
            "loss_error": error or 0.0,
            "user_gap": groups.activity_gap(after, self.candidates.activity),
            "user_gini": exposure.gini(grouping.means(after)),
            **{name: value for name, (value, _) in shown.items()},
        }


def _fairest(curve: pd.DataFrame, given: Rule) -> int:
    """The most even exposure within `max_loss`. Any rise in the users' Gini counts against it."""
    allowed = curve.iloc[1:] if given.strength else curve
    worst, rise = _worst_loss(allowed), (curve["user_gini"] - curve["user_gini"][0]).clip(0)
    within = allowed[worst <= max(given.max_loss, worst.min())]
    return int((within["exposure_gini"] + rise).idxmin())


def _worst_loss(point: Any) -> Any:
    """The margin is for having tried many settings on one sample of users."""
    return point["loss"] + point["loss_error"]


def _candidates(model: Model, history: Interactions, rule: Rule) -> Candidates:
    users = np.flatnonzero(np.diff(history.positives.indptr))
    users = sampling.spread(users, _most_users(rule, history))
    request = Request(users, model.method.inputs(history)[users], history.seen[users])
    pool = model.scorer.top_k(request, min(rule.pool, history.shape[1]))
    return Candidates(pool, request.history)


def _most_users(rule: Rule, data: Interactions) -> int:
    return max(_MAX_CELLS // min(rule.pool, data.shape[1]), 1)
