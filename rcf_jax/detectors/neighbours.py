"""Each user's most similar users, found a block at a time among those who share an item."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors.averages import item_sums, matrix_of, user_sums

_BLOCK_CELLS = 2**21
_MAX_PAIRS = 10**9


class Neighbours(NamedTuple):
    """Users × k, the most similar first. Where no one else shares an item, the user is −1."""

    user: np.ndarray
    similarity: np.ndarray


def nearest(
    profiles: Interactions,
    data: Interactions,
    similarities: Callable[[np.ndarray], sparse.csr_array],
    k: int,
) -> Neighbours:
    """For each user of `profiles`, the `k` nearest of `data`, never counting a user's own self.

    `similarities` gives some users of `profiles` against all of `data`. Absent entries are 0.
    """
    users = data.shape[0]
    k = max(min(k, users - 1), 1)
    found = Neighbours(np.full((profiles.shape[0], k), -1), np.zeros((profiles.shape[0], k)))
    reach = np.minimum(user_sums(profiles, item_sums(data)[profiles.item]) + k, users)
    for block in _blocks(reach) if users > 1 else ():
        entries = similarities(block)
        counts = np.diff(entries.indptr)
        is_entry = np.arange(min(counts.max() + k, users)) < counts[:, None]
        user, similarity = np.full(is_entry.shape, -1, np.int32), np.zeros(is_entry.shape)
        user[is_entry], similarity[is_entry] = entries.indices, entries.data
        if profiles is data:
            similarity[user == block[:, None]] = -np.inf
        best = np.argpartition(-similarity, k - 1, axis=1)[:, :k]
        row = np.arange(len(block))[:, None]
        best = best[row, np.argsort(-similarity[row, best], axis=1, kind="stable")]
        found.user[block], found.similarity[block] = user[row, best], similarity[row, best]
    return found


def overlaps(profiles: Interactions, data: Interactions, k: int) -> Neighbours:
    """Neighbours by the cosine of item sets, in which an item counts for log(users / its users).

    Every profile also carries the weight of an item that no one else has, so that sharing a few
    well-known items does not make two short profiles alike.
    """
    counts = item_sums(data)
    users = data.shape[0] + 1
    affordable = _affordable(counts)

    def weights_and_norms(rows: Interactions) -> tuple[np.ndarray, np.ndarray]:
        # A profile from outside is weighed as if it had joined the data.
        weights = np.log(users / (counts[rows.item] + (rows is not data))) * affordable[rows.item]
        return weights, np.sqrt(user_sums(rows, weights) + np.log(users))[rows.user]

    weights, norms = weights_and_norms(profiles)
    left = matrix_of(profiles, (weights / norms).astype(np.float32))
    kept = affordable[data.item]
    inverse_norms = 1 / weights_and_norms(data)[1][kept].astype(np.float32)
    right = matrix_of(data.take(kept), inverse_norms).T.tocsr()
    return nearest(profiles, data, lambda block: left[block] @ right, k)


def _affordable(counts: np.ndarray) -> np.ndarray:
    """Leaves out the commonest items, which say least, if their pairs of users are too many."""
    ordered = np.sort(counts)
    within = np.searchsorted(np.cumsum(ordered.astype(np.float64) ** 2), _MAX_PAIRS, "right")
    return counts < (ordered[within] if within < len(ordered) else np.inf)


def _blocks(reach: np.ndarray) -> Iterator[np.ndarray]:
    """Users of like reach together, as many as fit the block when each has the widest one's."""
    order = np.argsort(-reach, kind="stable")
    while len(order):
        size = max(int(_BLOCK_CELLS // reach[order[0]]), 1)
        yield order[:size]
        order = order[size:]
