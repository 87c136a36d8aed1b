"""Dividing a history into separate tastes."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.methods.method import Method
from rcf_jax.methods.sieve import Sieve
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.asking import Audience, named
from rcf_jax.settings import checked

_MAX_ITEMS = 2000  # the clustering takes memory for every pair
_MIN_ITEMS = 3  # for each taste, on average
_MIN_SILHOUETTE = 0.1


def table(
    method: Method,
    params: Params,
    history: Interactions,
    who: Audience,
    recommend: Callable[..., pd.DataFrame],
    k: int,
    at_most: int,
) -> pd.DataFrame:
    """For each taste, its most typical items and those that `recommend` gives for it alone."""
    if not isinstance(method, Sieve):
        raise InputError(f"{method.name} does not tell tastes apart. Use sieve.")
    k, at_most = (checked(*x, int, at_least=1) for x in (("k", k), ("at_most", at_most)))
    if len(who.names) != 1:
        raise InputError("tastes takes one person. Give a user, a history, or both.")
    told, ids = who.rows(method.inputs(history)), history.item_ids
    if not told.nnz:
        raise InputError(f"User {who.names[0]} has no positive row, and so no taste to show.")
    vectors, trust = method.described(params, told, who.numbers)
    groups, tables = divided(vectors, trust, at_most), []
    seen = ids[who.rows(history.seen).indices]
    for number, group in enumerate(groups, 1):
        own = told.indices[group]
        new = ids.numbers(recommend(history=ids[own], k=k, block=seen)["item"])
        share = trust[group].sum() / trust[np.concatenate(groups)].sum()
        for is_seen, items in ((True, own[:k]), (False, new)):
            columns = {"rank": np.arange(len(items)) + 1, **named(history, items)}
            frame = pa.table(columns).to_pandas()
            tables.append(frame.assign(taste=number, share=share, seen=is_seen))
    return pd.concat(tables, ignore_index=True)[["taste", "share", "seen", *columns]]


def divided(vectors: np.ndarray, trust: np.ndarray, at_most: int) -> list[np.ndarray]:
    """Groups of a history's positions, the most trusted group first and each one's centre first.

    Items that are more likely noise than not are left out. The groups are Ward's clusters of the
    vectors' directions, as many as stand apart best, or one if none do.
    """
    from scipy.cluster import hierarchy
    from sklearn.metrics import silhouette_score

    kept = np.argsort(-trust, kind="stable")[: np.clip((trust >= 0.5).sum(), 1, _MAX_ITEMS)]
    points = vectors[kept] / (np.linalg.norm(vectors[kept], axis=1, keepdims=True) + 1e-12)
    labels, best = np.zeros(len(kept), int), _MIN_SILHOUETTE
    if counts := list(range(2, min(at_most, len(kept) // _MIN_ITEMS) + 1)):
        tree = hierarchy.ward(points)
        for count in counts:
            cut = hierarchy.cut_tree(tree, count)[:, 0]
            if (silhouette := silhouette_score(points, cut, metric="cosine")) > best:
                labels, best = cut, silhouette

    groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    groups = [at[np.argsort(-points[at] @ (trust[kept[at]] @ points[at]))] for at in groups]
    return sorted((kept[at] for at in groups), key=lambda at: -trust[at].sum())
