"""Campaigns: items that a group of accounts pushes or nukes far more than chance explains.

Any one odd account may be an eccentric. Planted accounts have a purpose, and meet at its target.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages
from rcf_jax.detectors.features import FAVOURABLE

Direction = Literal["push", "nuke"]

EXTREME = 0.9  # of the way up the scale
_FALSE_ALARMS = 0.01  # that chance may raise among all the items
_MIN_ACCOUNTS = 3
_SHAPE = 5  # of the Gamma law by which honest items differ in whom they attract, and when
_WINDOWS = (0.002, 0.02)  # shares of the whole period


class Campaign(NamedTuple):
    """Rows of one item that lean one way.

    Attributes:
        rows: Their positions in the data.
        found: How many of them are of the suspect kind. Doubtful ones count in part.
        expected: How many would be by chance.
        strength: From 0.5, where chance is just ruled out, towards 1.
    """

    item: int
    direction: Direction
    rows: np.ndarray
    found: float
    expected: float
    strength: float


def leanings(data: Interactions, height: float = FAVOURABLE) -> dict[Direction, np.ndarray]:
    """Masks of the rows that are at least `height` of the way to each end. Every click pushes."""
    if not averages.has_opinions(data):
        return {"push": np.ones(len(data), bool)}
    heights = averages.heights(data)
    return {"push": heights >= height, "nuke": heights <= 1 - height}


def gatherings(data: Interactions, weights: np.ndarray) -> Iterator[Campaign]:
    """Where the users with a weight near 1, rather than 0, gather."""
    for direction, leans in leanings(data).items():
        found = averages.item_sums(data, leans * weights[data.user])
        if found.max() < _MIN_ACCOUNTS:
            continue
        others = averages.item_sums(data, leans) - found + 1
        expected = _by_chance(found, others)
        for item, strength in _beyond_chance(_surprise(found, expected), found, others, len(found)):
            rows = np.flatnonzero(leans & (data.item == item))
            yield Campaign(item, direction, rows, found[item], expected[item], strength)


def bursts(data: Interactions) -> Iterator[Campaign]:
    """Short periods in which an item gets a rush of extreme ratings, or of clicks.

    News also brings a rush, but of the item's usual mix of ratings. So the ratings must also be
    more alike than the item's others, and far more at its launch, which draws fans and foes.
    """
    if data.time is None or not np.ptp(data.time):
        return
    order = np.lexsort((data.time, data.item))
    item, time, clock = data.item[order], data.time[order], np.sort(data.time)
    since = np.searchsorted(clock, time)
    keys, counts = item.astype(np.int64) << 32 | since, averages.item_sums(data)
    start, firsts = np.searchsorted(keys, keys), np.cumsum(counts) - counts

    for direction, leans in leanings(data, EXTREME).items():
        running, totals = np.r_[0, np.cumsum(leans[order])], averages.item_sums(data, leans)
        best = np.zeros((4, len(data)))  # surprise, found, expected and end, of each row's window
        for window in _WINDOWS:
            until = np.searchsorted(clock, time + window * np.ptp(clock), "right")
            end = np.searchsorted(keys, item.astype(np.int64) << 32 | until)
            found, inside = running[end] - running[start], end - start
            traffic = np.maximum(until - since, window * len(data))  # quiet times get no less
            elsewhere = totals[item] - found
            expected = (elsewhere + 1) * traffic / np.maximum(len(data) - traffic, 1)
            surprise = _surprise(found, expected)
            if averages.has_opinions(data):
                usual = (elsewhere + 2 * leans.mean()) / (counts[item] - inside + 2)
                alike = _digits(special.betainc(np.maximum(found, 1), inside - found + 1, usual))
                is_launch = time - time[firsts[item]] < window * np.ptp(clock)
                surprise = np.minimum(surprise, np.where(is_launch, 0.75, 1.5) * alike)
            best = np.where(surprise > best[0], [surprise, found, expected, end], best)
        peaks = np.lexsort((best[0], item))[np.cumsum(counts[counts > 0]) - 1]
        for at, strength in _beyond_chance(
            best[0, peaks], best[1, peaks], counts[counts > 0], len(data)
        ):
            _, found, expected, end = best[:, peaks[at]]
            rows = order[start[peaks[at]] : int(end)]
            item_number = int(data.item[rows[0]])
            yield Campaign(item_number, direction, rows[leans[rows]], found, expected, strength)


def _by_chance(found: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`found`, spread over the items by the likeliest mix of evenly and as the others' rows are."""
    evenly, likewise, share = 1 / len(found), others / others.sum(), 0.5
    for _ in range(20):
        mixed = share * evenly + (1 - share) * likewise
        share = np.average(share * evenly / mixed, weights=found)
    return found.sum() * mixed


def _surprise(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The negative binomial chance of as many, in digits: 6 is one in a million."""
    return _digits(special.betainc(np.maximum(found, 1e-9), _SHAPE, expected / (expected + _SHAPE)))


def _digits(chance: np.ndarray) -> np.ndarray:
    return -np.log10(np.maximum(chance, 1e-300))


def _beyond_chance(
    surprise: np.ndarray, found: np.ndarray, rows: np.ndarray, tests: int
) -> list[tuple[int, float]]:
    """Positions and strengths. Where honest items often surprise, as news does, the bar rises."""
    usual = np.quantile(surprise, 0.75, weights=rows, method="inverted_cdf")
    bar = max(np.log10(tests / _FALSE_ALARMS), 3 * usual)
    beyond = np.flatnonzero((surprise > bar) & (found >= _MIN_ACCOUNTS))
    return [(int(at), surprise[at] / (surprise[at] + bar)) for at in beyond]
