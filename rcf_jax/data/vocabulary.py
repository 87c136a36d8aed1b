"""The user's own ids, held as text, and their row numbers."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.errors import InputError

UNKNOWN = -1


def as_text(ids: Any) -> list[str]:
    """One id or many as text, so that 7, 7.0 and "7" name the same id."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    elif hasattr(ids, "tolist"):
        ids = ids.tolist()
    return [each if type(each) is str else _number_as_text(each) for each in ids]


def _number_as_text(value: Any) -> str:
    if not isinstance(value, float | np.floating):
        return str(value)
    if not float(value).is_integer() or abs(float(value)) >= 2**53:
        raise InputError(f"The id {value} is not an exact whole number. Pass ids as text.")
    return str(int(value))


class Vocabulary:
    """Distinct ids in a fixed order. An id's number is its position."""

    def __init__(self, ids: Iterable[str] | pa.Array) -> None:
        self.ids = pa.array(ids, pa.large_string())

    @classmethod
    def counting(cls, size: int, first: int = 0) -> Self:
        """Whole numbers from `first`, as ids."""
        return cls(pa.array(np.arange(first, first + size)).cast(pa.large_string()))

    @classmethod
    def encode(cls, column: pa.Array | pa.ChunkedArray) -> tuple[Self, np.ndarray]:
        """The vocabulary of a text column and each row's number.

        Ids go shortest first and then alphabetically: whole numbers come in their natural order,
        and the order of a file's rows has no effect.
        """
        encoded = pc.dictionary_encode(column)
        if isinstance(encoded, pa.ChunkedArray):
            encoded = encoded.combine_chunks()
        ids = encoded.dictionary
        keys = pa.table({"length": pc.binary_length(ids), "id": ids})
        order = pc.sort_indices(keys, [("length", "ascending"), ("id", "ascending")])
        number = np.argsort(order.to_numpy()).astype(np.int32)
        return cls(ids.take(order)), number[encoded.indices.to_numpy()]

    def numbers(self, ids: Any) -> np.ndarray:
        """Each id's number, or `UNKNOWN`."""
        found = map(self._number_of.get, as_text(ids), itertools.repeat(UNKNOWN))
        return np.fromiter(found, np.int32)

    def including(self, other: "Vocabulary") -> "Vocabulary":
        """This vocabulary, followed by the ids that only `other` has."""
        new = other.ids.filter(pc.invert(pc.is_in(other.ids, self.ids)))
        return Vocabulary(pa.concat_arrays([self.ids, new])) if len(new) else self

    def tolist(self) -> list[str]:
        return self.ids.to_pylist()

    def __getitem__(self, numbers: np.ndarray) -> pa.Array:
        return self.ids.take(numbers)

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Vocabulary) and self.ids.equals(other.ids))

    def __repr__(self) -> str:
        return f"Vocabulary({len(self):,} ids)"

    @functools.cached_property
    def _number_of(self) -> dict[str, int]:
        return dict(zip(self.tolist(), itertools.count()))
