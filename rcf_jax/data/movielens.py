"""The features of the MovieLens sets, whose files have no headers and use codes."""

import pathlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import files
from rcf_jax.data.features import read_features
from rcf_jax.data.tables import ReadOptions

# As the README of each set lists them.
_GENRES_100K = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_AGES_1M = {
    "1": "0-17",
    "18": "18-24",
    "25": "25-34",
    "35": "35-44",
    "45": "45-49",
    "50": "50-55",
    "56": "56+",
}
_OCCUPATIONS_1M = (
    "other,academic/educator,artist,clerical/admin,college/grad student,customer service,"
    "doctor/health care,executive/managerial,farmer,homemaker,K-12 student,lawyer,programmer,"
    "retired,sales/marketing,scientist,self-employed,technician/engineer,tradesman/craftsman,"
    "unemployed,writer"
)


def users_100k(path: pathlib.Path) -> pa.Table:
    user, age, gender, occupation = _columns(path, range(4))
    return _features(user=user, gender=gender, age=age, occupation=occupation)


def users_1m(path: pathlib.Path) -> pa.Table:
    user, gender, age, occupation = _columns(path, range(4))
    age = pc.take(list(_AGES_1M.values()), pc.index_in(age, pa.array(_AGES_1M)))
    occupation = pc.take(_OCCUPATIONS_1M.split(","), occupation.cast(pa.int32()))
    return _features(user=user, gender=gender, age=age, occupation=occupation)


def films_100k(path: pathlib.Path) -> pa.Table:
    names = np.array(_GENRES_100K.split())
    item, date, *flags = _columns(path, [0, 2, *range(5, 5 + len(names))])
    genres = ["|".join(names[row]) for row in np.stack(flags, axis=1) == "1"]
    return _features(item=item, year=pc.utf8_slice_codeunits(date, -4), genres=genres)


def films_1m(path: pathlib.Path) -> pa.Table:
    return films(path, "latin-1")


def films(path: pathlib.Path, encoding: str = "utf-8") -> pa.Table:
    item, title, genres = _columns(path, range(3), encoding)
    year = pc.struct_field(pc.extract_regex(title, r"\((?P<year>\d{4})\)\s*$"), "year")
    return _features(item=item, year=year, genres=genres)


def _columns(
    path: pathlib.Path, positions: Sequence[int], encoding: str = "latin-1"
) -> Sequence[pa.ChunkedArray]:
    [table] = files.open_tables(path, ReadOptions(encoding=encoding))
    return table.read(positions)


def _features(**columns: Any) -> pa.Table:
    return read_features(pa.table(columns), next(iter(columns)))
