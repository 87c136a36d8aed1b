"""Features as categorical fields: what a model embeds, and what a report groups by."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data.side import TEXT, is_set
from rcf_jax.data.words import most_frequent

_FEW_VALUES = 25  # so few are all kept apart, even if they are numbers or occur once
_MAX_LEVELS, _MAX_MEMBERS = 1000, 64


class Field(NamedTuple):
    """One way to divide ids by a column.

    Attributes:
        levels: The categories, or the labels of the bands, or "no" and "yes".
        edges: For numbers, where each band after the first begins.
        member: For sets, the member that this field asks about.
    """

    column: str
    levels: list[str]
    edges: list[float] | None = None
    member: str | None = None

    def codes(self, cells: pa.ChunkedArray) -> np.ndarray:
        if self.edges is not None:
            level = np.searchsorted(self.edges, cells.to_numpy(), "right")
        elif self.member is not None:
            owners = pc.list_parent_indices(cells).filter(
                pc.equal(pc.list_flatten(cells), self.member)
            )
            level = np.isin(np.arange(len(cells)), owners)
        else:
            level = pc.index_in(cells, pa.array(self.levels, TEXT)).fill_null(-1).to_numpy()
        return np.where(cells.is_valid().to_numpy(), level + 1, 0)


@dataclasses.dataclass(frozen=True)
class Fields:
    """Categories as they are, numbers in equal bands, and a flag for each member of a set."""

    fields: tuple[Field, ...]

    @classmethod
    def of(cls, table: pa.Table, bands: int = 10) -> Self:
        columns = zip(table.column_names, table.columns, strict=True)
        found = (field for name, cells in columns for field in _fields(name, cells, bands))
        return cls(tuple(field for field in found if field.levels))

    @classmethod
    def from_json(cls, value: list[Any]) -> Self:
        return cls(tuple(Field(*each) for each in value))

    def to_json(self) -> list[Any]:
        return list(map(list, self.fields))

    @property
    def names(self) -> list[str]:
        return [x.column if x.member is None else f"{x.column}: {x.member}" for x in self.fields]

    @property
    def levels(self) -> list[list[str]]:
        return [field.levels for field in self.fields]

    def codes(self, table: pa.Table) -> np.ndarray:
        """[rows, fields]. Level i is i + 1, and 0 is missing, unseen or too rare."""
        codes = np.zeros((len(table), len(self.fields)), np.int32)
        for at, field in enumerate(self.fields):
            if field.column in table.column_names:
                codes[:, at] = field.codes(table[field.column])
        return codes


def _fields(name: str, cells: pa.ChunkedArray, bands: int) -> Iterator[Field]:
    if is_set(cells):
        for member in _commonest(pc.list_flatten(cells), _MAX_MEMBERS):
            yield Field(name, ["no", "yes"], member=member)
    elif pa.types.is_floating(cells.type):
        yield _banded(name, cells.drop_null().to_numpy(), bands)
    else:
        yield Field(name, _commonest(cells, _MAX_LEVELS))


def _commonest(cells: pa.ChunkedArray, at_most: int) -> list[str]:
    at_least = 2 if pc.count_distinct(cells).as_py() > _FEW_VALUES else 1
    return sorted(most_frequent(cells.drop_null(), at_most, at_least))


def _banded(name: str, values: np.ndarray, bands: int) -> Field:
    lows = distinct = np.unique(values)
    if len(distinct) > _FEW_VALUES:
        lows = np.unique(np.quantile(values, np.arange(bands) / bands, method="lower"))
        lows = lows if len(lows) > 1 else distinct[:2]  # nearly all ids have the lowest value
    highs = distinct[np.searchsorted(distinct, np.r_[lows[1:], np.inf][: len(lows)]) - 1]
    labels = [
        f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
        for low, high in zip(lows, highs, strict=True)
    ]
    return Field(name, labels, edges=lows[1:].tolist())
