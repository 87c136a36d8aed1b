"""Reading what is known of users or of items: categories, numbers and sets."""

import contextlib
import dataclasses
import functools
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import cells, files, roles
from rcf_jax.data.side import TEXT, is_set, meaning
from rcf_jax.data.tables import NUMBER, Column, ReadOptions, Table
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError, some_of

_THOUSANDS = r"^-?\d{1,3}(\D\d{3})+([.,]\d+)?$"
_NUMERIC_SHARE = 0.8
_RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def read_features(
    source: Any, kind: str, encoding: str = "utf-8", like: pa.Table | None = None
) -> pa.Table:
    """The ids of a file or a frame as the column `kind`, "user" or "item", and then its features.

    Args:
        like: Features that these are to join. Only its columns are kept, and they get its types.
    """
    is_name = functools.partial(roles.is_column_name, choices={kind: "id"})
    options = ReadOptions(encoding=encoding, is_name=is_name)
    tables = files.open_tables(source, options)
    if not tables[0].has_header and any(is_name(row[0]) for row in tables[0].sample[:3]):
        # Features may be named by numbers, which would otherwise pass for a row.
        tables = files.open_tables(source, dataclasses.replace(options, format="header"))
    found = [_columns(table, kind) for table in tables]
    if any(each.keys() != found[0].keys() for each in found):
        raise InputError(f"The files of {kind} features have different columns. Make them alike.")
    first, types = tables[0], {} if like is None else _types(like, list(found[0]), tables[0])
    typed = {}
    for name, column in found[0].items():
        parts = [each[name] for each in found]
        if name == kind:
            typed[name] = _joined([cells.parse_ids(part).cast(TEXT) for part in parts])
        elif like is None or name in types:
            typed[name] = _typed(parts, first.names[column.position], types.get(name))
    if len(typed) < 2:
        raise InputError(f"{first.origin} has {kind} ids and no features. {first.listing()}")
    return _one_row_each(pa.table(typed), first.origin)


def checked_features(features: pa.Table, ids: Vocabulary) -> str:
    """A note on what was taken for what. Features of none of `ids` are an error."""
    kind, *names = features.column_names
    if not (known := pc.sum(pc.is_in(ids.ids, features[kind])).as_py()):
        raise InputError(
            f"No {kind} of the data has features: those are for {some_of(features[kind], 3)}, and "
            f"the {kind}s are {some_of(ids.ids, 3)}. Use the same ids in both."
        )
    taken = ", ".join(f"{name!r} as {meaning(features[name])}" for name in names[:12])
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return f"{known:,} of {len(ids):,} {kind}s have features, taking {taken}{more}."


def _columns(table: Table, kind: str) -> dict[str, Column]:
    """By name, the ids first. Titles and pandas' unnamed index are not features."""
    names = [_RECBOLE_TYPE.sub("", name).strip() for name in table.names]
    if not table.has_header:
        at, names = 0, [f"column {name}" for name in names]
    else:
        at = _id_column(table, kind)
    skipped = (at, roles.named_column(table, "title", {kind: at}) if table.has_header else None)
    kept = [i for i, name in enumerate(names) if i not in skipped and name not in ("", kind)]
    if len({names[i] for i in kept}) < len(kept):
        raise InputError(f"{table.origin} has two columns of one name. {table.listing()}")
    return dict(zip([kind, *(names[i] for i in kept)], table.columns([at, *kept]), strict=True))


def _id_column(table: Table, kind: str) -> int:
    """In a table of items, `artist_id` or `book` beside `id` is a feature."""
    for name in (kind, f"{kind}id", "id"):
        if (at := roles.find_column(table, name)) is not None:
            return at
    if (at := roles.named_column(table, kind, {})) is None:
        raise InputError(
            f"{table.origin} has no plain column of {kind} ids. {table.listing()} Call it {kind}."
        )
    return at


def _types(like: pa.Table, names: list[str], table: Table) -> dict[str, pa.DataType]:
    if missing := [name for name in like.column_names[1:] if name not in names]:
        raise InputError(
            f"{table.origin} lacks the features {some_of(missing)}. {table.listing()} "
            "Add them, with empty cells where they are not known."
        )
    return dict(zip(like.column_names, like.schema.types, strict=True))


def _typed(parts: list[Column], header: str, wanted: pa.DataType | None) -> pa.ChunkedArray:
    """One column as numbers if that is all it holds, else as sets or as categories."""
    separator = " " if header.endswith("_seq") else "|"
    text = _joined([_text(part, separator) for part in parts])
    known = pc.if_else(cells.says_missing(text), None, text)
    is_number = pc.match_substring_regex(known, f"^(?:{NUMBER.pattern})$")
    if wanted is None:
        # Postcodes and the like keep their leading zeros.
        is_code = header.endswith(":token") or _any(pc.match_substring_regex(text, r"^0\d"))
        is_listed = separator == " " or any(is_set(part.cells) for part in parts)
        if is_listed or _any(pc.match_substring(text, "|")):
            wanted = pa.list_(TEXT)
        else:
            # One bad cell must not turn a column of numbers into as many categories.
            is_numeric = pc.or_(is_number, pc.match_substring_regex(known, _THOUSANDS))
            share = pc.mean(is_numeric).as_py() or 0
            wanted = pa.float64() if share >= _NUMERIC_SHARE and not is_code else TEXT
    if pa.types.is_list(wanted):
        return pc.split_pattern_regex(text, rf"\s*{re.escape(separator)}\s*").cast(wanted)
    if wanted == TEXT:
        return text
    column = dataclasses.replace(parts[0], cells=known)
    if (row := pc.index(is_number, False).as_py()) >= 0:
        remedy = "Correct it, or end the column's name with :token if it holds categories."
        raise column.error(row, "a plain number, as others there are", remedy)
    return pa.chunked_array([pa.array(cells.parse_numbers(column), from_pandas=True)])


def _text(column: Column, separator: str) -> pa.ChunkedArray:
    """Trimmed, with null for an empty cell and with lists written out."""
    values = column.cells
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        if pa.types.is_floating(values.type.value_type):  # each would be a member of a set
            raise column.error(0, "a set", "Give each number of a vector its own column.")
        with contextlib.suppress(pa.ArrowException):  # what stays nested is refused below
            values = pc.binary_join(values.cast(pa.list_(TEXT)), pa.scalar(separator, TEXT))
    text = pc.utf8_trim_whitespace(cells.parse_any(dataclasses.replace(column, cells=values)))
    return pc.if_else(pc.equal(text, ""), None, text)


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())


def _joined(parts: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], TEXT)


def _one_row_each(features: pa.Table, origin: str) -> pa.Table:
    """Sorted by id, so that the order of a file has no effect."""
    kind = features.column_names[0]
    features = features.sort_by(kind)
    ids = features[kind]
    repeats = pc.indices_nonzero(pc.equal(ids[1:], ids[:-1]).combine_chunks()).to_numpy()
    rows = (features.take(at).to_pylist() for at in (repeats, repeats + 1))
    for first, second in zip(*rows, strict=True):
        if first != second:
            raise InputError(
                f"{origin} has two different rows for {kind} {some_of([first[kind]])}. Keep one."
            )
    return features.take(pc.index_in(pc.unique(ids), ids))
