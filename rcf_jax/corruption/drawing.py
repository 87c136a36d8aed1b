"""The random draws that noise and attacks share. Memory follows the rows."""

from typing import Any

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions

_SPARE_DRAWS = 2**21


def owners(counts: np.ndarray) -> np.ndarray:
    """The row of each entry, when row r has `counts[r]` entries."""
    return np.repeat(np.arange(len(counts), dtype=np.int32), counts)


def places(row: np.ndarray) -> np.ndarray:
    """Each entry's place within its row, for sorted rows."""
    return np.arange(len(row)) - np.searchsorted(row, row)


def new_items(
    counts: np.ndarray, weights: np.ndarray, held: sparse.csr_array | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sorted (row, item) pairs: `counts[row]` items that the row does not hold.

    They are drawn one after another, without replacement and in proportion to `weights`. Each row
    must lack at least that many items of positive weight.
    """
    before = np.zeros(0, np.int64) if held is None else _keys(*held.nonzero())
    taken, wanted, tries = np.sort(before), counts.copy(), 1
    chance = weights / max(weights.sum(), 1e-300)
    while wanted.any():
        # The rows that still want items are those whose draws mostly miss, so they get more.
        tries = min(2 * tries, max(_SPARE_DRAWS // wanted.sum(), 2))
        row = owners(wanted * tries)
        drawn = _keys(row, rng.choice(len(weights), len(row), p=chance))
        distinct, first = np.unique(drawn, return_index=True)
        fresh = np.sort(first[~_is_among(distinct, taken)])
        kept = fresh[places(row[fresh]) < wanted[row[fresh]]]
        taken = np.sort(np.concatenate([taken, drawn[kept]]), kind="stable")
        wanted -= np.bincount(row[kept], minlength=len(wanted))
    added = taken[~_is_among(taken, np.sort(before))]
    return (added >> 32).astype(np.int32), added.astype(np.int32)


def borrowed_rows(data: Interactions, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each count in turn, that many rows of one random user who has at least as many.

    Where nobody has, the longest history is repeated.
    """
    donors = users_with(data, counts, rng)
    rows, sizes = rows_of(data, donors), np.diff(data.seen.indptr)[donors]
    shuffled = rows[np.lexsort((rng.random(len(rows)), owners(sizes)))]
    borrower = owners(counts)
    return shuffled[(sizes.cumsum() - sizes)[borrower] + places(borrower) % sizes[borrower]]


def users_with(data: Interactions, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each count, a random user who has at least so many rows, or else one with the most."""
    lengths = np.diff(data.seen.indptr)
    by_length = np.argsort(lengths, kind="stable")
    first_able = np.searchsorted(lengths[by_length], np.clip(counts, 1, lengths.max()))
    return by_length[rng.integers(first_able, len(lengths))]


def rows_of(data: Interactions, users: np.ndarray) -> np.ndarray:
    """The rows of each of `users` in turn."""
    starts = data.seen.indptr
    owner = owners(np.diff(starts)[users])
    return starts[users][owner] + places(owner)


def modelled_on(data: Interactions, rows: np.ndarray, **columns: Any) -> Interactions:
    """Copies of some rows with other values in `columns`. None is labelled a real positive."""
    label = None if data.label is None else np.zeros(len(rows), bool)
    return data.take(rows).replace(**columns, label=label)


def _keys(row: np.ndarray, item: np.ndarray) -> np.ndarray:
    return row.astype(np.int64) << 32 | item


def _is_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys, "left")
