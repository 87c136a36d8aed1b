"""Reading what users said of items: review texts, and (aspect, opinion, polarity) tuples."""

import functools
import itertools
import pathlib
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import cells, files, roles
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.side import TEXT
from rcf_jax.data.tables import SAMPLE_ROWS, Column, ReadOptions, Table
from rcf_jax.data.text import text_lines
from rcf_jax.errors import InputError, some_of

_NAMES = {
    "aspect": ("aspect", "feature"),
    "opinion": ("opinion",),
    "polarity": ("polarity", "sentiment"),
}
_SIGNS = {"positive": "1", "neutral": "0", "negative": "-1"}
_TUPLE = re.compile(r'[,;\t]\s*"?[^\W\d][^,;\t:]*:[^,;\t:]*:[-+]?\d(?!\d)')


def reviews_of(
    rows: Interactions, text: pa.ChunkedArray, votes: np.ndarray | None
) -> pa.Table | None:
    """The reviews that stand beside unmerged `rows`. Those of a repeated pair are joined."""
    text = pc.utf8_trim_whitespace(text.cast(TEXT))
    found = pa.table({"pair": rows.pair_keys, "text": text})
    found = found if votes is None else found.append_column("votes", pa.array(votes))
    found = found.filter(pc.field("text") != "")
    if not len(found):
        return None
    found = found.sort_by([(name, "ascending") for name in found.column_names])
    pairs, starts = np.unique(found["pair"].to_numpy(), return_index=True)
    texts = pa.LargeListArray.from_arrays(np.r_[starts, len(found)], found["text"].combine_chunks())
    reviews = {
        "user": rows.user_ids[pairs >> 32],
        "item": rows.item_ids[pairs & 0xFFFFFFFF],
        "text": pc.binary_join(texts, pa.scalar("\n", TEXT)),
    }
    if votes is not None:
        reviews["votes"] = np.add.reduceat(found["votes"].to_numpy(), starts)
    return pa.table(reviews)


def read_aspects(source: Any, encoding: str = "utf-8") -> pa.Table:
    """A table with a tuple in each row, or Cornac's lines of `user,item,aspect:opinion:1,...`."""
    is_name = functools.partial(roles.is_column_name, choices={x: x for x in _NAMES})
    options = ReadOptions(encoding=encoding, is_name=is_name, unfold=_unfolded)
    found = pa.concat_tables(map(_aspects, files.open_tables(source, options)))
    return found.sort_by([(name, "ascending") for name in found.column_names])


def checked_aspects(data: Interactions, aspects: pa.Table) -> str:
    """A note on how many of `aspects` belong to rows of `data`. None at all is an error."""
    if not (known := np.count_nonzero(data.rows_of(aspects) >= 0)):
        user, item = (some_of(aspects[kind][:1]) for kind in ("user", "item"))
        raise InputError(
            f"No aspect belongs to a row of {data.name}: the first is of user {user} and item "
            f"{item}. Use the same ids in both."
        )
    return f"{known:,} of {len(aspects):,} aspect tuples belong to the rows."


def _aspects(table: Table) -> pa.Table:
    found = dict(zip(("user", "item", *_NAMES), range(len(table.names)), strict=False))
    if table.has_header:
        named = {kind: roles.named_column(table, kind, {}) for kind in ("user", "item")}
        for role, names in _NAMES.items():
            positions = (roles.find_column(table, name) for name in names)
            named[role] = next((at for at in positions if at is not None), None)
        found = {role: at for role, at in named.items() if at is not None}
    if not found.keys() >= {"user", "item", "aspect", "polarity"}:
        raise InputError(
            f"{table.origin} is not a table of aspects. {table.listing()} Give the columns user, "
            "item, aspect, opinion and polarity, or lines of user,item,aspect:opinion:polarity,..."
        )
    columns = dict(zip(found, table.columns(list(found.values())), strict=True))
    words = {role: cells.parse_ids(columns[role]).cast(TEXT) for role in ("user", "item", "aspect")}
    words["opinion"] = pa.repeat(pa.scalar("", TEXT), len(words["user"]))
    if "opinion" in columns:
        words["opinion"] = cells.parse_text(columns["opinion"]).cast(TEXT).fill_null("")
    for role in ("aspect", "opinion"):
        words[role] = pc.utf8_lower(words[role])
    return pa.table(words | {"polarity": _polarities(columns["polarity"])})


def _polarities(column: Column) -> np.ndarray:
    text = pc.utf8_lower(cells.parse_any(column))
    signs = pa.array(_SIGNS.values(), TEXT).take(pc.index_in(text, pa.array(_SIGNS, TEXT)))
    values = cells.parse_numbers(Column(column.table, column.position, pc.coalesce(signs, text)))
    cells.require(column, np.abs(values) <= 1, "a polarity from -1 to 1")
    return np.sign(values).astype(np.int8)


def _unfolded(path: pathlib.Path, head: list[str], encoding: str) -> Table | None:
    """Cornac's lines as a table with a row for each tuple, or None if the file is not of them."""
    matches = [_TUPLE.search(line) for line in head[:SAMPLE_ROWS]]
    if not any(matches):
        return None
    skipped, first = next((at, match) for at, match in enumerate(matches) if match)
    lines = pa.array(itertools.islice(text_lines(path, encoding), skipped, None), TEXT)
    lists = pc.split_pattern(lines, first[0][0])
    tuples = pc.list_slice(lists, 2)
    line, written = pc.list_parent_indices(tuples), pc.utf8_trim(tuples.flatten(), ' "\r\n')
    line, written = (each.filter(pc.not_equal(written, "")) for each in (line, written))
    parts = pc.split_pattern(written, ":", max_splits=2, reverse=True)

    def place(row: int) -> str:
        return f"line {skipped + line[row].as_py() + 1}"

    if (row := pc.index(pc.equal(pc.list_value_length(parts), 3), False).as_py()) >= 0:
        raise InputError(
            f"{path}, {place(row)} holds {written[row].as_py()[:40]!r}, which is not "
            "aspect:opinion:polarity. Correct or remove it."
        )
    starts = lists.offsets.take(line).to_numpy()
    ids = [pc.utf8_trim(lists.values.take(starts + at), ' "') for at in range(2)]
    table = pa.table([*ids, *(pc.list_element(parts, at) for at in range(3))], [*"ui", *_NAMES])
    return Table(str(path), ["user", "item", *_NAMES], lambda at: table.select(at).columns, place)
