"""Held-out rows whose ids are new: drawing them, and giving old ids' features to new ones."""

from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.side import TEXT, SideData
from rcf_jax.data.vocabulary import Vocabulary

SIDES = ("user", "item")

_Rows = TypeVar("_Rows", bound=Interactions)


def ids_of(data: Interactions, side: str) -> Vocabulary:
    return data.user_ids if side == "user" else data.item_ids


def one_row_of_every_id(data: Interactions, rng: np.random.Generator) -> np.ndarray:
    """A mask of a random row of each user and of each item."""
    order, chosen = rng.permutation(len(data)), np.zeros(len(data), bool)
    for side in SIDES:
        chosen[order[np.unique(getattr(data, side)[order], return_index=True)[1]]] = True
    return chosen


def with_twins(rows: _Rows, share: float, label: str, rng: np.random.Generator) -> _Rows:
    """`share` of the rows get a new user id, and independently `share` get a new item id.

    The new id is the old one's twin: it has the same features, and `label` in its name. Twins join
    the ends of the vocabularies of these rows alone, so they never enlarge the catalogue.
    """
    changes: dict[str, Any] = {"titles": None}
    tables = {}
    for side in SIDES:
        ids, numbers = ids_of(rows, side), getattr(rows, side).copy()
        is_new = rng.random(len(rows)) < share
        originals, twin = np.unique(numbers[is_new], return_inverse=True)
        numbers[is_new] = len(ids) + twin
        names = _unused_names(ids, originals, label)
        changes |= {side: numbers, f"{side}_ids": ids.including(Vocabulary(names))}
        if (features := getattr(rows, f"{side}_features")) is not None:
            tables[f"{side}_features"] = features.take(originals).add_column(0, side, names)
    moved = rows.replace(**changes, side=rows.side.updated(SideData(**tables)))
    return moved.take(np.argsort(moved.pair_keys, kind="stable"))


def places_of(names: pa.Array, ids: pa.ChunkedArray) -> pa.Array:
    """Where each name is among `ids`, or null. A twin has the place of its original."""
    originals = pc.replace_substring_regex(names, r"( \(new( in validation)?\))+$", "")
    return pc.coalesce(pc.index_in(names, ids), pc.index_in(originals, ids))


def _unused_names(ids: Vocabulary, originals: np.ndarray, label: str) -> pa.Array:
    names, suffix, space = ids[originals], pa.scalar(f"({label})", TEXT), pa.scalar(" ", TEXT)
    while pc.any(pc.is_in(names, ids.ids)).as_py():
        names = pc.binary_join_element_wise(names, suffix, space)
    return names
