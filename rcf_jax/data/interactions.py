"""The one in-memory form of a data set."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from rcf_jax.data.scale import Scale
from rcf_jax.data.side import OF_PAIRS, SideData
from rcf_jax.data.vocabulary import UNKNOWN, Vocabulary
from rcf_jax.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

VALUE_ROLES = ("rating", "time", "count", "weight", "label")
ZERO_RATING = np.float32(1e-20)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Interactions:
    """Distinct (user, item) pairs, sorted by user and then by item, with their columns.

    Attributes:
        user_ids, item_ids: The ids behind the numbers. `item_ids` is the catalogue.
        user, item: int32 numbers, one per row.
        rating, count, weight: float32, one per row, or None. A row of weight 0 is only seen.
        time: float64 seconds since 1970 (or any number that orders the rows), or None.
        label: True where a row is known to be a real positive. Only evaluation reads it.
        titles: One per item of the catalogue, null where it has none.
        side: Features, reviews and aspects. Methods read them through the properties of those
            names, which leave out what belongs to other rows.
        min_rating: Rows rated below it count as seen but are not positives.
        name: What reports call the data.
        notes: What was taken for what, merged or dropped, as sentences.
        given: The validation and test rows that came with the data. They are not among its rows.
        room: Batches are padded as if there were this many rows. Data sets of one shape that have
            the same room share their compiled steps.
    """

    user_ids: Vocabulary
    item_ids: Vocabulary
    user: np.ndarray
    item: np.ndarray
    rating: np.ndarray | None = None
    time: np.ndarray | None = None
    count: np.ndarray | None = None
    weight: np.ndarray | None = None
    label: np.ndarray | None = None
    titles: pa.Array | None = None
    side: SideData = dataclasses.field(default_factory=SideData)
    min_rating: float | None = None
    name: str = "data"
    notes: tuple[str, ...] = ()
    given: "GivenSplit | None" = None
    room: int = 0

    def __len__(self) -> int:
        return len(self.user)

    def __repr__(self) -> str:
        users, items = self.shape
        return f"{self.name}: {len(self):,} rows, {users:,} users, {items:,} items"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The per-row arrays that are present, by role."""
        roles = ("user", "item", *VALUE_ROLES)
        return {role: getattr(self, role) for role in roles if getattr(self, role) is not None}

    @property
    def pair_keys(self) -> np.ndarray:
        """One int64 per row that orders pairs as the rows are ordered."""
        return self.user.astype(np.int64) << 32 | self.item

    @property
    def is_positive(self) -> np.ndarray:
        counts = np.ones(len(self), bool) if self.weight is None else self.weight > 0
        if self.min_rating is None or self.rating is None:
            return counts
        return counts & (self.rating >= np.float32(self.min_rating))

    @functools.cached_property
    def seen(self) -> sparse.csr_array:
        """A users × items matrix with a one for every row."""
        starts = np.searchsorted(self.user, np.arange(self.shape[0] + 1, dtype=np.int32))
        ones = np.ones(len(self), np.float32)
        return sparse.csr_array((ones, self.item, starts.astype(np.int32)), shape=self.shape)

    @functools.cached_property
    def positives(self) -> sparse.csr_array:
        """A users × items matrix with a one for every positive."""
        is_positive = self.is_positive
        return self.seen if is_positive.all() else self.take(is_positive).seen

    @functools.cached_property
    def weighted(self) -> sparse.csr_array:
        """`positives` with their weights, scaled to a mean of 1."""
        matrix = self.positives
        weights = np.ones(0) if self.weight is None else self.weight[self.is_positive]
        if (weights == weights[:1]).all():
            return matrix
        values = np.maximum(weights / weights.mean(dtype=float), ZERO_RATING, dtype=np.float32)
        return sparse.csr_array((values, matrix.indices, matrix.indptr), self.shape)

    @functools.cached_property
    def ratings(self) -> sparse.csr_array:
        """`positives` with their ratings. A rating of 0 is a tiny number, to stay stored."""
        ratings, matrix = self.require_ratings("This"), self.positives
        ratings = ratings if matrix is self.seen else ratings[self.is_positive]
        values = ratings if ratings.all() else np.where(ratings == 0, ZERO_RATING, ratings)
        return sparse.csr_array((values, matrix.indices, matrix.indptr), self.shape)

    @functools.cached_property
    def scale(self) -> Scale:
        return Scale.of(self.require_ratings("A rating scale"))

    @functools.cached_property
    def user_features(self) -> pa.Table | None:
        """A row for each of `user_ids`, null where it has none."""
        return _features_of(self.user_ids, self.side.user_features)

    @functools.cached_property
    def item_features(self) -> pa.Table | None:
        """A row for each of `item_ids`, null where it has none."""
        return _features_of(self.item_ids, self.side.item_features)

    @functools.cached_property
    def reviews(self) -> pa.Table | None:
        """The `row`, `text` and any `votes` of these rows' reviews, in the order of the rows."""
        return self._by_row(self.side.reviews)

    @functools.cached_property
    def aspects(self) -> pa.Table | None:
        """The `row`, `aspect`, `opinion` and `polarity` of these rows' tuples, in that order."""
        return self._by_row(self.side.aspects)

    @property
    def own_side(self) -> SideData:
        """The side data without what was said of other rows."""
        said = {name: table for name, table in self.side.tables.items() if name in OF_PAIRS}
        return self.side.replace(**{n: x.filter(self.rows_of(x) >= 0) for n, x in said.items()})

    def rows_of(self, pairs: pa.Table) -> np.ndarray:
        """The position of each `user` and `item` of a table, or `UNKNOWN`."""
        user, item = (
            pc.index_in(pairs[kind], ids.ids).fill_null(UNKNOWN).to_numpy().astype(np.int64)
            for kind, ids in (("user", self.user_ids), ("item", self.item_ids))
        )
        keys, wanted = np.r_[self.pair_keys, np.iinfo(np.int64).max], user << 32 | item
        rows = np.searchsorted(keys, wanted)
        return np.where(keys[rows] == wanted, rows, UNKNOWN)

    def _by_row(self, pairs: pa.Table | None) -> pa.Table | None:
        if pairs is None:
            return None
        rows = self.rows_of(pairs)
        order = np.argsort(rows, kind="stable")[np.count_nonzero(rows == UNKNOWN) :]
        return pairs.drop_columns(["user", "item"]).take(order).add_column(0, "row", [rows[order]])

    def require_ratings(self, who: str) -> np.ndarray:
        if self.rating is None:
            raise InputError(
                f"{who} needs ratings, and {self.name} has none, or only 1s. Name their column "
                "with columns=rating=NAME, or choose something that works on clicks."
            )
        if not np.isfinite(self.rating).all():
            raise InputError(f"{self.name} has a rating that is NaN or infinite. Remove that row.")
        return self.rating

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def take(self, rows: np.ndarray | slice) -> Self:
        """The rows picked by a mask or by their positions, over the same ids."""
        picked = {role: column[rows] for role, column in self.columns.items()}
        return self.replace(**picked, given=None)

    def has_pairs(self, other: "Interactions") -> np.ndarray:
        """For each row of `other`, which is numbered alike, whether its pair is here too."""
        keys, wanted = self.pair_keys, other.pair_keys
        return np.searchsorted(keys, wanted, "right") > np.searchsorted(keys, wanted, "left")

    def renumbered(self, user_ids: Vocabulary, item_ids: Vocabulary) -> Self:
        """The same rows numbered by other vocabularies, which grow by the ids they lack."""
        if user_ids == self.user_ids and item_ids == self.item_ids:
            return self
        user_ids, item_ids = user_ids.including(self.user_ids), item_ids.including(self.item_ids)
        moved = self.replace(
            user_ids=user_ids,
            item_ids=item_ids,
            user=user_ids.numbers(self.user_ids.ids)[self.user],
            item=item_ids.numbers(self.item_ids.ids)[self.item],
            titles=None,
        )
        return moved.take(np.argsort(moved.pair_keys, kind="stable"))

    def union(self, other: "Interactions") -> Self:
        """These rows and the other pairs of `other`: new users join, new items do not.

        Only the columns that both have are kept, and weights. Where `other` has none, its rows
        weigh as much as the mean positive here. Where these rows have none, they weigh 1.
        """
        other = other.renumbered(self.user_ids, self.item_ids)
        other = other.take((other.item < self.shape[1]) & ~self.has_pairs(other))
        joined: dict[str, Any] = dict.fromkeys(self.columns)
        for role in self.columns.keys() & other.columns.keys():
            joined[role] = np.concatenate([self.columns[role], other.columns[role]])
        if self.rating is not None and other.rating is None and self.min_rating is not None:
            # Unrated rows are positives, and the rated ones must still be told apart.
            unrated = np.full(len(other), self.min_rating, np.float32)
            joined["rating"] = np.concatenate([self.rating, unrated])
        if self.weight is not None or other.weight is not None:
            own = np.ones(len(self)) if self.weight is None else self.weight
            usual = counted.mean(dtype=float) if len(counted := own[self.is_positive]) else 1
            theirs = np.full(len(other), usual) if other.weight is None else other.weight
            joined["weight"] = np.concatenate([own, theirs], dtype=np.float32)
        side = self.side if other.side is self.side else self.side.updated(other.own_side)
        both = self.replace(**joined, user_ids=other.user_ids, side=side)
        return both.take(np.argsort(both.pair_keys, kind="stable"))

    def fingerprint(self) -> str:
        """A digest of the ids and rows, the same whatever file format they came from."""
        digest = hashlib.sha256()
        for ids in (self.user_ids, self.item_ids):
            digest.update(repr(ids.tolist()).encode())
        for role, column in self.columns.items():
            digest.update(role.encode())
            digest.update(np.ascontiguousarray(column).data)
        if self.side.tables:
            digest.update(self.side.digest)
        if self.given is not None:
            for part in self.given.parts:
                digest.update(part.fingerprint().encode())
        return digest.hexdigest()[:16]

    def to_frame(self, reviews: bool = False) -> "pd.DataFrame":
        """The rows with the user's own ids, and if asked with any `review`."""
        ids = {"user": self.user_ids[self.user], "item": self.item_ids[self.item]}
        frame = pa.table(self.columns | ids).to_pandas()
        if reviews and self.reviews is not None:
            frame["review"] = self.reviews.to_pandas().set_index("row")["text"]
        return frame


def _features_of(ids: Vocabulary, features: pa.Table | None) -> pa.Table | None:
    if features is None:
        return None
    return features.remove_column(0).take(pc.index_in(ids.ids, features[0]))


@dataclasses.dataclass(frozen=True, eq=False)
class GivenSplit:
    """Held-out rows that came in files of their own.

    `validation` and `negatives` share the training rows' vocabularies. Those of `test` begin with
    the same ids and go on with any that occur nowhere else, so these never enlarge the catalogue.
    `negatives` holds, for each user, the items that the test items are ranked against.
    """

    validation: Interactions | None = None
    test: Interactions | None = None
    negatives: Interactions | None = None

    @property
    def parts(self) -> Sequence[Interactions]:
        return [part for part in (self.validation, self.test, self.negatives) if part is not None]
