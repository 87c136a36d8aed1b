"""How lists share the catalogue out.

Lists are `items`, [users, places], and `used`, whether each place is filled. `counts` is each
item's number of training users, and so also gives the size of the catalogue.
"""

import math

import numpy as np

from rcf_jax.metrics import ranking

HEAD_SHARE = 0.2
MEASURES = ("coverage", "gini", "exposure_gini", "popularity", "tail_share")


def gini(amounts: np.ndarray) -> float:
    """0 if all are equal, and 1 − 1/n if one of n has everything."""
    size, total = len(amounts), amounts.sum()
    weights = 2 * np.arange(1, size + 1) - size - 1
    return float((weights * np.sort(amounts)).sum() / size / total) if total else 0.0


def exposure(items: np.ndarray, used: np.ndarray, catalogue: int) -> np.ndarray:
    """For each item, Σ 1/log₂(rank + 1) over the lists that hold it."""
    weights = used * ranking.discounts(items.shape[1])
    return np.bincount(items.ravel(), weights.ravel(), catalogue)


def long_tail(counts: np.ndarray) -> np.ndarray:
    """Whether each item is outside the most popular fifth. Of equals, the earlier is inside."""
    is_tail = np.ones(len(counts), bool)
    is_tail[np.argsort(-counts, kind="stable")[: math.ceil(HEAD_SHARE * len(counts))]] = False
    return is_tail


def measures(
    items: np.ndarray, used: np.ndarray, counts: np.ndarray
) -> dict[str, tuple[float, float | None]]:
    """`MEASURES`, each with its standard error over users, which a Gini lacks."""
    lengths = used.sum(axis=1)

    def mean_of(values: np.ndarray) -> tuple[float, float | None]:
        sums = (values[items] * used).sum(axis=1, dtype=float)
        return ranking.mean_with_error(sums[lengths > 0] / lengths[lengths > 0])

    return {
        "coverage": ranking.coverage(items, used, len(counts)),
        "gini": (gini(np.bincount(items[used], minlength=len(counts))), None),
        "exposure_gini": (gini(exposure(items, used, len(counts))), None),
        "popularity": mean_of(counts),
        "tail_share": mean_of(long_tail(counts)),
    }
