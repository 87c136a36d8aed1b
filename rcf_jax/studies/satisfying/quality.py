"""How well clicks are judged on people whose answers were held out, beside two simple rules."""

import numpy as np
import pandas as pd

from rcf_jax.data.click_log import ClickLog
from rcf_jax.metrics import detection
from rcf_jax.metrics.significance import Estimate

TREES, EVERY_CLICK, NO_CLICK = "trees", "every click is liked", "no click is liked"
THRESHOLD = "dwell threshold"


def quality(log: ClickLog, folds: np.ndarray, log_odds: np.ndarray) -> pd.DataFrame:
    """AUC, accuracy and F1 of each rule. The threshold's AUC is that of the dwell time itself."""
    known = ~np.isnan(log.liked)
    liked, folds, flat = log.liked[known] == 1, folds[known], np.zeros(known.sum())
    rules = {TREES: (log_odds[known], log_odds[known] > 0)}
    if log.dwell is not None:
        dwell = dwell_times(log)[known]
        cuts = [
            best_threshold(dwell[folds != x], liked[folds != x]) for x in range(folds.max() + 1)
        ]
        rules[THRESHOLD] = dwell, dwell >= np.take(cuts, folds)
    rules |= {EVERY_CLICK: (flat, flat == 0), NO_CLICK: (flat, flat != 0)}
    figures = {
        name: {
            "auc": detection.auc(liked, scores),
            "accuracy": np.mean(guess == liked),
            "f1": 2 * np.sum(guess & liked) / (guess.sum() + liked.sum()),
        }
        for name, (scores, guess) in rules.items()
    }
    return pd.DataFrame.from_dict(figures, orient="index").rename_axis("rule")


def dwell_times(log: ClickLog) -> np.ndarray:
    """With the median where one is missing."""
    dwell = log.behaviour[log.dwell]
    return dwell.fillna(dwell.median()).fillna(0).to_numpy()


def best_threshold(dwell: np.ndarray, liked: np.ndarray) -> float:
    """The dwell time from which calling a click liked is most often right."""
    from sklearn import metrics

    false_share, true_share, cuts = metrics.roc_curve(liked, dwell)
    return float(cuts[np.argmax(true_share * liked.mean() - false_share * (1 - liked.mean()))])


def edge_over_chance(liked: np.ndarray, scores: np.ndarray, person: np.ndarray) -> Estimate:
    """AUC − ½, with DeLong's standard error summed by person, whose clicks are not independent."""
    judged, likes, dislikes = pd.Series(scores), liked.sum(), (~liked).sum()
    others_below = (judged.rank() - judged.groupby(liked).rank()).to_numpy()
    won = np.where(liked, others_below / dislikes, 1 - others_below / likes)
    auc = won[liked].mean()
    shares = pd.Series((won - auc) / np.where(liked, likes, dislikes)).groupby(person).sum()
    people = len(shares)
    return Estimate(auc - 0.5, np.sqrt((shares**2).sum() * people / (people - 1)), people - 1)
