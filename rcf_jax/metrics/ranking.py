"""Ranking metrics at one cut-off k.

Each takes `hits`, [users, places] bool, whether each place of a list holds a target; `targets`,
[users], how many targets each user has; and k. There may be fewer places than k. Each returns one
value per user.
"""

from collections.abc import Callable

import numpy as np


def hit_rate(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    return hits[:, :k].any(axis=1).astype(float)


def recall(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """The share of all the user's targets that are found."""
    return hits[:, :k].sum(axis=1) / targets


def capped_recall(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """Hits over the most that k places could hold, as in the Mult-VAE paper."""
    return recall(hits, np.minimum(targets, k), k)


def precision(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    return hits[:, :k].sum(axis=1) / k


def discounts(places: int) -> np.ndarray:
    """The attention that each place of a list is taken to get."""
    return 1 / np.log2(np.arange(places) + 2)


def ndcg(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """Discounted gain over that of the best possible list of k."""
    hits, ideal_hits = hits[:, :k], np.minimum(targets, k)
    discount = discounts(max(hits.shape[1], ideal_hits.max()))
    return (hits * discount[: hits.shape[1]]).sum(axis=1) / discount.cumsum()[ideal_hits - 1]


def average_precision(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    """The precision at each hit, summed, over all the user's targets, as in trec_eval."""
    hits = hits[:, :k]
    return (hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)).sum(axis=1) / targets


def reciprocal_rank(hits: np.ndarray, targets: np.ndarray, k: int) -> np.ndarray:
    return hit_rate(hits, targets, k) / (hits[:, :k].argmax(axis=1) + 1)


PER_USER: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray]] = {
    "hr": hit_rate,
    "ndcg": ndcg,
    "recall": recall,
    "capped_recall": capped_recall,
    "precision": precision,
    "map": average_precision,
    "mrr": reciprocal_rank,
}


def mean_with_error(values: np.ndarray) -> tuple[float, float | None]:
    """The mean over users, and its standard error if there are several."""
    count = len(values)
    return float(values.mean()), float(values.std(ddof=1) / count**0.5) if count > 1 else None


def coverage(items: np.ndarray, used: np.ndarray, catalogue: int) -> tuple[float, float | None]:
    """The share of the catalogue that is in some list, and its jackknife error over users."""
    counts = np.bincount(items[used], minlength=catalogue)
    lost_without_user = (used & (counts[items] == 1)).sum(axis=1) / catalogue
    _, error = mean_with_error(lost_without_user * (len(items) - 1))
    return int(np.count_nonzero(counts)) / catalogue, error
