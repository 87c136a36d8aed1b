"""Whether the items that an explanation cites are those that the score rests on."""

import numpy as np
import pandas as pd
from scipy import sparse

from rcf_jax.errors import InputError
from rcf_jax.kernels.attribution import scores_at
from rcf_jax.kernels.scoring import Request
from rcf_jax.serving.model import Model
from rcf_jax.settings import checked

_DRAWS = 4  # of other items, for each pair
_PAIRS_AT_ONCE = 2048


def removals(model: Model, users: int = 500, k: int = 5, seed: int = 0) -> pd.DataFrame:
    """The top `k` of a sample of `users`, and what removing items of the history does to each.

    Returns:
        user, item, the number of items `cited`, the score's `drop` without them, and its mean
        `random_drop` and `random_change` (in size) without as many of the others. A pair is left
        out if it cites nothing, or if the history has too few others. A model that predicts ratings
        cannot unlearn one, so it is given the history as a stranger's.
    """
    count, history = checked("users", users, int, at_least=1), model.history
    rng = np.random.default_rng(checked("seed", seed, int, at_least=0))
    sample = np.sort(rng.permutation(history.shape[0])[:count])
    lists = model.recommend(history.user_ids[sample].to_pylist(), k, explain=True)
    cited = [history.item_ids.numbers(x.dropna()) for _, x in lists.filter(like="cited").iterrows()]
    user, item = history.user_ids.numbers(lists["user"]), history.item_ids.numbers(lists["item"])
    told, sizes = model.method.inputs(history), np.array(list(map(len, cited)), int)
    kept = np.flatnonzero((sizes > 0) & (np.diff(told.indptr)[user] >= 2 * sizes))
    if not len(kept):
        raise InputError(
            f"{model.method.name} cites nothing that could be set against other items. "
            "Use a personalised method, and data with longer histories."
        )

    def drops(pairs: np.ndarray) -> np.ndarray:
        rows, own = told[user[pairs]], [cited[pair] for pair in pairs]
        numbers = np.full(len(pairs), -1) if model.method.predicts_ratings else user[pairs]
        others = list(map(np.setdiff1d, np.split(rows.indices, rows.indptr[1:-1]), own))
        drawn = (
            [rng.choice(x, len(y), replace=False) for x, y in zip(others, own, strict=True)]
            for _ in range(_DRAWS)
        )
        whole, *shorter = (
            scores_at(model.scorer, Request(numbers, each), item[pairs, None])
            for each in (rows, *(_without(rows, items) for items in (own, *drawn)))
        )
        return whole - np.hstack(shorter)

    parts = np.split(kept, range(_PAIRS_AT_ONCE, len(kept), _PAIRS_AT_ONCE))
    found = np.vstack(list(map(drops, parts)))
    return lists.loc[kept, ["user", "item"]].assign(
        cited=sizes[kept],
        drop=found[:, 0],
        random_drop=found[:, 1:].mean(axis=1),
        random_change=abs(found[:, 1:]).mean(axis=1),
    )


def summary(pairs: pd.DataFrame) -> dict[str, float]:
    """The means of `removals`, the share of scores that fell, and the two ratios.

    The `ratio` of the drops is NaN if removing other items does not lower the score on average.
    """
    drop, random, change = pairs[["drop", "random_drop", "random_change"]].astype(float).mean()
    return {
        "pairs": len(pairs),
        "lowered": float((pairs["drop"] > 0).mean()),
        "drop": drop,
        "random_drop": random,
        "random_change": change,
        "ratio": drop / random if random > 0 else np.nan,
        "ratio_to_change": drop / change if change else np.inf,
    }


def _without(rows: sparse.csr_array, items: list[np.ndarray]) -> sparse.csr_array:
    starts = np.cumsum([0, *map(len, items)])
    removed = sparse.csr_array(
        (np.ones(starts[-1], bool), np.concatenate(items), starts), rows.shape
    )
    return (rows - rows.multiply(removed)).sorted_indices()
