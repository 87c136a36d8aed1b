"""What a profile looks like beside everyone else's.

A real profile is measured against the other users' rows, and a simulated one against all real
rows. Both are then outsiders, and no number of simulated profiles can distort the statistics.
"""

import numpy as np
import pandas as pd

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages, neighbours

FAVOURABLE = 0.75  # of the way up the scale: four stars of five
_NEIGHBOURS = 5
_PRIOR_ROWS = 3  # an item's statistics are shrunk by this many rows of the overall mean


def profile_features(
    data: Interactions,
    profiles: Interactions | None = None,
    nearest: neighbours.Neighbours | None = None,
) -> pd.DataFrame:
    """A row of statistics for each user of `data`, or for each of `profiles` from outside it.

    `nearest` spares a second search to a caller that has the `closest` users already.
    """
    profiles = data if profiles is None else profiles
    similarity = (nearest or closest(profiles, data)).similarity
    others = averages.item_sums(data)[profiles.item] - (profiles is data)
    popularity = np.log1p(others)
    features = {
        "length": averages.lengths(profiles),
        "popularity": averages.user_means(profiles, popularity),
        "popularity_spread": averages.user_deviations(profiles, popularity),
        "obscurity": averages.user_means(profiles, 1 / (others + 1)),
        "nearest": similarity[:, 0],
        "agreement": similarity.mean(axis=1),
    }
    if averages.has_opinions(data):
        features |= _rating_features(profiles, data, others)
    return pd.DataFrame(features)


def closest(profiles: Interactions, data: Interactions) -> neighbours.Neighbours:
    return neighbours.overlaps(profiles, data, _NEIGHBOURS)


def _rating_features(
    profiles: Interactions, data: Interactions, others: np.ndarray
) -> dict[str, np.ndarray]:
    def mean(values: np.ndarray) -> np.ndarray:
        return averages.user_means(profiles, values)

    def by_others(own: np.ndarray, everyone: np.ndarray) -> np.ndarray:
        sums = averages.item_sums(data, everyone)[profiles.item] - own * (profiles is data)
        return (sums + _PRIOR_ROWS * everyone.mean()) / (others + _PRIOR_ROWS)

    own, everyone = averages.heights(profiles, data), averages.heights(data)
    consensus = by_others(own, everyone)
    praises, all_praise = own >= FAVOURABLE, everyone >= FAVOURABLE
    in_chorus = praises * by_others(praises, all_praise)
    return {
        "rating": mean(own),
        "rating_spread": averages.user_deviations(profiles, own),
        "praise": mean(praises),
        "extremes": mean(np.abs(own - 0.5) > 0.45),
        "item_rating": mean(consensus),
        "generosity": mean(own - consensus),
        "disagreement": averages.user_deviations(profiles, own - consensus),
        "covariance": mean(own * consensus) - mean(own) * mean(consensus),
        "rdma": mean(np.abs(own - consensus) / (others + 1)),
        # Praise for items that everyone else praises, shrunk by one row of what chance would give.
        "chorus": (averages.user_sums(profiles, in_chorus) + all_praise.mean() ** 2)
        / (averages.lengths(profiles) + 1),
    }
