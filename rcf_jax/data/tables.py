"""Rows and columns from any source, before any column has a role."""

import dataclasses
import pathlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from rcf_jax.errors import InputError

SAMPLE_ROWS = 200
NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ].*)?")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How files are opened.

    Attributes:
        format: Overrides what a file's first lines suggest.
        is_name: Whether a cell is a known column name, which marks its line as a header.
        expects_lists: Related files are adjacency lists, so even lines of one length are too.
        unfold: From a path, its first lines and its encoding to a table, for a layout that is
            neither delimited nor JSON. It gives None for any other file.
    """

    format: str | None = None
    encoding: str = "utf-8"
    is_name: Callable[[str], bool] = lambda cell: False
    expects_lists: bool = False
    unfold: Callable[[pathlib.Path, list[str], str], "Table | None"] = lambda *_: None


@dataclasses.dataclass(frozen=True)
class Table:
    """A file or a frame whose columns are read on request.

    Attributes:
        origin: What messages call it.
        names: One per column. Without a header they are the positions, from 0.
        sample: The first rows as text. Only a table without a header needs it.
        read: From positions to the cells of those columns: text, unless the source has types.
        place: From a row's number to where a user finds it, such as "line 12".
        is_lists: Whether the rows were unfolded from adjacency lists.
    """

    origin: str
    names: Sequence[str]
    read: Callable[[Sequence[int]], Sequence[pa.ChunkedArray]]
    place: Callable[[int], str] = lambda row: f"row {row} (from 0)"
    has_header: bool = True
    sample: Sequence[Sequence[str]] = ()
    is_lists: bool = False
    notes: tuple[str, ...] = ()

    def columns(self, positions: Sequence[int]) -> list["Column"]:
        return [Column(self, *each) for each in zip(positions, self.read(positions), strict=True)]

    def describe(self, position: int) -> str:
        return f"column {self.names[position]!r}" if self.has_header else f"column {position}"

    def listing(self) -> str:
        """All the columns, for a message."""
        if self.has_header:
            return f"Its columns are {', '.join(map(repr, self.names))}."
        cells = ", ".join(f"{at}: {cell[:20]!r}" for at, cell in enumerate(self.sample[0][:12]))
        return f"It has no header, and its columns, from 0, begin {cells}."


@dataclasses.dataclass(frozen=True)
class Column:
    """One column's cells, which can say where a bad one is."""

    table: Table
    position: int
    cells: pa.ChunkedArray

    def error(
        self, row: int, wanted: str, remedy: str = "Correct or remove that row."
    ) -> InputError:
        cell = self.cells[row].as_py()
        found = "is empty" if cell in (None, "") else f"holds {str(cell)[:40]!r}"
        return InputError(
            f"{self.table.origin}, {self.table.place(row)}, {self.table.describe(self.position)} "
            f"{found}, which is not {wanted}. {remedy}"
        )


def frame_table(frame: Any) -> Table:
    """A pandas DataFrame or an Arrow table. Columns that are only numbered have no header."""
    if isinstance(frame, pa.Table):
        return Table("The table", frame.column_names, lambda at: frame.select(at).columns)
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    return Table(
        "The frame",
        [str(name) for name in frame.columns],
        lambda positions: [as_cells(frame.iloc[:, at]) for at in positions],
        has_header=list(frame.columns) != list(range(frame.shape[1])),
        sample=[list(map(str, row)) for row in frame.head(SAMPLE_ROWS).itertuples(index=False)],
    )


def as_cells(values: Any) -> pa.ChunkedArray:
    """Python values as cells of one type, or as text where their types are mixed."""
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
        values = values.to_numpy(object, na_value=None) if hasattr(values, "iloc") else values
        cells = pa.array([_as_text(value) for value in values], pa.string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _as_text(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
