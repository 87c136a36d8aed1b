"""What weights do for ranking, on simulated clicks, of which the truth is known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rcf_jax.data import splits
from rcf_jax.data.click_log import read_click_log
from rcf_jax.data.interactions import Interactions
from rcf_jax.data.loading import load
from rcf_jax.data.simulated_clicks import simulate_clicks
from rcf_jax.errors import InputError
from rcf_jax.evaluation.results import evaluate
from rcf_jax.fitting import fit
from rcf_jax.methods.method import method_of
from rcf_jax.settings import name_and_settings
from rcf_jax.studies.satisfying import quality
from rcf_jax.studies.satisfying.weighing import satisfaction, weighted


def compare_weights(rated: Interactions, models: Sequence[str], seeds: int) -> pd.DataFrame:
    """NDCG@10 on the test clicks that were truly liked: a row for each model, weighting and seed.

    A seed draws the clicks, the answers, the random 80/10/10 split and the model's weights. Open
    settings and epochs are chosen on all validation clicks, since no user knows which were liked.
    """
    methods = {text: method_of(*name_and_settings(text)) for text in models}
    if rating := [text for text, method in methods.items() if method.predicts_ratings]:
        raise InputError(
            f"{rating[0]} predicts ratings, and clicks have none. Name another method."
        )
    found = []
    for seed in range(seeds):
        for weights, split in weighted_splits(rated, seed).items():
            for text, method in methods.items():
                model = fit(
                    method, split.train, validation=split.validation, seed=seed, progress=False
                )
                found.append((text, weights, seed, evaluate(model, split, 10).summary["ndcg@10"]))
    return pd.DataFrame(found, columns=["model", "weights", "seed", "ndcg@10"])


def weighted_splits(rated: Interactions, seed: int) -> dict[str, splits.Split]:
    """One split of one log under each weighting. Only the test and the oracle read the truth.

    "long clicks" takes the dwell threshold for an answer, and "oracle" the truth. "dwell threshold"
    is "learned" with the liked share on each side of the threshold in place of the trees.
    """
    log, truth = simulate_clicks(rated, seed=seed), simulate_clicks(rated, labelled=1, seed=seed)
    data = load(truth, columns={"label": "satisfied"})
    test = splits.split(data, "random", seed=seed).test
    learned = satisfaction(log, held_out=test, seed=seed)
    clicks = read_click_log(log).without(test)
    is_long = quality.dwell_times(clicks) >= learned.dwell_threshold
    shares = pd.Series(clicks.liked).groupby(is_long).transform("mean").to_numpy()
    usual = float(np.nanmean(clicks.liked))
    weights = {
        "none": None,
        "long clicks": weighted(clicks.rows, is_long, usual).weight,
        "dwell threshold": weighted(clicks.rows, clicks.liked, shares).weight,
        "learned": learned.data.weight,
        "oracle": weighted(clicks.rows, truth["satisfied"].to_numpy(), usual).weight,
    }
    return {
        name: splits.split(data.replace(weight=weight), "random", seed=seed)
        for name, weight in weights.items()
    }
