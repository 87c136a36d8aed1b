"""Batches of ratings that come with the reviews of their users and of their items."""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rcf_jax.kernels.lanes import laid_out, turned
from rcf_jax.kernels.products import take

EMPTY = -1  # a place in a profile that holds no review


class Reviews(NamedTuple):
    """Each review's [length] word numbers, author and item, and the features of its rating."""

    words: Any
    user: Any
    item: Any
    stars: Any


class Rated(struct.PyTreeNode):
    """Ratings and, in a batch, their profiles.

    Attributes:
        user, item, target, weight: [ratings] The weight of padding is 0.
        review: The number of the review that came with the rating, or `EMPTY`.
        user_count, item_count: The training rows of its user and of its item.
        row: Its position in the training data.
        reviews: Those to be read for the batch.
        of_user, of_item: [ratings, size] The profiles, as positions in `reviews`.
    """

    user: Any
    item: Any
    target: Any
    weight: Any
    review: Any
    user_count: Any
    item_count: Any
    row: Any = None
    reviews: Any = None
    of_user: Any = None
    of_item: Any = None


class Ranking(NamedTuple):
    """Each item's reviews by falling attention.

    Attributes:
        shares: [reviews] The softmax of the logits over each item's reviews.
        order, starts: The reviews' numbers, item by item, and where each item's begin.
    """

    shares: np.ndarray
    order: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, logits: np.ndarray, item: np.ndarray, items: int) -> Self:
        order = np.lexsort((-logits, item))
        starts = np.searchsorted(item[order], np.arange(items + 1))
        weights = np.exp(logits - logits[order[starts[item]]], dtype=float)
        return cls(weights / np.bincount(item, weights)[item], order, starts)

    def top(self, item: int, k: int) -> np.ndarray:
        return self.order[self.starts[item] : self.starts[item + 1]][:k]


def profiles(owner: np.ndarray, owners: int, size: int) -> np.ndarray:
    """[owners, size] The numbers of each one's reviews. Of too many, a fixed random sample."""
    order = np.lexsort((np.random.default_rng(0).random(len(owner)), owner))
    place = np.arange(len(owner)) - np.searchsorted(owner[order], owner[order])
    table = np.full((owners, min(size, place.max(initial=0) + 1)), EMPTY, np.int32)
    fits = place < size
    table[owner[order][fits], place[fits]] = order[fits]
    return table


def reviews_in(reviews: Reviews, *tables: jax.Array) -> tuple[Reviews, list[jax.Array]]:
    """The reviews to encode for some profiles, and the profiles as positions in those.

    They are all reviews, once each, or those at the profiles' places if these are fewer.
    """
    starts = np.cumsum([0, *(table.size for table in tables)])
    if len(reviews.words) <= starts[-1]:
        return reviews, list(tables)
    used = _rows(reviews, jnp.concatenate([table.ravel() for table in tables]))
    return used, [
        jnp.where(table == EMPTY, EMPTY, start + jnp.arange(table.size).reshape(table.shape))
        for start, table in zip(starts, tables, strict=False)
    ]


class ProfileBatches(struct.PyTreeNode):
    """Every rating once an epoch. Neither of its profiles holds the rating's own review."""

    rated: Rated
    reviews: Reviews
    of_users: Any
    of_items: Any
    lanes: Any

    @classmethod
    def of(
        cls, rated: Rated, reviews: Reviews, shape: tuple[int, int], size: int, batch_size: int
    ) -> Self:
        """Profiles of at most `size` reviews, in batches of at most `batch_size` ratings."""
        count = len(rated.user)
        order = np.random.default_rng(0).permutation(count).astype(np.int32)
        lanes, _ = laid_out(order, math.ceil(count / math.ceil(count / batch_size)), 0, -1)
        tables = profiles(reviews.user, shape[0], size), profiles(reviews.item, shape[1], size)
        return jax.device_put(cls(rated, reviews, *tables, lanes))

    @property
    def steps(self) -> int:
        return self.lanes.shape[1]

    def plan(self, key: jax.Array) -> jax.Array:
        return take(self.lanes, (jnp.arange(len(self.lanes)), turned(key, self.lanes, self.steps)))

    def batch(self, row: jax.Array) -> Rated:
        rated = _rows(self.rated, row)
        whole = take(self.of_users, rated.user), take(self.of_items, rated.item)
        masked = (jnp.where(table == rated.review[:, None], EMPTY, table) for table in whole)
        reviews, (of_user, of_item) = reviews_in(self.reviews, *masked)
        weight = rated.weight * (row >= 0)
        return rated.replace(
            weight=weight, row=row, reviews=reviews, of_user=of_user, of_item=of_item
        )


def _rows(columns: Any, numbers: jax.Array) -> Any:
    """Those rows of every column. A negative number gets the first."""
    return jax.tree.map(lambda column: take(column, jnp.maximum(numbers, 0)), columns)
