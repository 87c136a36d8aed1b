"""How far ACCM leans on features, by how much it knows of an id."""

import numpy as np
import pandas as pd

from rcf_jax.data.cold import SIDES
from rcf_jax.data.splits import Split
from rcf_jax.errors import InputError
from rcf_jax.methods.accm import ACCM
from rcf_jax.serving.model import Model

_GROUPS = {"new": 0, "1–9": 9, "10–29": 29, "30–99": 99, "100+": np.inf}  # and their most ratings


def content_weights(model: Model, split: Split) -> pd.DataFrame:
    """For each `side` of each test row: the id's training `ratings`, as a group, and its `weight`.

    Ids with neither ratings nor features are left out, since the attention plays no part for them.
    """
    method, test, parts = model.method, split.test, []
    if not isinstance(method, ACCM):
        raise InputError(f"{method.name} has no attention between ids and features. Use accm.")
    params = method.covering(model.params, test)
    for side, size in zip(SIDES, test.shape, strict=True):
        ids = getattr(test, side)
        counts = np.bincount(getattr(model.history, side), minlength=size)[ids]
        groups = pd.cut(counts, [-1, *_GROUPS.values()], labels=list(_GROUPS))
        weights = method.content_weights(params, side, ids)
        parts.append(pd.DataFrame({"side": side, "ratings": groups, "weight": weights}))
    return pd.concat(parts, ignore_index=True).dropna()
