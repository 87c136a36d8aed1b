"""Boosted trees that judge a click by its behaviour, cross-fitted by person.

The features follow Lu, Zhang and Ma (SIGIR 2018). No settings of their trees are known, so this is
a reconstruction.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from rcf_jax.data.click_log import ClickLog
from rcf_jax.metrics import detection

FOLDS = 5


class Judged(NamedTuple):
    """Each click's log-odds of being liked, and the AUC that is lost without each measure."""

    log_odds: np.ndarray
    importances: pd.Series


def features(log: ClickLog) -> np.ndarray:
    """float32 [clicks, measures, views]. Ids are no feature, or the trees would recommend.

    The views of a measure are its quantile, how far that is above the user's mean and above the
    item's, and with times its value at the user's previous click and its mean over earlier ones.
    """
    rows, columns = log.rows, log.behaviour.shape[1]
    keys = [rows.item, rows.user] if rows.time is None else [rows.item, rows.time, rows.user]
    order = np.lexsort(keys)
    user, item = rows.user[order], rows.item[order]
    found = np.empty((len(rows), columns, 3 if rows.time is None else 5), np.float32)
    for at in range(columns):
        # Quantiles have no unit, and a tab that was left open overnight moves no mean.
        level = pd.Series(log.behaviour.iloc[:, at].to_numpy()[order]).rank(pct=True)
        views = [level, *(level - level.groupby(ids).transform("mean") for ids in (user, item))]
        if rows.time is not None:
            previous = level.groupby(user).shift()
            totals, counts = (x.groupby(user).cumsum() for x in (previous.fillna(0), previous > 0))
            views += [previous, totals / counts]
        found[order, at] = np.stack(views, axis=1)
    return found


def folds_by_person(log: ClickLog, rng: np.random.Generator) -> np.ndarray:
    """Each click's fold. Those who liked something and disliked something are dealt out first."""
    users = log.rows.shape[0]
    likes, dislikes = (np.bincount(log.rows.user, log.liked == x, users) > 0 for x in (1, 0))
    order = np.lexsort([rng.random(users), likes, likes.astype(int) + dislikes])
    return (np.argsort(order) % FOLDS)[log.rows.user]


def judge(log: ClickLog, folds: np.ndarray, rng: np.random.Generator) -> Judged:
    """Judges each click by trees that saw no answer of its fold."""
    inputs, is_labelled = features(log), ~np.isnan(log.liked)
    log_odds = np.empty(len(folds))
    shuffled = np.empty((inputs.shape[1], is_labelled.sum()))
    for fold in range(FOLDS):
        inside = folds == fold
        trees = _grown(inputs[is_labelled & ~inside], log.liked[is_labelled & ~inside])
        log_odds[inside] = trees(inputs[inside])
        held = inputs[is_labelled & inside]
        for at in range(inputs.shape[1]):
            mixed = held.copy()
            mixed[:, at] = rng.permutation(held[:, at])
            shuffled[at, inside[is_labelled]] = trees(mixed)
    liked = log.liked[is_labelled]
    whole = detection.auc(liked, log_odds[is_labelled])
    lost = [whole - detection.auc(liked, scores) for scores in shuffled]
    importances = pd.Series(lost, log.behaviour.columns, name="auc_lost")
    return Judged(log_odds, importances.sort_values(ascending=False))


def calibrated(log_odds: np.ndarray, liked: np.ndarray) -> np.ndarray:
    """Probabilities by Platt's scaling, since trees that had few answers are too sure."""
    from sklearn import linear_model

    known = ~np.isnan(liked)
    line = linear_model.LogisticRegression().fit(log_odds[known, None], liked[known])
    return line.predict_proba(log_odds[:, None])[:, 1]


def _grown(inputs: np.ndarray, liked: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from features to log-odds."""
    from sklearn import ensemble

    model = ensemble.HistGradientBoostingClassifier(
        max_depth=3,
        max_iter=100,
        learning_rate=0.05,
        min_samples_leaf=int(np.clip(len(liked) // 20, 5, 100)),
        max_bins=64,
        early_stopping=False,
        random_state=0,
    )
    inputs = np.where(np.isnan(inputs).all(axis=0), 0, inputs)  # an empty feature has no bins
    model.fit(inputs.reshape(len(inputs), -1), liked)
    return lambda inputs: model.decision_function(inputs.reshape(len(inputs), -1))
