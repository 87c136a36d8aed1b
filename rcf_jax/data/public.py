"""The public data sets that are known by name, and where their files are."""

import dataclasses
import os
import pathlib
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import movielens
from rcf_jax.data.download import Download, cache_folder, download, find_file
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.parts import sorted_union
from rcf_jax.data.reading import Reader
from rcf_jax.data.reviews import read_aspects
from rcf_jax.data.text import text_lines
from rcf_jax.data.titles import read_titles
from rcf_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class PublicSet:
    """A data set's files.

    Attributes:
        parts: The file of the training rows, and of any validation rows, test rows and negatives.
        downloads: Where the publisher has them, if that is known.
        labelled: The parts whose third column is a 0/1 label.
        titles: The file of titles and its encoding.
        side: For each table of side data, its file and what reads that.
        columns: Roles that no usual name gives.
    """

    parts: Mapping[str, str]
    downloads: tuple[Download, ...] = ()
    labelled: tuple[str, ...] = ()
    titles: tuple[str, str] | None = None
    side: Mapping[str, tuple[str, Callable[[pathlib.Path], pa.Table]]] = dataclasses.field(
        default_factory=dict
    )
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)


_GROUPLENS = "https://files.grouplens.org/datasets/movielens"
_CORNAC = "https://static.preferred.ai/cornac/datasets"
_SNAP = "https://snap.stanford.edu/data/amazon/productGraph/categoryFiles"
_NCF = "https://github.com/hexiangnan/neural_collaborative_filtering/raw/HEAD/Data"
_LIGHTGCN = "https://github.com/kuandeng/LightGCN/raw/HEAD/Data"
_ML_1M_SHA256 = "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20"

PUBLIC_SETS = {
    "ml-100k": PublicSet(
        {"training": "u.data"},
        (Download(f"{_GROUPLENS}/ml-100k.zip", checksum="md5:0e33842e24a9c977be4e0107933c0723"),),
        titles=("u.item", "latin-1"),
        side={
            "user_features": ("u.user", movielens.users_100k),
            "item_features": ("u.item", movielens.films_100k),
        },
    ),
    "ml-1m": PublicSet(
        {"training": "ratings.dat"},
        (Download(f"{_GROUPLENS}/ml-1m.zip", checksum=f"sha256:{_ML_1M_SHA256}"),),
        titles=("movies.dat", "latin-1"),
        side={
            "user_features": ("users.dat", movielens.users_1m),
            "item_features": ("movies.dat", movielens.films_1m),
        },
    ),
    "ml-20m": PublicSet(
        {"training": "ratings.csv"},
        (Download(f"{_GROUPLENS}/ml-20m.zip", lines={"ratings.csv": 20_000_264}),),
        titles=("movies.csv", "utf-8"),
        side={"item_features": ("movies.csv", movielens.films)},
    ),
    "ml-latest-small": PublicSet(
        {"training": "ratings.csv"},
        (Download(f"{_GROUPLENS}/ml-latest-small.zip", lines={"ratings.csv": 100_837}),),
        titles=("movies.csv", "utf-8"),
        side={"item_features": ("movies.csv", movielens.films)},
    ),
    "ml-1m-ncf": PublicSet(
        {
            "training": "ml-1m.train.rating",
            "test": "ml-1m.test.rating",
            "negatives": "ml-1m.test.negative",
        },
        (
            Download(f"{_NCF}/ml-1m.train.rating", lines={"ml-1m.train.rating": 994_169}),
            Download(f"{_NCF}/ml-1m.test.rating", lines={"ml-1m.test.rating": 6_040}),
            Download(f"{_NCF}/ml-1m.test.negative", lines={"ml-1m.test.negative": 6_040}),
        ),
    ),
    "amazon-digital-music": PublicSet(
        {"training": "rating.txt"},
        (Download(f"{_CORNAC}/amazon_digital_music/rating.zip", lines={"rating.txt": 64_706}),),
    ),
    "amazon-toy": PublicSet(
        {"training": "rating.txt"},
        (
            Download(f"{_CORNAC}/amazon_toy/rating.zip", lines={"rating.txt": 167_597}),
            Download(f"{_CORNAC}/amazon_toy/sentiment.zip", lines={"sentiment.txt": 149_877}),
        ),
        side={"aspects": ("sentiment.txt", read_aspects)},
    ),
    "amazon-musical-instruments": PublicSet(
        {"training": "reviews_Musical_Instruments_5.json"},
        (
            Download(
                f"{_SNAP}/reviews_Musical_Instruments_5.json.gz",
                lines={"reviews_Musical_Instruments_5.json": 10_261},
            ),
        ),
        columns={"votes": "helpful"},
    ),
    "amazon-spam": PublicSet({"training": "profiles.txt"}),
    # In these two, the files called "negative" hold the clean positives.
    "sgdl-ml100k": PublicSet(
        {
            "training": "ml100k.train.rating",
            "validation": "ml100k.valid.rating",
            "test": "ml100k.test.negative",
        },
        labelled=("training", "validation", "test"),
    ),
    "adressa": PublicSet(
        {
            "training": "adressa.train.pairs",
            "validation": "adressa.valid.rating",
            "test": "adressa.deca.test.negative",
        },
        labelled=("validation", "test"),
    ),
    "gowalla": PublicSet(
        {"training": "train.txt", "test": "test.txt"},
        (
            Download(f"{_LIGHTGCN}/gowalla/train.txt", lines={"train.txt": 29_858}),
            Download(f"{_LIGHTGCN}/gowalla/test.txt", lines={"test.txt": 29_858}),
        ),
    ),
}


def holds_set(folder: pathlib.Path, name: str) -> bool:
    """Whether `folder` has the files of the public set `name`."""
    files = PUBLIC_SETS[name].parts.values() if name in PUBLIC_SETS else ()
    return bool(files) and all(find_file(folder, file) for file in files)


def public_folder(name: str, data_dir: str | os.PathLike[str] | None = None) -> pathlib.Path:
    """The folder with a set's files: under `data_dir`, else in the cache, downloaded if need be."""
    public, root = PUBLIC_SETS[name], data_dir or os.environ.get("RCF_DATA_DIR")
    own = pathlib.Path(root or "DIR").expanduser() / name
    if root and holds_set(own, name):
        return own
    if root and not own.parent.is_dir():
        raise InputError(f"There is no folder {root}. Correct data_dir or RCF_DATA_DIR.")
    if holds_set(cached := cache_folder() / name, name):
        return cached
    by_hand = f"Put {', '.join(public.parts.values())} in {own}"
    by_hand += "." if root else " and set data_dir or RCF_DATA_DIR to DIR."
    if not public.downloads:
        raise InputError(f"{name} was not found, and has no known address to download. {by_hand}")
    download(public.downloads, list(public.parts.values()), cached, by_hand)
    return cached


def read_public(name: str, folder: pathlib.Path, reader: Reader) -> dict[str, Interactions]:
    """The parts of a public set."""
    public = PUBLIC_SETS[name]
    paths = {part: find_file(folder, file) or folder for part, file in public.parts.items()}
    negatives = paths.pop("negatives", None)
    parts = {}
    for part, path in paths.items():
        choices = reader.choices or ({"label": 2} if part in public.labelled else {})
        own_reader = Reader({**public.columns, **choices}, duplicates=reader.duplicates)
        parts[part] = own_reader.read(path, held_out=part != "training")
    train = parts["training"].replace(name=name)
    if negatives:
        # The published protocol ranks among all items, also the few with no training row.
        items = sorted_union(train.item_ids, parts["test"].item_ids)
        train = train.renumbered(train.user_ids, items)
        parts["negatives"] = _read_negatives(negatives)
    return parts | {"training": train}


def public_titles(name: str, folder: pathlib.Path) -> pa.Table | None:
    """A set's titles, if it has a file of them and `folder` holds it."""
    listed = PUBLIC_SETS[name].titles
    path = listed and find_file(folder, listed[0])
    return read_titles(path, listed[1]) if listed and path else None


def public_side(name: str, folder: pathlib.Path, replaced: Collection[str]) -> dict[str, pa.Table]:
    """A set's side data, as far as `folder` holds its files."""
    return {
        table: read(path)
        for table, (file, read) in PUBLIC_SETS[name].side.items()
        if table not in replaced and (path := find_file(folder, file))
    }


def known_spammers(
    data: Interactions, data_dir: str | os.PathLike[str] | None = None
) -> np.ndarray:
    """Whether each user of amazon-spam was labelled a spammer by Xu et al. (2013)."""
    folder = public_folder("amazon-spam", data_dir)
    if not (path := find_file(folder, "labels.txt")):
        raise InputError(f"The labels of amazon-spam were not found. Put labels.txt in {folder}.")
    lines = (line.split() for line in text_lines(path, "utf-8"))
    return np.isin(data.user_ids.tolist(), [cells[0] for cells in lines if cells[1:] == ["1"]])


def _read_negatives(path: pathlib.Path) -> Interactions:
    """Lines of `(user,test item)` and then negatives, among which the test item can recur."""
    lines = pa.array([line.strip() for line in text_lines(path, "utf-8") if line.strip()])
    lists = pc.split_pattern_regex(pc.utf8_ltrim(lines, "("), r"\)?[,\s]+")
    items = pc.list_slice(lists, 2)
    line, item = pc.list_parent_indices(items), items.flatten()
    pairs = pa.table({"user": pc.list_element(lists, 0).take(line), "item": item})
    pairs = pairs.filter(pc.not_equal(item, pc.list_element(lists, 1).take(line)))
    note = f"Left out {len(item) - len(pairs):,} that are the user's own test item."
    return Reader().read(pairs).replace(name="negatives", notes=(note,))
