"""From paths, globs and folders of shards to tables, whatever the format."""

import contextlib
import dataclasses
import glob
import itertools
import json
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from rcf_jax.data.delimited import delimited_table
from rcf_jax.data.tables import SAMPLE_ROWS, ReadOptions, Table, as_cells, frame_table
from rcf_jax.data.text import named_errors, text_lines
from rcf_jax.errors import InputError, some_of, unknown_name

FORMATS = ("csv", "tsv", "header", "headerless", "adjacency", "jsonl", "parquet")


def open_tables(source: Any, options: ReadOptions) -> list[Table]:
    """The tables of a frame, a path, a glob, a folder or a list of paths, less the empty ones."""
    if options.format not in (None, *FORMATS):
        raise unknown_name("format", str(options.format), FORMATS)
    try:
        "".encode(options.encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {options.encoding!r}. Try utf-8 or cp1252.") from None
    if isinstance(source, pa.Table) or hasattr(source, "itertuples"):
        if 0 in source.shape:
            raise InputError("The frame has no rows. Pass one with a row for each pair.")
        return [frame_table(source)]
    paths = find_files(source)
    tables = [table for path in paths if (table := _open_file(path, options))]
    if not tables:
        raise InputError(f"There are no rows in {some_of(_as_list(source))}. Name other data.")
    if len({table.is_lists for table in tables}) > 1 and not options.expects_lists:
        return open_tables(source, dataclasses.replace(options, expects_lists=True))
    return tables


def find_files(source: Any) -> list[pathlib.Path]:
    """Each file that `source` names, once."""
    paths = [path for each in _as_list(source) for path in _expand(pathlib.Path(each))]
    return list({path.resolve(): path for path in paths}.values())


def name_of(source: Any) -> str:
    """A short name for reports, which gives away no folder above the data."""
    if not isinstance(source, str | os.PathLike | list | tuple):
        return "data"
    shared = pathlib.Path(os.path.commonpath([path.absolute() for path in find_files(source)]))
    if isinstance(source, str | os.PathLike) and pathlib.Path(source).is_dir():
        shared = pathlib.Path(source)
    if shared.is_dir():
        return shared.resolve().name or "data"
    return pathlib.Path(re.sub(r"\.(gz|bz2|zst)$", "", shared.name)).stem


def _as_list(source: Any) -> Sequence[Any]:
    sources = source if isinstance(source, list | tuple) else [source]
    if not sources or not all(isinstance(each, str | os.PathLike) and each for each in sources):
        raise InputError(
            f"Data cannot be read from this {type(source).__name__}. Pass a public set's name, a "
            "path or several, a DataFrame, an Arrow table or a SciPy sparse matrix."
        )
    return sources


def _expand(path: pathlib.Path) -> list[pathlib.Path]:
    path = pathlib.Path(os.path.expanduser(path))  # noqa: PTH111 (never raises on "~name")
    with named_errors(path):
        if path.is_file():
            return [path]
        if path.is_dir():
            found = [each for child in _visible(path.iterdir()) for each in _expand(child)]
            _refuse_parts_as_shards(path, found)
            return found
        matches = _visible(map(pathlib.Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if matches in ([], [path]):  # a broken link matches itself
        raise InputError(f"There is no file or folder {path}. Check the path.")
    return [each for match in matches for each in _expand(match)]


def _visible(paths: Iterator[pathlib.Path]) -> list[pathlib.Path]:
    return sorted(path for path in paths if not path.name.startswith((".", "_")))


def _refuse_parts_as_shards(folder: pathlib.Path, paths: list[pathlib.Path]) -> None:
    names = [str(path.relative_to(folder)).lower() for path in paths]
    words = set(re.findall("[a-z]+", " ".join(names)))
    if words & {"train", "training"} and words & {"test", "val", "valid", "validation"}:
        raise InputError(
            f"{folder} holds the parts of a split, not shards: {some_of(names)}. Name the training "
            "file as the data, and the others with validation and test."
        )


def _open_file(path: pathlib.Path, options: ReadOptions) -> Table | None:
    with named_errors(path), path.open("rb") as file:
        start = file.read(4)
    if not start:
        return None
    if options.format == "parquet" or start == b"PAR1":
        return _parquet_table(path)
    head = list(itertools.islice(text_lines(path, options.encoding), 2 * SAMPLE_ROWS))
    is_json = re.search(r'^\s*(\{\s*"|\[\s*\{)', "".join(head[:5]), re.MULTILINE)
    if options.format == "jsonl" or (is_json and not options.format):
        return _json_table(path, options.encoding)
    return options.unfold(path, head, options.encoding) or delimited_table(path, head, options)


def _parquet_table(path: pathlib.Path) -> Table | None:
    from pyarrow import parquet

    with named_errors(path), parquet.ParquetFile(path) as file:
        names, rows = file.schema_arrow.names, file.metadata.num_rows

    def read(positions: Sequence[int]) -> list[pa.ChunkedArray]:
        wanted = [names[at] for at in positions]
        with named_errors(path), parquet.ParquetFile(path) as file:
            return file.read(wanted).select(wanted).columns

    return Table(str(path), names, read) if rows else None


def _json_table(path: pathlib.Path, encoding: str) -> Table | None:
    from pyarrow import json as arrow_json

    sample = [row for _, row in itertools.islice(_json_rows(path, encoding), SAMPLE_ROWS)]
    names = list(dict.fromkeys(itertools.chain.from_iterable(sample)))

    def read(positions: Sequence[int]) -> list[pa.ChunkedArray]:
        wanted = [names[at] for at in positions]
        if encoding == "utf-8":
            # Stated types keep Arrow from turning ids into dates. A clash means the slow path.
            types = {name: as_cells([row.get(name) for row in sample]).type for name in wanted}
            parsing = arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore")
            with contextlib.suppress(pa.ArrowException, OSError):
                table = arrow_json.read_json(path, parse_options=parsing).select(wanted)
                table.validate(full=True)
                return table.columns
        rows = [[row.get(name) for name in wanted] for _, row in _json_rows(path, encoding)]
        return [as_cells(values) for values in zip(*rows, strict=True)]

    def place(row: int) -> str:
        return f"line {next(itertools.islice(_json_rows(path, encoding), row, None))[0]}"

    return Table(str(path), names, read, place) if sample else None


def _json_rows(path: pathlib.Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(text_lines(path, encoding), 1):
        if not text.strip():
            continue
        row = None
        with contextlib.suppress(ValueError):
            row = json.loads(text)
        if not isinstance(row, dict):
            raise InputError(f"{path}, line {line} is not a JSON object. Write one on each line.")
        yield line, row
