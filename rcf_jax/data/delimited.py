"""Delimited text and adjacency lists: the layout from the first lines, the cells from Arrow."""

import collections
import contextlib
import csv
import dataclasses
import itertools
import pathlib
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rcf_jax.data.tables import DATE, NUMBER, ReadOptions, Table
from rcf_jax.data.text import text_lines
from rcf_jax.errors import InputError

_DELIMITERS = ("::", "\t", ";", ",", "|", " ")  # the earlier wins a tie
_DECIMAL_ROW = re.compile(r"[^,| ]+[| ]+[^,| ]+[| ]+-?\d+,\d+([| ]|$)")
_TITLE_ROWS = 20  # at most
_MOST_USUAL_COLUMNS = 4
_BLOCK_BYTES = 1 << 20
_BLOCK_ROWS = 1 << 16

Record = tuple[int, list[str]]  # the line on which a row begins, and its cells


def delimited_table(path: pathlib.Path, head: list[str], options: ReadOptions) -> Table | None:
    """The table in a file that begins with the lines `head`, or None if it has no rows."""
    delimiter = max(_DELIMITERS, key=lambda each: _fitness(head, each, options))
    records = list(_split(head, delimiter))
    if not records:
        return None
    if options.format == "adjacency" or _are_lists(records, delimiter, options):
        return _lists_table(path, options.encoding)

    start = _table_start([cells for _, cells in records], options)
    first, *rest = (cells for _, cells in records[start:])
    is_count = delimiter == "," and len(first) > 2 and first == list(map(str, range(len(first))))
    if is_count and options.format not in ("header", "headerless"):
        raise InputError(
            f"{path} begins with {','.join(first)}, which may be a row or the header of unnamed "
            "columns. Set format to headerless or to header."
        )
    has_header = _is_header(first, rest, options)
    if has_header and all(cells == first for cells in rest):
        return None
    width = len(first) if has_header else _usual_width([first, *rest])
    skipped_lines = records[start + has_header][0] - 1
    header = first if has_header else []
    body = _Body(path, options.encoding, delimiter, skipped_lines, width, header)
    title = f"The {start} line(s) above the table in {path.name} were skipped."
    return Table(
        str(path),
        header or [str(position) for position in range(width)],
        body.read,
        body.place,
        has_header=has_header,
        sample=rest if has_header else [first, *rest],
        notes=(title,) if start else (),
    )


def _split(
    lines: Iterable[str], delimiter: str, quoting: bool = True, strict: bool = False
) -> Iterator[Record]:
    """The rows that are not blank, with their cells trimmed."""
    if delimiter == "::":
        lines, delimiter = (line.replace("::", "\x1f") for line in lines), "\x1f"
    elif delimiter == " ":
        lines = (line.replace("\t", " ").strip().removeprefix("# ") for line in lines)
    quote = '"' if quoting else None
    csv.field_size_limit(2**31 - 1)
    rows = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = rows.line_num + 1
    except csv.Error:
        raise _StrayQuoteError(line) from None


class _StrayQuoteError(Exception):
    """A quotation mark that does not enclose a cell. Its argument is the row's line."""


def _fitness(head: list[str], delimiter: str, options: ReadOptions) -> tuple[int, ...]:
    """Ranks delimiters. Spaces occur inside cells too, so they are the last resort."""
    rows = [cells for _, cells in _split(head, delimiter)]
    divided = sum(len(cells) > 1 for cells in rows)
    divides_most = 2 * divided >= len(rows)
    finds_header = divides_most and any(
        _name_count(cells, options) > 1 for cells in rows[:_TITLE_ROWS]
    )
    finds_values = delimiter in ("::", "\t") or any(map(_is_value, rows[-1] if rows else ()))
    # In `1|10|4,5` the comma is a decimal one: what comes before it is several cells.
    is_decimal = delimiter == "," and all(_DECIMAL_ROW.match(",".join(cells)) for cells in rows)
    is_plausible = divides_most and not is_decimal
    return finds_header, is_plausible and delimiter != " ", is_plausible, divided, finds_values


def _name_count(cells: list[str], options: ReadOptions) -> int:
    return sum(map(options.is_name, set(cells[:100])))


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def _usual_width(rows: list[list[str]]) -> int:
    widths = collections.Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


def _table_start(rows: list[list[str]], options: ReadOptions) -> int:
    """How many rows are a title above the table. A damaged row of data is never one of them."""
    width = _usual_width(rows)
    for at, cells in enumerate(rows[:_TITLE_ROWS]):
        is_full = len(cells) == width and all(cells)
        if _name_count(cells, options) > 1 and len(cells) >= width - 1:
            return at
        if is_full and width > 2 and any(map(_is_value, cells[2:])):
            break
    for at, cells in enumerate(rows):
        if any(map(_is_value, cells)) or (len(cells) == width and sum(map(bool, cells)) > 1):
            return at
    return 0


def _is_header(first: list[str], rest: list[list[str]], options: ReadOptions) -> bool:
    if options.format in ("header", "headerless"):
        return options.format == "header"
    names = _name_count(first, options)
    if names > 1 or any(map(_is_value, first)):
        return names > 1
    below = zip(first, *rest, strict=False) if rest else ()
    return names > 0 or any(top and all(map(_is_value, cells)) for top, *cells in below)


def _are_lists(records: list[Record], delimiter: str, options: ReadOptions) -> bool:
    """Whether lines are `user item item ...`. A table that lacks a cell here and there is not."""
    rows = [cells if cells[-1] else cells[:-1] for _, cells in records]
    are_numbers = all(cell.isdecimal() for cells in rows for cell in cells)
    if options.format or delimiter not in " \t" or not are_numbers:
        return False
    if options.expects_lists and delimiter == " ":
        return True
    widths = collections.Counter(map(len, rows))
    is_ragged = len(widths) > 2 or max(widths) > _MOST_USUAL_COLUMNS
    users_differ = len({cells[0] for cells in rows}) == len(rows)
    return users_differ and is_ragged and max(widths.values()) <= 0.75 * len(rows)


def _lists_table(path: pathlib.Path, encoding: str) -> Table | None:
    lines = pa.array(text_lines(path, encoding), pa.large_string())
    lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(pc.replace_substring(lines, ",", " ")))
    items = pc.list_slice(lists, 1)
    line = pc.list_parent_indices(items)
    pairs = pa.table({"user": pc.list_element(lists, 0).take(line), "item": items.flatten()})
    if not len(pairs):
        return None
    return Table(
        str(path),
        pairs.column_names,
        lambda positions: pairs.select(positions).columns,
        lambda row: f"line {line[row].as_py() + 1}",
        is_lists=True,
    )


@dataclasses.dataclass
class _Body:
    """The rows below the title and the header."""

    path: pathlib.Path
    encoding: str
    delimiter: str
    skipped_lines: int
    width: int
    header: list[str]
    quoting: bool = True

    def read(self, positions: Sequence[int]) -> list[pa.ChunkedArray]:
        with contextlib.suppress(pa.ArrowException, UnicodeError, OSError):
            return self._gather(self._regular_blocks(positions), positions)
        try:
            return self._gather(self._irregular_blocks(positions), positions)
        except _StrayQuoteError as error:
            if self.delimiter in ",;":
                raise InputError(
                    f"{self.path}, line {self.skipped_lines + error.args[0]} has a quotation mark "
                    "that does not enclose its cell. Close it, or double it inside a quoted cell."
                ) from None
        self.quoting = False  # writers of the other formats seldom escape quotation marks
        return self._gather(self._irregular_blocks(positions), positions)

    def place(self, row: int) -> str:
        line, _ = next(itertools.islice(self._records(strict=False), row, None))
        return f"line {line}"

    def _gather(self, blocks: Iterable[list[pa.Array]], at: Sequence[int]) -> list[pa.ChunkedArray]:
        blocks = list(blocks)
        return [pa.chunked_array([each[i] for each in blocks], pa.string()) for i in range(len(at))]

    def _regular_blocks(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The fast path. It raises `ArrowInvalid` unless each line is one full row of data."""
        step = len(self.delimiter)  # to Arrow "::" is two colons around an empty column
        count = (self.width - 1) * step + 1
        types = {str(at): pa.null() if at % step else pa.string() for at in range(count)}
        blocks = pyarrow.csv.open_csv(
            self.path,
            pyarrow.csv.ReadOptions(
                column_names=list(types),
                skip_rows=self.skipped_lines,
                encoding=self.encoding,
                block_size=_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter[0]),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[""]),
        )
        for block in blocks:
            columns = block.columns[::step]
            kept = [_trimmed(columns[at]) for at in positions]
            # A blank row or a repeated header shows in any one column.
            not_data = ["", *self.header[positions[0] :][:1]]
            if any(pc.index(kept[0], cell).as_py() >= 0 for cell in not_data) or any(
                (_bytes_of(cells) == ord("\n")).any() for cells in columns
            ):
                raise pa.ArrowInvalid
            yield kept

    def _irregular_blocks(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The slow path, for uneven spacing, rows cut short and cells of several lines."""
        records = self._records(strict=True)
        while block := list(itertools.islice(records, _BLOCK_ROWS)):
            for line, cells in block:
                if any(cells[self.width :]):
                    raise InputError(
                        f"{self.path}, line {line} has {len(cells)} cells, not {self.width}. Quote "
                        "a cell that holds the delimiter, or for lists set format=adjacency."
                    )
                cells += [""] * (self.width - len(cells))
            yield [pa.array([cells[at] for _, cells in block], pa.string()) for at in positions]

    def _records(self, strict: bool) -> Iterator[Record]:
        lines = itertools.islice(text_lines(self.path, self.encoding), self.skipped_lines, None)
        for line, cells in _split(lines, self.delimiter, self.quoting, strict):
            if [cells[0].removeprefix("\ufeff"), *cells[1:]] != self.header:
                yield line + self.skipped_lines, cells


def _bytes_of(cells: pa.Array) -> np.ndarray:
    return np.frombuffer(cells.buffers()[2] or b"", np.int8)


def _trimmed(cells: pa.Array) -> pa.Array:
    # Signed bytes above the quotation mark are printable ASCII, which needs no work.
    if _bytes_of(cells).min(initial=127) > ord('"'):
        return cells
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r'^\s+"(.*)"\s*$', r"\1"))
