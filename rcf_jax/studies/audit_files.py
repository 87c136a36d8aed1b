"""The audit's files, none of which may take the place of an input."""

import csv
import fnmatch
import io
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from rcf_jax.data import files, public
from rcf_jax.errors import InputError, some_of
from rcf_jax.files import PathLike
from rcf_jax.reports import export


def check_outputs(outputs: Iterable[PathLike], dataset: str, options: Mapping[str, Any]) -> None:
    """Refuses a file that `load(dataset, **options)` reads, or would read once it was written."""
    sources = [options[name] for name in ("validation", "test", "titles") if name in options]
    if dataset in public.PUBLIC_SETS:
        sources.append(public.public_folder(dataset, options.get("data_dir")))
    elif dataset.partition(":")[0] != "synthetic":
        sources.append(dataset)
    written = set()
    for output in outputs:
        path = pathlib.Path(export.checked_path(output)).resolve()
        if any(_is_part_of(path, source) for source in sources):
            raise InputError(f"{output} would change the input. Write it somewhere else.")
        if path in written:
            raise InputError(f"{output} is named for two outputs. Give each a file of its own.")
        written.add(path)


def check_ids_survive(rows: pd.DataFrame, path: PathLike) -> None:
    """Refuses a file from which `rows` would be loaded as those of other users or items."""
    if export.checked_path(path).suffix.lower() != ".csv":
        return
    ids = [*rows["user"].unique(), *rows["item"].unique()]
    file = io.BytesIO()
    export.write_csv(iter([pa.table({"id": pa.array(ids, pa.large_string())})]), file)
    _, *written = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
    # Writing neutralises formulas, and loading trims the cells.
    if changed := [old for old, [new] in zip(ids, written, strict=True) if old != new.strip()]:
        raise InputError(
            f"As CSV, {path} would change the ids {some_of(changed)}. "
            "End its name in .parquet or .jsonl, which keep ids exact."
        )


def _is_part_of(path: pathlib.Path, source: PathLike) -> bool:
    named = pathlib.Path(source).expanduser().resolve()
    if _reaches(named.parts, path.parts):
        return True
    return (
        path.exists() and not named.is_dir() and any(map(path.samefile, files.find_files(source)))
    )


def _reaches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """As in loading, `**` spans any number of folders, and a folder that matches is read whole."""
    if not pattern:
        return True
    first, *rest = pattern
    if first == "**":
        return any(_reaches(rest, parts[at:]) for at in range(len(parts) + 1))
    is_match = bool(parts) and (parts[0] == first or fnmatch.fnmatch(parts[0], first))
    return is_match and _reaches(rest, parts[1:])
