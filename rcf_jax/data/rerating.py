"""One rating from several of the same pair (Amatriain, Pujol, Tintarev and Oliver, RecSys 2009)."""

import collections
import functools
import math
from collections.abc import Sequence

import numpy as np

from rcf_jax.data.scale import Scale


def agreed(trials: Sequence[float], scale: Scale) -> float:
    """The mildest of the ratings that agree within a star, or NaN if they do not agree.

    Of each two that agree, the one nearer the middle of the scale goes on to the next round. Of
    two that are equally near, the earlier does.
    """
    tolerance, counts = max(scale.star, scale.step or 0) * (1 + 1e-6), collections.Counter(trials)
    values = sorted(counts, key=lambda value: abs(value - scale.middle))
    while True:
        values = [
            value
            for at, value in enumerate(values)
            if counts[value] > 1 or any(abs(value - v) <= tolerance for v in values[at + 1 :])
        ]
        if not values or max(values) - min(values) <= tolerance:
            return values[0] if values else math.nan
        counts.clear()


def agreed_by_pair(ratings: np.ndarray, starts: np.ndarray, scale: Scale) -> np.ndarray:
    if scale.low >= 1 and 3 < scale.high <= 5:  # five stars, though nobody gave the ends
        scale = Scale(1, 5)
    decide = functools.cache(functools.partial(agreed, scale=scale))
    return np.array([decide(tuple(trials.tolist())) for trials in np.split(ratings, starts[1:])])
