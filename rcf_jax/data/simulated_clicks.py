"""Logs of clicks with behaviour and answers, simulated on rated rows. No public set has them.

The share of liked clicks and the means of the measures are those of the news study in Lu, Zhang and
Ma (SIGIR 2018). Their spreads, and the bait, are our own.
"""

import numpy as np
import pandas as pd
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.data.synthetic import generate
from rcf_jax.errors import InputError
from rcf_jax.settings import checked, checked_seed

_LIKED_SHARE = 0.42
_BAIT_PER_ROW = 0.5
_BAIT_PREFERENCE = -1.1  # in standard deviations of the rated rows' preference
_MISSING_SHARE = 0.03
# The mean where the click was not liked, the mean where it was, and the spread of the logarithm.
_LOG_NORMAL = {
    "dwell": (30.4, 44.6, 0.65),
    "pixels_read": (6312, 9068, 0.65),
    "longest_pause": (4.8, 8.2, 1.5),
    "direction_changes": (20.4, 34.8, 0.9),
}
_SHARE_READ_LOG_ODDS = (1.39, 1.70, 0.6)  # means of 0.787 and 0.833
# How a measure's variance divides: the person's habit, the length, the click's attention, noise.
_VARIANCES = (0.2, 0.2, 0.4, 0.2)


def simulate_clicks(
    data: Interactions | None = None, labelled: float = 0.05, seed: int = 0
) -> pd.DataFrame:
    """A log with a click for each row of `data`, and up to half as many again on bait.

    Bait is chosen for its looks, whatever the person's taste, and is seldom liked. The best-liked
    42 % of all clicks are satisfied. That shifts each measure a little; the person's habits, the
    item's `length` and chance shift it more.

    Args:
        data: Rated rows. By default those of `generate`.
        labelled: The share of clicks whose `satisfied` is filled in. It changes nothing else, so
            that 1 gives the truth about the same clicks.
        seed: Decides every random choice.
    """
    if checked("labelled", labelled, float, at_least=0) > 1:
        raise InputError(f"labelled={labelled!r} is not a share. Give one from 0 to 1.")
    rng = np.random.default_rng(checked_seed(seed))
    data = generate() if data is None else data
    rating = data.require_ratings("Simulating clicks") + rng.uniform(-0.5, 0.5, len(data))
    bait_user, bait_item = _bait(data, rng)
    user, item = np.r_[data.user, bait_user], np.r_[data.item, bait_item]
    preference = np.r_[
        (rating - rating.mean()) / rating.std(), rng.normal(_BAIT_PREFERENCE, 1, len(bait_user))
    ]
    liked = preference > np.quantile(preference, 1 - _LIKED_SHARE)
    log = {"user": data.user_ids[user].to_pandas(), "item": data.item_ids[item].to_pandas()}
    if data.time is not None:
        log["time"] = np.r_[data.time, rng.choice(data.time, len(bait_user))]
    log |= _measures(user, item, liked, rng)
    log["satisfied"] = np.where(rng.random(len(user)) < float(labelled), liked, np.nan)
    return pd.DataFrame(log).take(np.lexsort([item, user])).reset_index(drop=True)


def _bait(data: Interactions, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Users and items of new pairs. Active users click more, and a few items draw most clicks."""
    wanted, items = int(_BAIT_PER_ROW * len(data)), data.shape[1]
    looks = rng.lognormal(0, 1.5, items)
    user = rng.choice(data.user, 3 * wanted).astype(np.int64)
    keys = pd.unique(user << 32 | rng.choice(items, 3 * wanted, p=looks / looks.sum()))
    keys = keys[~np.isin(keys, data.pair_keys)][:wanted]
    return np.divmod(keys, 1 << 32)


def _measures(
    user: np.ndarray, item: np.ndarray, liked: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    habit, length = (rng.normal(size=ids.max() + 1)[ids] for ids in (user, item))
    attention = rng.normal(size=len(user))

    def luck(length: np.ndarray) -> np.ndarray:
        return np.sqrt(_VARIANCES) @ [habit, length, attention, rng.normal(size=len(user))]

    measures = {
        name: np.where(liked, high, low) * np.exp(spread * luck(length) - spread**2 / 2)
        for name, (low, high, spread) in _LOG_NORMAL.items()
    }
    low, high, spread = _SHARE_READ_LOG_ODDS
    # Less of a long item is read.
    measures["share_read"] = special.expit(np.where(liked, high, low) + spread * luck(-length))
    digits = {"dwell": 1, "longest_pause": 1, "share_read": 2}
    is_lost = rng.random(len(user)) < _MISSING_SHARE  # scrolling was not recorded
    return {
        name: np.where(is_lost & (name != "dwell"), np.nan, values.round(digits.get(name, 0)))
        for name, values in measures.items()
    } | {"length": np.rint(600 * np.exp(0.5 * length))}
