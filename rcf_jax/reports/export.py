"""Streaming tables to CSV, Parquet or JSON Lines."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from rcf_jax import files
from rcf_jax.errors import InputError

Writer = Callable[[Iterator[pa.Table], IO[bytes]], None]

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"
_PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


def write_csv(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for number, table in enumerate(tables):
        if number == 0:
            file.write(f"{','.join(table.column_names)}\n".encode())
        safe = pa.table([_neutralised(column) for column in table.columns], table.column_names)
        csv.write_csv(safe, file, csv.WriteOptions(include_header=False))


def write_parquet(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def write_json_lines(tables: Iterator[pa.Table], file: IO[bytes]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for table in tables:
        plain = pa.table([_for_json(column) for column in table.columns], table.column_names)
        for batch in plain.to_batches(2**16):
            file.write("".join(f"{encode(row)}\n" for row in batch.to_pylist()).encode())


_WRITERS: dict[str, Writer] = {
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".jsonl": write_json_lines,
}


def checked_path(place: files.PathLike) -> files.Path:
    """The path, if its ending names a format."""
    path = files.path_of(place)
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"The format of {path} is unknown. End its name in {', '.join(_WRITERS)}.")
    return path


def write(tables: Iterator[pa.Table], place: files.PathLike) -> None:
    """Writes in the format that the file's ending names."""
    path = checked_path(place)
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as file:
        _WRITERS[path.suffix.lower()](tables, file)


def write_frame(frame: pd.DataFrame, place: files.PathLike) -> None:
    write(iter([pa.Table.from_pandas(frame, preserve_index=False)]), place)


def _for_json(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_float32(column.type):  # widened directly, 0.7 would become 0.699999988
        return column.cast(pa.string()).cast(pa.float64())
    if pa.types.is_timestamp(column.type):
        return pc.strftime(column, "%Y-%m-%dT%H:%M:%SZ")
    return column


def _neutralised(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    distinct = pc.unique(column)
    runs = pc.match_substring_regex(distinct, _FORMULA)
    risky = distinct.filter(pc.and_not(runs, pc.match_substring_regex(distinct, _PLAIN_NUMBER)))
    if not len(risky):
        return column
    return pc.if_else(pc.is_in(column, risky), pc.utf8_replace_slice(column, 0, 0, "'"), column)
