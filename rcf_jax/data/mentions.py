"""How often each user wrote about each aspect, and how each item fared on it."""

import weakref
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from rcf_jax.data import extraction, packing
from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError

POLARITIES = np.array([-1, 0, 1], np.float32)

_COUNTED: weakref.WeakKeyDictionary[Interactions, dict[int, "Mentions"]] = (
    weakref.WeakKeyDictionary()
)


class Mentions(NamedTuple):
    """Counts of tuples.

    Attributes:
        names: The aspects, the most mentioned first.
        by_user: [users, aspects]
        by_item: [items, aspects × 3], with a column for each aspect and each of `POLARITIES`.
    """

    names: list[str]
    by_user: sparse.csr_array
    by_item: sparse.csr_array

    @classmethod
    def of(cls, data: Interactions, at_most: int) -> Self:
        """Those of the rows that count, for the aspects that they mention most."""
        tuples = tuples_of(data)
        coded = tuples["aspect"].combine_chunks().dictionary_encode()
        row, aspect = tuples["row"].to_numpy(), coded.indices.to_numpy()
        counts = np.bincount(aspect[is_counted := data.is_positive[row]], minlength=1)
        if not counts.any():
            raise InputError(
                f"No opinion on any aspect was found in the training rows of {data.name}. Give "
                "reviews in English, or ready tuples with aspects=FILE."
            )
        kept = np.argsort(-counts, kind="stable")[: min(at_most, np.count_nonzero(counts))]
        numbers = np.full(len(coded.dictionary), -1, np.int32)
        numbers[kept] = np.arange(len(kept))
        is_counted &= (aspect := numbers[aspect]) >= 0
        row, aspect = row[is_counted], aspect[is_counted]
        graded = (
            3 * aspect + np.sign(tuples["polarity"].to_numpy()[is_counted]).astype(np.int32) + 1
        )
        (users, items), ones = data.shape, np.ones(len(row), np.float32)
        return cls(
            coded.dictionary.take(kept).to_pylist(),
            sparse.csr_array((ones, (data.user[row], aspect)), (users, len(kept))),
            sparse.csr_array((ones, (data.item[row], graded)), (items, 3 * len(kept))),
        )

    @property
    def sentiment(self) -> sparse.csr_array:
        """[items, aspects]: the sum of the polarities."""
        summing = sparse.kron(sparse.eye_array(len(self.names)), POLARITIES[:, None], "csr")
        return self.by_item @ summing.astype(np.float32)

    def to_params(self) -> dict[str, Any]:
        users, items = (
            {"data": each.data, "indices": each.indices, "indptr": each.indptr}
            for each in (self.by_user, self.by_item)
        )
        return {"names": packing.packed(self.names), "by_user": users, "by_item": items}


def counts_of(params: dict[str, Any], user: int, item: int) -> tuple[Any, ...]:
    """From `to_params`: the names, one user's [aspects] counts and one item's [aspects, 3]."""
    names = packing.unpacked(params["names"])

    def dense(side: str, row: int, width: int) -> np.ndarray:
        data, indices, starts = (np.asarray(params[side][x]) for x in ("data", "indices", "indptr"))
        own = slice(*starts[row : row + 2]) if 0 <= row < len(starts) - 1 else slice(0)
        return np.bincount(indices[own], data[own], width).astype(int)

    by_item = dense("by_item", item, 3 * len(names)).reshape(-1, 3)
    return names, dense("by_user", user, len(names)), by_item


def tuples_of(data: Interactions) -> pa.Table:
    """The tuples that came with these rows, or else those that are found in their reviews."""
    if data.aspects is not None:
        return data.aspects
    assert data.reviews is not None
    reviews = data.reviews.filter(data.is_positive[data.reviews["row"].to_numpy()])
    if not len(rows := reviews["row"].to_numpy()):
        raise InputError(f"No training row of {data.name} has a review. Give more of them.")
    found = extraction.extract(reviews["text"], data.require_ratings("Finding aspects")[rows])
    return found.set_column(0, "row", [rows[found["row"].to_numpy()]])


def mentions_of(data: Interactions, at_most: int) -> Mentions:
    """`Mentions.of`, kept as long as `data` is, since each trial of a setting asks again."""
    counted = _COUNTED.setdefault(data, {})
    if at_most not in counted:
        counted[at_most] = Mentions.of(data, at_most)
    return counted[at_most]
