"""The most useful reviews of items, as a table."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.vocabulary import as_text
from rcf_jax.errors import InputError
from rcf_jax.methods.method import Method
from rcf_jax.methods.narre import NARRE
from rcf_jax.objectives.losses import Params
from rcf_jax.serving.asking import known_numbers
from rcf_jax.settings import checked


def most_useful(
    method: Method, params: Params, history: Interactions, items: Any, k: int
) -> pd.DataFrame:
    """Up to `k` reviews of each of `items`: item, rank, user, rating, attention and text."""
    if not isinstance(method, NARRE):
        raise InputError(f"{method.name} does not weigh reviews. Use narre.")
    k, ids = checked("k", k, int, at_least=1), list(dict.fromkeys(as_text(items)))
    numbers = known_numbers("item", history.item_ids, ids)
    ranking = method.ranking(params, history)
    ranked = [(rank, at) for item in numbers for rank, at in enumerate(ranking.top(item, k), 1)]
    ranks, chosen = np.array(ranked, int).reshape(-1, 2).T
    assert history.reviews is not None
    reviews = history.reviews.take(chosen)
    rows = history.take(reviews["row"].to_numpy())
    columns = {
        "item": history.item_ids[rows.item],
        "rank": ranks,
        "user": history.user_ids[rows.user],
        "rating": rows.rating,
        "attention": ranking.shares[chosen],
        "text": reviews["text"],
    }
    return pa.table(columns).to_pandas()
