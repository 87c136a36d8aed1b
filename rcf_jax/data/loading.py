"""`load`: from whatever the user has to `Interactions`."""

import inspect
import logging
import math
import numbers
import os
import pathlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from rcf_jax.data import public, synthetic
from rcf_jax.data.features import checked_features, read_features
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.merging import DUPLICATE_RULES
from rcf_jax.data.parts import joined, k_core, parts_of, without_low_ratings
from rcf_jax.data.reading import Reader
from rcf_jax.data.reviews import checked_aspects, read_aspects
from rcf_jax.data.roles import checked_choices
from rcf_jax.data.tables import ReadOptions
from rcf_jax.data.titles import read_titles, with_titles
from rcf_jax.errors import InputError, unknown_name
from rcf_jax.settings import name_and_settings

_EVEN_SHARE = 0.2


def load(
    source: Any = "synthetic",
    *,
    validation: Any = None,
    test: Any = None,
    data_dir: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    duplicates: str = "auto",
    drop_below: float | None = None,
    min_user_rows: int = 1,
    min_item_rows: int = 1,
    titles: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    aspects: Any = None,
) -> Interactions:
    """Reads a data set. What was taken for what, merged or dropped is logged and kept in `.notes`.

    Args:
        source: A public set's name; "synthetic" or "synthetic:users=500,rows=9000"; a path, a
            glob, a folder of shards or a list of paths; a DataFrame or an Arrow table; a SciPy
            sparse matrix of users × items; or `Interactions`.
        validation, test: Held-out rows of your own, in any of the forms that hold rows.
        data_dir: Where public sets are, as NAME/file. The default is `RCF_DATA_DIR`. A set that
            is not there is downloaded to the user's cache.
        columns: For any of user, item, rating, time, count, weight, label, title, review and votes,
            the column's name, its position from 0, or None to leave the role out.
        format: Overrides detection: csv, tsv, header, headerless, adjacency, jsonl or parquet.
        encoding: That of the text files.
        duplicates: How a repeated pair is merged: first, last, mean, max, min, rerating or error.
            "auto" is last where there are times, and mean otherwise.
        drop_below: Drops the rows rated below it, in every part.
        min_user_rows, min_item_rows: Drops users and items, over and over, until all that remain
            have this many training and validation rows.
        titles: A file or a frame of item ids and titles.
        user_features, item_features: A file or a frame with a row for each id.
        aspects: A file or a frame of (user, item, aspect, opinion, polarity) tuples.

    Raises:
        InputError: The data cannot be read, or can be read in more than one way.
    """
    _check_options(duplicates, drop_below, min_user_rows, min_item_rows)
    reader = Reader(checked_choices(columns), ReadOptions(format, encoding), duplicates)
    listed = None if titles is None else read_titles(titles, encoding)
    side = _read_side(user_features, item_features, aspects, encoding)
    if folder := _public_folder(source, data_dir):
        side = public.public_side(folder.name, folder, side.keys()) | side
        parts = public.read_public(folder.name, folder, reader)
        listed = public.public_titles(folder.name, folder) if titles is None else listed
    elif isinstance(source, str) and source.partition(":")[0] == "synthetic":
        parts = parts_of(_generate(source))
    else:
        parts = parts_of(reader.read(source))
    for name, own in (("validation", validation), ("test", test)):
        if own is not None:
            parts[name] = reader.read(own, held_out=True).replace(given=None)
    if test is not None:
        parts.pop("negatives", None)  # they belong to the test rows that were replaced

    label = reader.choices.get("label")
    if label is not None and all(part.label is None for part in parts.values()):
        raise InputError(f"There is no column {label!r} for the label. Check its name.")
    parts = _with_notes_on_training(parts)
    if drop_below is not None:
        parts = without_low_ratings(parts, drop_below)
    if max(min_user_rows, min_item_rows) > 1:
        parts = k_core(parts, min_user_rows, min_item_rows)
    data = joined({name: x.replace(side=x.side.replace(**side)) for name, x in parts.items()})
    data = data.replace(notes=(*data.notes, *_side_notes(data, side)))
    if listed is not None:
        data = with_titles(data, listed)
    for note in data.notes:
        logging.getLogger("rcf_jax").info("%s", note)
    _warn_of_uneven_weights(data)
    return data


def _warn_of_uneven_weights(data: Interactions) -> None:
    """By Kish's effective sample size, since a few heavy rows drown out all the others."""
    if data.weight is None or not len(weights := data.weighted.data):
        return
    if (worth := len(weights) / (weights**2).mean(dtype=float)) < _EVEN_SHARE * len(weights):
        logging.getLogger("rcf_jax").warning(
            f"The weights are so uneven that the {len(weights):,} rows count as {worth:,.0f} of "
            "equal weight, which harms most methods. Cap them, or take their logarithm."
        )


def _check_options(duplicates: str, drop_below: Any, *min_rows: Any) -> None:
    if duplicates not in DUPLICATE_RULES:
        raise unknown_name("rule for duplicates", duplicates, DUPLICATE_RULES)
    is_number = isinstance(drop_below, numbers.Real) and math.isfinite(drop_below)
    if drop_below is not None and not is_number:
        raise InputError(f"drop_below is {drop_below!r}. Give a rating, such as 4.")
    for name, value in zip(("min_user_rows", "min_item_rows"), min_rows, strict=True):
        if not isinstance(value, numbers.Integral) or value < 0:
            raise InputError(f"{name} is {value!r}. Give a whole number of rows, such as 5.")


def _read_side(users: Any, items: Any, aspects: Any, encoding: str) -> dict[str, pa.Table]:
    side = {
        f"{kind}_features": read_features(source, kind, encoding)
        for kind, source in (("user", users), ("item", items))
        if source is not None
    }
    return side if aspects is None else side | {"aspects": read_aspects(aspects, encoding)}


def _side_notes(data: Interactions, side: dict[str, pa.Table]) -> Iterator[str]:
    for name, ids in (("user_features", data.user_ids), ("item_features", data.item_ids)):
        if name in side:
            yield checked_features(side[name], ids)
    if "aspects" in side:
        yield checked_aspects(data, side["aspects"])


def _public_folder(source: Any, data_dir: str | os.PathLike[str] | None) -> pathlib.Path | None:
    """The folder of the public set that `source` names, or is the folder of."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = pathlib.Path(source)
    if public.holds_set(path, path.name):
        return path
    if source in public.PUBLIC_SETS:
        return public.public_folder(path.name, data_dir)
    names = ["synthetic", *public.PUBLIC_SETS]
    is_word = isinstance(source, str) and re.fullmatch(r"[\w-]+", source)
    if is_word and source not in names and not path.exists():
        raise unknown_name("file or data set", str(source), names)
    return None


def _generate(source: str) -> Interactions:
    known, sizes = inspect.signature(synthetic.generate).parameters, {}
    for name, value in name_and_settings(source)[1].items():
        if name not in known:
            raise unknown_name("setting of synthetic data", name, known)
        if not re.fullmatch(r"\d+(_\d+)*", value):
            raise InputError(f"{name}={value!r} needs a whole number, as in synthetic:{name}=5000.")
        sizes[name] = int(value)
    return synthetic.generate(**sizes)


def _with_notes_on_training(parts: dict[str, Interactions]) -> dict[str, Interactions]:
    notes = [
        note if name == "training" else f"{name.capitalize()}: {note}"
        for name, part in parts.items()
        for note in part.notes
    ]
    bare = {name: part.replace(notes=()) for name, part in parts.items()}
    return bare | {"training": bare["training"].replace(notes=tuple(notes))}
