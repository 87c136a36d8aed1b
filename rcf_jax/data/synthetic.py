"""A seeded generator of plausible interactions, for demonstrations, tests and benchmarks."""

import numpy as np
import pyarrow as pa

from rcf_jax.data import synthetic_side
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError

_TASTES_PER_USER = 3
_ITEMS_PER_TASTE = 50
_STRAY_SHARE = 0.15
_START, _SPAN = 1_600_000_000, 2 * 365 * 86_400


def generate(
    users: int = 2_000, items: int = 1_000, rows: int = 80_000, seed: int = 0
) -> Interactions:
    """Draws exactly `rows` distinct rated pairs. Time and memory follow `rows`.

    Every item belongs to one taste and has a Zipf-like popularity. Every user has a log-normal
    activity and a mixture of three tastes, and now and then strays to any popular item. Ratings
    add user and item biases to a bonus for the user's own tastes. Features hint at the tastes,
    and short reviews agree with the ratings.
    """
    if min(users, items) < 1 or seed < 0 or not users <= rows <= users * items // 2:
        raise InputError(
            f"Synthetic data cannot have {rows:,} rows for {users:,} users and {items:,} items "
            f"with seed {seed}. Ask for at least one row a user, at most half of all pairs, "
            "and a seed of 0 or more."
        )
    rng = np.random.default_rng(seed)
    taste_count = min(items, max(8, min(items // _ITEMS_PER_TASTE, 2 * int(items**0.5))))
    taste_of_item = np.arange(items) * taste_count // items
    tastes = rng.integers(taste_count, size=(users, _TASTES_PER_USER), dtype=np.int32)
    keys = _draw_pairs(rng, tastes, taste_of_item, rows)
    user, item = (keys // items).astype(np.int32), (keys % items).astype(np.int32)

    suits = (tastes[user] == taste_of_item[item, None]).any(axis=1)
    liking = rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.5, items)[item] + 1.1 * suits
    rating = np.clip(np.rint(2.7 + liking + rng.normal(0, 0.7, rows)), 1, 5)
    titles = [f"Synthetic item {i + 1} (taste {t + 1})" for i, t in enumerate(taste_of_item)]
    data = Interactions(
        user_ids=Vocabulary.counting(users, first=1),
        item_ids=Vocabulary.counting(items, first=1),
        user=user,
        item=item,
        rating=rating.astype(np.float32),
        time=rng.integers(_START, _START + _SPAN, rows).astype(np.float64),
        titles=pa.array(titles),
        name="synthetic",
    )
    return data.replace(side=synthetic_side.described(data, tastes, taste_of_item, rng))


def _draw_pairs(
    rng: np.random.Generator, tastes: np.ndarray, taste_of_item: np.ndarray, rows: int
) -> np.ndarray:
    """Sorted distinct keys, user × items + item, with at least one for every user."""
    users, items = len(tastes), len(taste_of_item)
    activity = rng.lognormal(0, 0.9, users)
    mixture = rng.dirichlet(np.ones(_TASTES_PER_USER), users).cumsum(axis=1)[:, :-1]
    cumulative = np.cumsum(1 / (rng.permutation(items) + 10.0))
    # A taste's items are adjacent, so it owns one stretch of the cumulative popularity.
    edges = np.r_[0, cumulative][np.searchsorted(taste_of_item, np.arange(taste_of_item[-1] + 2))]

    def draw(user: np.ndarray, stray_share: float) -> np.ndarray:
        taste = tastes[user, (rng.random((len(user), 1)) > mixture[user]).sum(axis=1)]
        strays = rng.random(len(user)) < stray_share
        low, high = np.where(strays, 0, edges[taste]), np.where(strays, edges[-1], edges[taste + 1])
        item = np.searchsorted(cumulative[:-1], rng.uniform(low, high))
        return user * items + item

    keys, stray_share = draw(np.arange(users), 0), _STRAY_SHARE
    while (missing := rows - len(keys)) > 0:
        draws = max(missing, rows // 20, 64)
        user = np.repeat(np.arange(users), rng.multinomial(draws, activity / activity.sum()))
        drawn = np.sort(draw(user, stray_share))
        is_new = np.searchsorted(keys, drawn, "left") == np.searchsorted(keys, drawn, "right")
        new = drawn[is_new & np.r_[True, drawn[1:] != drawn[:-1]]]
        if len(new) < draws / 4:  # tastes are running out of unseen items
            stray_share = min(1, 1.5 * stray_share)
        keys = np.sort(np.r_[keys, rng.permutation(new)[:missing]], kind="stable")
    return keys
