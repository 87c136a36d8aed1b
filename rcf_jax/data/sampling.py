"""Seeded choices of rows and of unseen items, for every user at once."""

import numpy as np

from rcf_jax.data.interactions import Interactions


def one_per_user(
    data: Interactions, among: np.ndarray, rng: np.random.Generator, *, latest: bool
) -> np.ndarray:
    """A mask of one of each user's rows `among`: a random one, of the latest if so asked."""
    rows = np.flatnonzero(among)
    if latest and data.time is not None:
        rows = rows[_is_largest(data.user[rows], data.time[rows])]
    first, count = runs(data.user[rows])
    chosen = np.zeros(len(data), bool)
    chosen[rows[first + (rng.random(len(first)) * count).astype(int)]] = True
    return chosen


def some_per_user(
    data: Interactions, among: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A mask of `counts[user]` random rows of each user, from those `among`."""
    rows = np.flatnonzero(among)
    user = data.user[rows]
    shuffled = rows[np.lexsort((rng.random(len(rows)), user))]
    chosen = np.zeros(len(data), bool)
    chosen[shuffled] = np.arange(len(rows)) - np.repeat(*runs(user)) < counts[user]
    return chosen


def unseen_items(
    data: Interactions, users: np.ndarray, count: int, rng: np.random.Generator
) -> Interactions:
    """For each of the sorted `users`, `count` distinct items they lack, or all if fewer."""
    seen = data.seen
    lacking = data.shape[1] - np.diff(seen.indptr)[users]
    count = min(count, data.shape[1])
    # Floyd's algorithm draws ranks among the lacking items without replacement.
    ranks = np.empty((count, len(users)), np.int32)
    for j in range(count):
        top = lacking - count + j
        drawn = (rng.random(len(users)) * (top + 1)).astype(np.int32)
        ranks[j] = np.where((top < 0) | (ranks[:j] == drawn).any(axis=0), top, drawn)
    ranks = np.sort(ranks.T, axis=1)
    user, rank = np.repeat(users, count)[ranks.ravel() >= 0], ranks[ranks >= 0]
    # The item of a rank lies past every seen item that has at most that many gaps before it.
    gaps = data.pair_keys - (np.arange(len(data)) - seen.indptr[data.user])
    skipped = np.searchsorted(gaps, user.astype(np.int64) << 32 | rank, "right") - seen.indptr[user]
    item = (rank + skipped).astype(np.int32)
    return Interactions(user_ids=data.user_ids, item_ids=data.item_ids, user=user, item=item)


def spread(values: np.ndarray, count: int | None) -> np.ndarray:
    """At most `count` of `values`, evenly spaced."""
    if count is None or len(values) <= count:
        return values
    return values[np.linspace(0, len(values) - 1, count).astype(int)]


def runs(user: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each user's rows start, and how many they are."""
    first = np.flatnonzero(np.diff(user, prepend=-1))
    return first, np.diff(first, append=len(user))


def _is_largest(user: np.ndarray, values: np.ndarray) -> np.ndarray:
    first, count = runs(user)
    return values == np.repeat(np.maximum.reduceat(values, first), count)
