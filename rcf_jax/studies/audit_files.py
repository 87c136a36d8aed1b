"""The audit's files, none of which may take the place of an input."""

import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa

from rcf_jax.data import files, public
from rcf_jax.errors import InputError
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


def write_frame(frame: pd.DataFrame, path: PathLike) -> None:
    export.write(iter([pa.Table.from_pandas(frame, preserve_index=False)]), path)


def _is_part_of(path: pathlib.Path, source: PathLike) -> bool:
    named = pathlib.Path(source).expanduser().resolve()
    if path.is_relative_to(named) or path.match(str(named)):
        return True
    return (
        path.exists() and not named.is_dir() and any(map(path.samefile, files.find_files(source)))
    )
