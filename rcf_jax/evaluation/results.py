"""Testing a fitted model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data.splits import HeldOut, Split
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.evaluation import groups
from rcf_jax.evaluation.ranking import RankingTask, require_rankable
from rcf_jax.evaluation.rating import RatingTask
from rcf_jax.kernels.scoring import Request
from rcf_jax.methods.method import Method
from rcf_jax.metrics import exposure, ranking, rating
from rcf_jax.serving.model import Model
from rcf_jax.settings import checked

CUTOFFS = (10, 20, 50, 100)

Cutoffs = int | Sequence[int | str] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """How a model did on held-out rows.

    Attributes:
        protocol: How the figures were obtained.
        summary: The figures, by names such as "ndcg@10" and "rmse".
        standard_error: Each figure's standard error over users. A Gini has None, as has one user.
        per_user: One row for each user who was evaluated. `activity` is their history's length.
        counts: Users evaluated and skipped, and targets that no list could hold.
        user_features: The attributes that came with the data, after the users' ids.
    """

    protocol: str
    summary: dict[str, float]
    standard_error: dict[str, float | None]
    per_user: pd.DataFrame = dataclasses.field(repr=False)
    counts: dict[str, int]
    user_features: pa.Table | None = dataclasses.field(default=None, repr=False)

    @property
    def main_metric(self) -> str:
        """RMSE, or else NDCG at the shortest cut-off."""
        return next(name for name in self.summary if name.startswith(("rmse", "ndcg@")))

    def by_group(self, metric: str | None = None) -> pd.DataFrame:
        """A metric, by default the main one, for each group by a user attribute or by activity.

        Returns:
            `attribute`, `group`, `users`, the `mean`, and half its 95 % interval as `margin`. Then,
            alike for all groups of an attribute, the `gap` from the highest to the lowest, and
            `p_holm` of the Kruskal-Wallis test, corrected for the number of attributes. A group of
            fewer than ten users has NaN as its mean.
        """
        known = [name for name in self.summary if name in self.per_user]
        if metric is not None and metric not in known:
            raise unknown_name("metric of users", metric, known)
        return groups.audit(self.per_user, metric or self.main_metric, self.user_features)

    @classmethod
    def of(
        cls,
        protocol: str,
        figures: dict[str, tuple[float, float | None]],
        columns: dict[str, Any],
        counts: dict[str, int],
    ) -> "Result":
        summary = {name: value for name, (value, _) in figures.items()}
        errors = {name: error for name, (_, error) in figures.items()}
        return cls(protocol, summary, errors, pd.DataFrame(columns), counts)


def evaluate(
    model: Model,
    split: Split,
    cutoffs: Cutoffs = None,
    *,
    on: str = "test",
    block_size: int | None = None,
) -> Result:
    """Ranks or predicts the held-out rows of `split`, from the histories and masks that it holds.

    Args:
        model: Fitted on `split.train`, or for the test on `split.train_and_validation`.
        split: What `split` returned.
        cutoffs: The list lengths; by default 10, 20, 50 and 100. A model that predicts ratings gets
            RMSE and MAE, and is ranked too only if they are given.
        on: "test" or "validation".
        block_size: Users scored at once. It affects only speed and memory.
    """
    require_split(split)
    if on not in ("test", "validation"):
        raise InputError(f"on={on!r} is not valid: it must be test or validation.")
    held = getattr(split, on)
    refuse_mismatch(model, held, on)
    targets = true_targets(held) if on == "test" else held
    block_size = checked("block_size", block_size, int | None, at_least=1)
    result = _measured(model, targets, split, cutoffs, block_size)
    return dataclasses.replace(result, user_features=split.data.side.user_features)


def _measured(
    model: Model, targets: HeldOut, split: Split, cutoffs: Cutoffs, block_size: int | None
) -> Result:
    if not model.method.predicts_ratings:
        return _ranked(model, targets, split, checked_cutoffs(cutoffs), block_size)
    if targets.min_rating is not None:
        raise InputError("Errors on the high ratings alone would mislead. Leave min_rating out.")
    rated = _rated(model, targets, split.cut)
    if cutoffs is None:
        return rated
    ranked = _ranked(model, targets, split, checked_cutoffs(cutoffs), block_size)
    return Result(
        split.protocol,
        rated.summary | ranked.summary,
        rated.standard_error | ranked.standard_error,
        rated.per_user.merge(ranked.per_user.drop(columns=groups.ACTIVITY), "left", on="user"),
        rated.counts | ranked.counts,
    )


def _rated(model: Model, targets: HeldOut, protocol: str) -> Result:
    task = rating_task(targets, protocol)
    errors, counts = task.errors(model.scorer), task.target_counts
    per_user = {name: rating.by_user(name, errors, counts) for name in rating.ORDERS}
    figures = {
        name: ranking.mean_with_error(rating.influences(name, values, counts))
        for name, values in per_user.items()
    }
    known = targets.history.positives
    users = _users(targets, task.request) | {"ratings": counts}
    of_known_user = users[groups.ACTIVITY].repeat(counts) > 0
    is_cold = ~of_known_user | ~np.isin(task.targets.indices, known.indices)
    totals = {
        "ratings": len(errors),
        "ratings_of_unknown_ids": int(is_cold.sum()),
        "ratings_already_seen": len(targets) - len(errors),
    }
    return Result.of(protocol, figures, users | per_user, totals)


def _ranked(
    model: Model, targets: HeldOut, split: Split, cutoffs: list[int], block_size: int | None
) -> Result:
    require_rankable(model.method, targets)
    if model.reranker is not None:
        require_full_ranking(targets)
    task = ranking_task(targets, split.protocol, model.method.predicts_ratings)
    lists, hits = task.rank(model.ranker, max(cutoffs), block_size)
    per_user, figures, counts = {}, {}, training_counts(split)
    for k in cutoffs:
        for name, metric in ranking.PER_USER.items():
            per_user[f"{name}@{k}"] = metric(hits, task.target_counts, k)
            figures[f"{name}@{k}"] = ranking.mean_with_error(per_user[f"{name}@{k}"])
        shown = lists.items[:, :k], lists.used[:, :k]
        if task.candidates is None:
            figures |= {f"{name}@{k}": x for name, x in exposure.measures(*shown, counts).items()}
        else:  # such lists show what was sampled more than what the model would expose
            figures[f"coverage@{k}"] = ranking.coverage(*shown, len(counts))
    users = _users(targets, task.request) | {"targets": task.target_counts}
    return Result.of(split.protocol, figures, users | per_user, _counts(targets, task))


def _users(targets: HeldOut, request: Request) -> dict[str, Any]:
    ids = targets.user_ids[request.users].to_pandas()
    return {"user": ids, groups.ACTIVITY: np.diff(request.history.indptr)}


def training_counts(split: Split) -> np.ndarray:
    """Each item's popularity, which is the same for a refitted model as for any other."""
    return np.bincount(split.train.positives.indices, minlength=split.train.shape[1])


def require_full_ranking(held: HeldOut) -> None:
    if held.negatives is not None:
        raise InputError(
            "A re-ranker orders the whole catalogue, and this split ranks against a few negatives. "
            "Use a protocol with full ranking."
        )


def require_split(split: object) -> None:
    if not isinstance(split, Split):
        raise InputError(f"Expected a split, not {type(split).__name__}. Pass what rcf.split gave.")


def checked_cutoffs(cutoffs: Cutoffs) -> list[int]:
    cutoffs = CUTOFFS if cutoffs is None else cutoffs
    lengths = checked("cutoffs", cutoffs, tuple[int, ...], at_least=1, below=2**31)
    if not lengths:
        raise InputError("There are no cutoffs. Give at least one list length.")
    return sorted(set(lengths))


def true_targets(test: HeldOut) -> HeldOut:
    """The test rows, less those labelled as false positives."""
    return test if test.label is None else test.take(test.label)


def require_targets(method: Method, targets: HeldOut, protocol: str) -> None:
    """Fails as `evaluate` would, so that a job can do so before it trains."""
    if not method.predicts_ratings:
        require_rankable(method, targets)
    (rating_task if method.predicts_ratings else ranking_task)(targets, protocol)


def rating_task(targets: HeldOut, protocol: str) -> RatingTask:
    if task := RatingTask.of(targets):
        return task
    raise InputError(
        f"There is no held-out rating to predict under {protocol}. "
        "Use more data or another protocol."
    )


def ranking_task(targets: HeldOut, protocol: str, rated: bool = False) -> RankingTask:
    task = RankingTask.of(targets, rated=rated)
    if not len(task):
        raise InputError(
            f"No user has both a history and a held-out row under {protocol}. "
            "Use more data or another protocol."
        )
    reachable, seen = task.request.targets, task.request.excluded
    if reachable is None or not (reachable > seen).nnz:
        raise InputError(
            "Every held-out row is a training row or has an item outside the catalogue, so none "
            "can be found. Check that the right files were given."
        )
    return task


def leaked_rows(model: Model, held: HeldOut) -> int:
    """How many of the held-out rows the model knows. A model of other data is an error."""
    known, history = model.history, held.history
    same_users = known.user_ids.including(history.user_ids) == history.user_ids.including(
        known.user_ids
    )
    if known.item_ids != history.item_ids or not same_users:
        raise InputError("The model was fitted on other data than this split. Fit on split.train.")
    # Pairs that the user's own files put on both sides are masked, so they cannot be hits.
    is_leaked = known.has_pairs(held) & ~history.has_pairs(held) & (held.user < history.shape[0])
    return int(is_leaked.sum())


def refuse_mismatch(model: Model, held: HeldOut, part: str) -> None:
    if leaked := leaked_rows(model, held):
        raise InputError(
            f"The model already knows {leaked:,} of the {part} rows, so its figures would be "
            "inflated. Fit it on split.train."
        )


def _counts(targets: HeldOut, task: RankingTask) -> dict[str, int]:
    with_target = np.diff(targets.seen.indptr) > 0
    with_history = np.flatnonzero(np.diff(targets.history.seen.indptr))
    evaluated = targets.take(np.isin(targets.user, task.request.users))
    return {
        "users": len(task),
        "users_without_target": int(np.count_nonzero(~with_target[with_history])),
        "users_without_history": int(with_target.sum()) - len(task),
        "targets": len(evaluated),
        "targets_outside_catalogue": int((evaluated.item >= targets.history.shape[1]).sum()),
        "targets_already_seen": int(targets.history.has_pairs(evaluated).sum()),
    }
