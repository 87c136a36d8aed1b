"""Features and reviews for the generated interactions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rcf_jax.data import sampling
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.side import TEXT, SideData

_MAX_REVIEWS = 100_000
_TRUE_SHARE = 0.8  # of the features that name a taste
_ASPECTS = "price sound colour size design battery cable handle finish manual weight case"
_OPINIONS = "terrible poor bad disappointing good nice great excellent"  # the worst first


def described(
    data: Interactions, tastes: np.ndarray, taste_of_item: np.ndarray, rng: np.random.Generator
) -> SideData:
    """Interests and genres mostly name the tastes. Ages and years follow them loosely."""
    count = taste_of_item[-1] + 1
    names = pa.array([f"taste {taste + 1}" for taste in range(count)], TEXT)

    def named(true: np.ndarray) -> pa.Array:
        is_true = rng.random(len(true)) < _TRUE_SHARE
        return names.take(np.where(is_true, true, rng.integers(count, size=len(true))))

    def spread(true: np.ndarray, start: int) -> np.ndarray:
        return start + np.rint(30 * true / count + rng.uniform(0, 20, len(true)))

    of_users = {"interest": named(tastes[:, 0]), "age": spread(tastes[:, 1], 18)}
    of_items = {"genre": named(taste_of_item), "year": spread(taste_of_item, 1970)}
    return SideData(
        pa.table({"user": data.user_ids.ids, **of_users}),
        pa.table({"item": data.item_ids.ids, **of_items}),
        _reviews(data, rng),
    )


def _reviews(data: Interactions, rng: np.random.Generator) -> pa.Table:
    """A sentence on an aspect that the user cares about, and one on what marks the item."""
    aspects, opinions = (pa.array(words.split(), TEXT) for words in (_ASPECTS, _OPINIONS))
    rows = data.take(sampling.spread(np.arange(len(data)), _MAX_REVIEWS))
    stars, words = rows.require_ratings("Reviews"), []
    for owner, size in zip((rows.user, rows.item), data.shape, strict=True):
        aspect = rng.integers(len(aspects), size=size)[owner] + rng.integers(2, size=len(rows))
        lean = rng.normal(0, 1.5, size)[owner] * (owner is rows.item)
        opinion = np.clip(rng.normal(1.7 * stars - 1.2 + lean), 0, len(opinions) - 1).astype(int)
        words += ["The ", aspects.take(aspect % len(aspects)), " is ", opinions.take(opinion), ". "]
    parts = (pa.scalar(each, TEXT) if isinstance(each, str) else each for each in (*words, ""))
    text = pc.utf8_rtrim_whitespace(pc.binary_join_element_wise(*parts))
    return pa.table(
        {"user": rows.user_ids[rows.user], "item": rows.item_ids[rows.item], "text": text}
    )
