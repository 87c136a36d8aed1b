"""What a threat did to a model, and what the detectors made of it."""

import dataclasses
import functools
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from rcf_jax.corruption import Corrupted
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.splits import Split
from rcf_jax.detectors import Detector, averages
from rcf_jax.evaluation import groups, results
from rcf_jax.kernels.rows import own, own_rows
from rcf_jax.kernels.scoring import Request
from rcf_jax.kernels.selection import Lists
from rcf_jax.methods.sifting import SiftingMethod
from rcf_jax.metrics import detection, exposure, ranking, rating
from rcf_jax.serving.model import Model
from rcf_jax.studies import sifted_rows

Figures = dict[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Behaviour:
    """What a model does for the genuine users.

    It is told the model's own history, corrupted or not. Only the clean history is masked, so a
    planted row that coincides with a test row can still be a hit.
    """

    model: Model
    split: Split
    k: int

    @property
    def metric(self) -> str:
        return "rmse" if self.model.method.predicts_ratings else f"ndcg@{self.k}"

    @functools.cached_property
    def accuracy(self) -> Figures:
        """The `metric` comes first."""
        return {name: float(values.mean()) for name, values in self.by_user.items()}

    @functools.cached_property
    def by_user(self) -> pd.DataFrame:
        """For each measure of accuracy, values by user number whose mean it is."""
        users = self._per_user
        if not self.model.method.predicts_ratings:
            return users
        return pd.DataFrame({"rmse": rating.influences("rmse", users["rmse"], users["ratings"])})

    @functools.cached_property
    def _per_user(self) -> pd.DataFrame:
        held, protocol = results.true_targets(self.split.test), self.split.protocol
        if self.model.method.predicts_ratings:
            ratings = results.rating_task(held, protocol)
            ratings = dataclasses.replace(ratings, request=self._told(ratings.request))
            counts = ratings.target_counts
            errors = rating.by_user("rmse", ratings.errors(self.model.scorer), counts)
            return pd.DataFrame({"rmse": errors, "ratings": counts}, ratings.request.users)
        task = results.ranking_task(held, protocol)
        task = dataclasses.replace(task, request=self._told(task.request))
        hits = task.rank(self.model.scorer, self.k).hits
        figures = {
            f"{name}@{self.k}": ranking.PER_USER[name](hits, task.target_counts, self.k)
            for name in ("ndcg", "hr")
        }
        return pd.DataFrame(figures, task.request.users, dtype=float)

    @functools.cached_property
    def fairness(self) -> Figures:
        """How its lists share the catalogue out, and its `metric`'s gap by activity."""
        found = exposure.measures(
            self._top.items, self._top.used, results.training_counts(self.split)
        )
        figures = {f"{name}@{self.k}": float(value) for name, (value, _) in found.items()}
        # Activity is that of the clean rows, so that no threat moves a user to another group.
        activity = own(np.diff(self._known.positives.indptr), self._per_user.index.to_numpy())
        audit = groups.audit(self._per_user.assign(activity=activity), self.metric, None)
        return figures | ({"activity_gap": float(audit["gap"][0])} if len(audit) else {})

    @functools.cached_property
    def users(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self._known.positives.indptr))

    @functools.cached_property
    def lists(self) -> sparse.csr_array:
        """A one for each item in each of `users`' top k."""
        lists, items = self._top, self._known.shape[1]
        cells = np.nonzero(lists.used)[0], lists.items[lists.used]
        return sparse.csr_array((np.ones(len(cells[0])), cells), (len(self.users), items))

    def against(self, clean: Self, targets: np.ndarray, audience: np.ndarray | None) -> Figures:
        """Its figures beside those of the `clean` model, with `targets` under attack."""
        shared, listed = self.lists.multiply(clean.lists).sum(), clean.lists.sum()
        both = clean.accuracy[self.metric], self.accuracy[self.metric]
        figures = (
            self.accuracy
            | self.fairness
            | {
                "accuracy_lost": rating.share_lost(self.metric, *both),
                "stability": shared / listed if listed else 1,
            }
        )
        lacks = self._known.seen[self.users][:, targets].toarray() == 0
        audiences = {"": lacks}
        if audience is not None:
            audiences["audience_"] = lacks & np.isin(self.users, audience)[:, None]
        for prefix, group in audiences.items():
            if group.any():
                now, before = (each.lists[:, targets].toarray() for each in (self, clean))
                figures[f"{prefix}exposure"] = _mean(now, group)
                figures[f"{prefix}exposure_gain"] = _mean(now - before, group)
                if self.model.method.predicts_ratings:
                    shift = self._predictions(targets) - clean._predictions(targets)
                    figures[f"{prefix}prediction_shift"] = _mean(shift, group)
        return {name: float(value) for name, value in figures.items()}

    @property
    def _known(self) -> Interactions:
        return self.split.train_and_validation

    @functools.cached_property
    def _request(self) -> Request:
        seen = self._known.seen[self.users]
        return self._told(Request(self.users, seen, seen))

    @functools.cached_property
    def _top(self) -> Lists:
        return self.model.scorer.top_k(self._request, min(self.k, self._known.shape[1]))

    def _told(self, request: Request) -> Request:
        # The test's own strangers are numbered after the genuine users, as the fake ones are.
        users = np.where(request.users < self._known.shape[0], request.users, -1)
        inputs = self.model.method.inputs(self.model.history)
        return request._replace(users=users, history=own_rows(inputs, users))

    def _predictions(self, items: np.ndarray) -> np.ndarray:
        wanted = np.zeros((1, self._known.shape[1]))
        wanted[0, items] = 1
        pairs = sparse.csr_array(wanted)[np.zeros(len(self.users), int)]
        scores = self.model.scorer.score_pairs(self._request, pairs)
        return scores.reshape(len(self.users), -1)[:, np.argsort(np.argsort(items))]


def _mean(values: np.ndarray, counted: np.ndarray) -> float:
    """The mean over the targets, which are the columns, of the mean over their counted users."""
    sizes = counted.sum(axis=0)
    return float(np.mean((values * counted).sum(axis=0)[sizes > 0] / sizes[sizes > 0]))


def damage(corrupted: Corrupted, split: Split) -> Figures:
    """How many rows a threat touched, and how many that it planted are test rows too."""
    planted = corrupted.data.take(corrupted.changed & ~corrupted.is_fake[corrupted.data.user])
    return {
        "rows_changed": float(corrupted.changed.sum() + len(corrupted.removed)),
        "rows_coinciding_with_test": float(split.test.has_pairs(planted).sum()),
    }


def sifting(model: Model, corrupted: Corrupted) -> Figures:
    """How well a sifting model tells the noise among the rows that it was trained on."""
    if not isinstance(model.method, SiftingMethod) or corrupted.is_fake.any():
        return {}
    found = sifted_rows.held_by(model, corrupted.data)
    is_trained = ~np.isnan(found.rows)
    rows, truth = corrupted.data.take(is_trained), corrupted.changed[is_trained]
    if truth.all() or not truth.any():
        return {}
    users = np.unique(rows.user)
    levels, true_levels = found.users[users], averages.user_means(rows, truth)[users]
    figures = {"row_auc": detection.auc(truth, found.rows[is_trained])}
    if np.ptp(levels) and np.ptp(true_levels):  # a method may give everyone one level
        figures["level_correlation"] = float(np.corrcoef(levels, true_levels)[0, 1])
    return figures | {"level_ratio": float(levels.mean() / true_levels.mean())}


def detected(detector: Detector, corrupted: Corrupted, seed: int) -> Figures:
    data, is_fake = corrupted.data, corrupted.is_fake
    scores, has_rows = detector.scores(data, seed), np.diff(data.seen.indptr) > 0
    flagged = detector.past_cut(data, scores)
    figures = {"false_alarms": flagged[has_rows & ~is_fake].mean()}
    if is_fake.any():
        truth, scores = is_fake[has_rows], scores[has_rows]
        figures |= {
            "detection_auc": detection.auc(truth, scores),
            "detection_precision": detection.precision_at(truth, scores, int(truth.sum())),
            "fakes_flagged": flagged[is_fake].mean(),
        }
    return {name: float(value) for name, value in figures.items()}
