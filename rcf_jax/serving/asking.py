"""From the ids of a request to numbers and rows."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import UNKNOWN, Vocabulary, as_text
from rcf_jax.errors import InputError, some_of
from rcf_jax.kernels.rows import own_rows


class Audience(NamedTuple):
    """Each person's id, number and recent items. Someone with only a history has no id."""

    names: pa.Array
    numbers: np.ndarray
    recent: sparse.csr_array | None = None

    @classmethod
    def of(cls, known: Interactions, users: Any, history: Any, takes_blank: bool = False) -> Self:
        """Someone of whom nothing is known is an error, unless it `takes_blank`."""
        if users is None and history is None:
            return cls(known.user_ids.ids, np.arange(known.shape[0]))
        if users is None and isinstance(history, Mapping):
            users = list(history)
        names: list[Any] = [None] if users is None else list(dict.fromkeys(as_text(users)))
        numbers = np.array([UNKNOWN]) if users is None else known.user_ids.numbers(names)
        recent = None if history is None else _recent(known.item_ids, names, history)
        blank = (numbers == UNKNOWN) & (True if recent is None else np.diff(recent.indptr) == 0)
        if blank.any() and not takes_blank:
            who = some_of([name for name, unknown in zip(names, blank, strict=True) if unknown])
            cause = "The history has no known item" if users is None else f"Unknown user {who}"
            raise InputError(f"{cause}. Give a history of known items, or set fallback to popular.")
        return cls(pa.array(names, pa.large_string()), numbers, recent)

    def part(self, span: slice) -> Self:
        recent = None if self.recent is None else self.recent[span]
        return type(self)(self.names[span], self.numbers[span], recent)

    def rows(self, matrix: sparse.csr_array, value: float = 1) -> sparse.csr_array:
        """Their rows, empty for strangers, with `value` for the recent items that they lack."""
        rows = own_rows(matrix, self.numbers)
        if self.recent is None:
            return rows
        return rows + (self.recent > abs(rows.sign())) * np.float32(value)


def allowed(items: Vocabulary, allow: Any, block: Any) -> np.ndarray | None:
    """Whether each item may be listed, or None if all may."""
    if allow is None and block is None:
        return None
    mask = np.full(len(items), allow is None)
    for name, ids, value in (("allow", allow, True), ("block", block, False)):
        if ids is not None:
            item = _item_numbers(items, as_text(ids), f"{name} list")
            mask[item[item != UNKNOWN]] = value
    return mask


def known_numbers(kind: str, vocabulary: Vocabulary, ids: Any) -> np.ndarray:
    """The numbers of some users or items, all of which must be known."""
    numbers = vocabulary.numbers(ids := as_text(ids))
    if unknown := _unknown(ids, numbers):
        raise InputError(f"Unknown {kind} {some_of(unknown)}. Ask only for ids in the data.")
    return numbers


def pairs(known: Interactions, users: Any, items: Any, strict: bool) -> tuple[np.ndarray, ...]:
    """The numbers of each pair. Unless it is `strict`, unknown ids have the one after the last."""
    numbers = []
    for kind, vocabulary, ids in (("user", known.user_ids, users), ("item", known.item_ids, items)):
        found = known_numbers(kind, vocabulary, ids) if strict else vocabulary.numbers(ids)
        numbers.append(np.where(found == UNKNOWN, len(vocabulary), found))
    user, item = numbers
    if len(user) != len(item) and 1 not in (len(user), len(item)):
        raise InputError(f"There are {len(user):,} users and {len(item):,} items. Give pairs.")
    return np.broadcast_arrays(user, item)


def ones_at(row: np.ndarray, item: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row), np.float32), (row, item)), shape).sign()


def named(known: Interactions, items: np.ndarray) -> dict[str, pa.Array]:
    """The column `item`, and `title` if there are any."""
    titles = {} if known.titles is None else {"title": known.titles.take(items)}
    return {"item": known.item_ids[items]} | titles


def _recent(catalogue: Vocabulary, names: list[str], history: Any) -> sparse.csr_array:
    if isinstance(history, Mapping):
        by_name = dict(zip(as_text(list(history)), map(as_text, history.values()), strict=True))
        lists = [by_name.get(name, []) for name in names]
    else:
        lists = [as_text(history)] * len(names)
    item = _item_numbers(catalogue, [item for items in lists for item in items], "history")
    row = np.repeat(np.arange(len(names)), [len(items) for items in lists])
    found = item != UNKNOWN
    return ones_at(row[found], item[found], (len(names), len(catalogue)))


def _item_numbers(catalogue: Vocabulary, ids: list[str], where: str) -> np.ndarray:
    numbers = catalogue.numbers(ids)
    if unknown := _unknown(ids, numbers):
        message = f"Unknown items in the {where} are ignored: {some_of(unknown)}."
        warnings.warn(message, stacklevel=5)
    return numbers


def _unknown(ids: list[str], numbers: np.ndarray) -> list[str]:
    return list(dict.fromkeys(ids[i] for i in np.flatnonzero(numbers == UNKNOWN)))
