"""Titles for the catalogue, from a table of their own or from a column beside the interactions."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import cells, files, roles
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.tables import ReadOptions, Table
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError, some_of

_PLAIN_NAMES = {"item": "id", "title": "name"}  # too vague in a table of interactions


def read_titles(source: Any, encoding: str) -> pa.Table:
    """The columns `item` and `title` of a file or a frame."""
    is_name = functools.partial(roles.is_column_name, choices=_PLAIN_NAMES)
    options = ReadOptions(encoding=encoding, is_name=is_name)
    parts = []
    for table in files.open_tables(source, options):
        item, title = table.columns(_positions(table))
        part = pa.table({"item": cells.parse_ids(item), "title": cells.parse_text(title)})
        parts.append(part.cast(pa.schema(dict.fromkeys(_PLAIN_NAMES, pa.large_string()))))
    return pa.concat_tables(parts)


def with_titles(data: Interactions, listed: pa.Table) -> Interactions:
    """`data` with the titles that `read_titles` found for its items."""
    titles = aligned(listed["title"], listed["item"], data.item_ids)
    if titles.null_count == len(titles):
        raise InputError(
            f"No item of the data has a title: the titles are for {some_of(listed['item'], 3)}, "
            f"and the items are {some_of(data.item_ids.ids, 3)}. Use the same ids in both."
        )
    note = f"{len(titles) - titles.null_count:,} of {len(titles):,} items have a title."
    return data.replace(titles=titles, notes=(*data.notes, note))


def with_own_titles(rows: Interactions, titles: pa.ChunkedArray) -> Interactions:
    """`rows` with the titles that stand beside them, unless those belong to rows and not items."""
    pairs = pa.table({"item": rows.item, "title": titles}).filter(pc.field("title") != "")
    pairs = pairs.group_by(["item", "title"]).aggregate([]).sort_by("title")
    variants = np.bincount(pairs["item"].to_numpy())
    if (variants > 1).sum() > 0.1 * np.count_nonzero(variants):
        note = "The titles differ between the rows of one item, so they are not used."
        return rows.replace(notes=(*rows.notes, note))
    ids = rows.item_ids[pairs["item"].to_numpy()]
    return rows.replace(titles=aligned(pairs["title"], ids, rows.item_ids))


def aligned(titles: Any, ids: Any, catalogue: Vocabulary) -> pa.Array:
    """The title of each item of `catalogue`, given one for each of `ids`. The first one counts."""
    found = pa.chunked_array(titles.take(pc.index_in(catalogue.ids, ids)), titles.type)
    return pc.if_else(pc.equal(found, ""), None, found).combine_chunks().cast(pa.string())


def _positions(table: Table) -> list[int]:
    found: dict[str, int] = {}
    for role in ("title", "item") if table.has_header else ():
        position = roles.named_column(table, role, found)
        if position is None:
            position = roles.find_column(table, _PLAIN_NAMES[role])
        if position is not None:
            found[role] = position
    if len(table.names) == 2 or (len(table.names) > 2 and not table.has_header):
        item = found.get("item", 1 - found.get("title", 1))
        return [item, 1 - item]
    if len(set(found.values())) < 2:
        raise InputError(
            f"{table.origin} has no plain columns of item ids and titles. {table.listing()} "
            "Call them item and title."
        )
    return [found["item"], found["title"]]
