"""Users and items that a model knows only by their features."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data import cold
from rcf_jax.data.features import read_features
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.side import SideData
from rcf_jax.data.vocabulary import Vocabulary
from rcf_jax.errors import InputError, some_of
from rcf_jax.kernels.rows import own
from rcf_jax.methods import content
from rcf_jax.methods.accm import ACCM
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.method import Method
from rcf_jax.objectives.losses import Params

_READERS = {"user": "accm, or multvae with user_features=true", "item": "accm"}


def with_features(
    method: Method, params: Params, history: Interactions, users: Any, items: Any, encoding: str
) -> Interactions:
    """`history` with the features of these files or frames. Their ids join if they are new."""
    if users is None and items is None:
        raise InputError("There are no features to add. Give those of users, of items, or both.")
    for side, source in zip(cold.SIDES, (users, items), strict=True):
        if source is None:
            continue
        if (reader := content.reader(method, params, side)) is None:
            raise InputError(
                f"This {method.name} model takes no features of new {side}s. Fit {_READERS[side]}, "
                f"on data that has {side} features."
            )
        if side == "item" and isinstance(method, Blend):
            raise InputError("A blend cannot add items to its catalogue. Fit accm on its own.")
        name = f"{side}_features"
        table = read_features(source, side, encoding, like=getattr(history.side, name))
        _report_unseen(reader, side, table)
        history = history.replace(side=history.side.updated(SideData(**{name: table})))
        history = _joined(history, side, table)
    return history


def with_listed(method: Method, history: Interactions, sides: Sequence[str]) -> Interactions:
    """`history` with every id that its features list on these sides: itself, if none is new."""
    for side in content.feature_sides(method):
        if side in sides:
            history = _joined(history, side, getattr(history.side, f"{side}_features"))
    return history


def has_features(method: Method, params: Params, users: np.ndarray) -> np.ndarray:
    """Of each user, whether the model reads some feature of theirs."""
    reader = content.reader(method, params, "user") or {"described_users": [False]}
    return own(np.asarray(reader["described_users"]), users)


def attention(
    method: Method, params: Params, ids: Sequence[list[str]], numbers: Sequence[np.ndarray]
) -> pd.DataFrame:
    """The content's weights for pairs, given the users' and the items' `ids` and `numbers`."""
    if not isinstance(method, ACCM):
        raise InputError(f"{method.name} has no attention between ids and features. Use accm.")
    named, weights = {}, {}
    for side, names, at in zip(cold.SIDES, ids, numbers, strict=True):
        named[side] = pa.array(names * len(at) if len(names) == 1 else names, pa.large_string())
        weights[f"{side}_content_weight"] = method.content_weights(params, side, at)
    return pa.table(named | weights).to_pandas()


def _joined(history: Interactions, side: str, features: pa.Table) -> Interactions:
    known = cold.ids_of(history, side)
    ids = known.including(Vocabulary(features[0].combine_chunks()))
    if ids is known:
        return history
    titles = history.titles
    if side == "item" and titles is not None:
        titles = pa.concat_arrays([titles, pa.nulls(len(ids) - len(known), titles.type)])
    return history.replace(**{f"{side}_ids": ids}, titles=titles)


def _report_unseen(params: Params, side: str, table: pa.Table) -> None:
    """A misspelt category would otherwise pass for a missing one."""
    fields = content.kept_fields(params, side).fields
    for column in dict.fromkeys(field.column for field in fields if field.edges is None):
        own_fields = [field for field in fields if field.column == column]
        known = {field.member for field in own_fields} - {None} or set(own_fields[0].levels)
        cells = table[column].to_pandas().explode().dropna()
        if unseen := cells[~cells.isin(known)].unique().tolist():
            warnings.warn(
                f"The model has not learned the {column} {some_of(unseen)}, and ignores it.",
                stacklevel=4,
            )
