"""Whether the reviews that come first are those that other customers voted helpful."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.metrics.significance import estimate
from rcf_jax.serving.model import Model

CUTOFFS = (1, 10)


def candidates(data: Interactions) -> pd.DataFrame:
    """The reviews of the items that have a useful one, which is one with a helpful vote."""
    reviews = data.reviews
    if (
        reviews is None
        or "votes" not in reviews.column_names
        or not pc.max(reviews["votes"]).as_py()
    ):
        raise InputError(
            f"{data.name} has no reviews with helpful votes. Name their columns with "
            "columns=review=NAME,votes=NAME."
        )
    found = data.take(reviews["row"].to_numpy()).to_frame()
    found["useful"] = reviews["votes"].to_numpy() > 0
    found["length"] = pc.utf8_length(reviews["text"]).to_numpy()
    return found[found.groupby("item")["useful"].transform("any")]


def per_item(reviews: pd.DataFrame, score: pd.Series) -> pd.DataFrame:
    """Each item's precision and recall when its `reviews` are ordered by falling `score`.

    Tied reviews share their places, so a constant score gets what a random order does on average.
    """
    by_item = score.groupby(reviews["item"])
    first, last = (by_item.rank(method=end, ascending=False) for end in ("min", "max"))
    useful = reviews["useful"].groupby(reviews["item"]).sum()
    figures: dict[str, pd.Series] = {}
    for k in CUTOFFS:
        within = ((k - first + 1) / (last - first + 1)).clip(0, 1)
        hits = (within * reviews["useful"]).groupby(reviews["item"]).sum()
        figures |= {f"precision@{k}": hits / k, f"recall@{k}": hits / useful}
    return pd.DataFrame(figures)


def compared(models: Sequence[Model], data: Interactions) -> pd.DataFrame:
    """The order of `models`, which are seeds that know every review of `data`, beside simple ones.

    Returns:
        For each `ranker` and `metric`: the `mean` over items, the `margin` of its 95 % interval,
        and the paired `difference` of the models from it, with its `difference_margin`.
    """
    reviews = candidates(data)

    def attention(model: Model) -> pd.Series:
        found = model.useful_reviews(reviews["item"].unique(), len(reviews))
        return reviews.join(
            found.set_index(["user", "item"])["attention"], ["user", "item"]
        ).attention

    own = [per_item(reviews, attention(model)) for model in models]
    others = {
        "newest": reviews.get("time"),
        "longest": reviews["length"],
        "random": 0 * reviews["length"],
    }
    rankers = {models[0].method.name: own} | {
        name: [per_item(reviews, score)] for name, score in others.items() if score is not None
    }
    lines = []
    for name, seeds in rankers.items():
        for metric in own[0]:
            ours, theirs = (np.column_stack([x[metric] for x in each]) for each in (own, seeds))
            level, gap = estimate(theirs), estimate(ours - theirs)
            lines.append((name, metric, level.mean, level.margin, gap.mean, gap.margin))
    return pd.DataFrame(
        lines, columns=["ranker", "metric", "mean", "margin", "difference", "difference_margin"]
    )
