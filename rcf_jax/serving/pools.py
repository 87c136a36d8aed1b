"""Reordering every user's best-scored items, their pool, at once.

A pool is `Lists`, best first. An order is [users, k] places in it. Ties go to the earlier place,
so a target that lost a tie in the model's own ranking never wins it here.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rcf_jax.kernels import selection
from rcf_jax.kernels.selection import Lists
from rcf_jax.metrics import exposure

_TIE = 1e-12  # far above float64's rounding of a value near 1, and far below float32's
_UNUSED = -1e3  # below any value, yet small enough for `_TIE` to count
_CALIBRATION_CELLS = 200_000
_ROUNDS = 16
_HALF_PRICE = 0.5  # the exposure, as a share of an equal one, at which a bonus has halved


def taken(pool: Lists, order: np.ndarray) -> Lists:
    return Lists(*(np.take_along_axis(each, order, axis=1) for each in pool))


def best(values: np.ndarray, used: np.ndarray, k: int) -> np.ndarray:
    """The order of falling `values`, with the unused places last."""
    costs = np.arange(values.shape[1]) * _TIE - np.where(used, values, _UNUSED)
    places = np.argpartition(costs, min(k, costs.shape[1]) - 1, axis=1)[:, :k]
    return np.take_along_axis(places, np.take_along_axis(costs, places, 1).argsort(axis=1), 1)


def scaled(pool: Lists) -> np.ndarray:
    """Each user's scores from 0 to 1, so that a strength means the same for every model."""
    highest = np.where(pool.used[:, :1], pool.scores[:, :1], 0)
    scores = np.where(pool.used, pool.scores, highest)
    lowest = scores.min(axis=1, keepdims=True)
    return (scores - lowest) / np.where(highest > lowest, highest - lowest, 1)


def xquad(
    pool: Lists, is_tail: np.ndarray, leaning: np.ndarray, strength: float, smooth: bool, k: int
) -> np.ndarray:
    """Fills the lists a place at a time. `leaning` is the tail's share of each user's history."""
    users, in_tail = np.arange(len(leaning)), is_tail[pool.items]
    values = np.where(pool.used, (1 - strength) * scaled(pool), _UNUSED)
    order, tails = np.empty((len(users), min(k, values.shape[1])), int), np.zeros(len(users))
    for place in range(order.shape[1]):
        listed = np.stack([place - tails, tails])
        lacking = 1 - listed / max(place, 1) if smooth else listed == 0
        head, tail = (strength * lacking * [1 - leaning, leaning])[..., None]
        order[:, place] = chosen = (values + np.where(in_tail, tail, head)).argmax(axis=1)
        values[users, chosen] = -np.inf
        tails += in_tail[users, chosen]
    return order


def calibrate(pool: Lists, activity: np.ndarray, gains: np.ndarray, k: int) -> np.ndarray:
    """The coefficients of `relevance`: a log-linear fit to what each place gained on validation."""
    from sklearn.linear_model import PoissonRegressor

    # Hits are few, so all are kept, and each miss that is drawn stands for several.
    share = min(_CALIBRATION_CELLS / gains.size, 1)
    kept = pool.used & ((gains > 0) | (np.random.default_rng(0).random(gains.shape) < share))
    clues = np.column_stack([np.broadcast_to(x, kept.shape)[kept] for x in _clues(pool, activity)])
    weights = np.where(gains[kept] > 0, 1, 1 / share)
    # A unit prior on each coefficient holds it where there are only a handful of hits.
    fit = PoissonRegressor(alpha=1 / weights.sum(), solver="newton-cholesky", tol=1e-8)
    fit.fit(clues, gains[kept], weights)
    unscaled = relevance(pool, activity, np.r_[0, fit.coef_])
    return np.r_[-np.log(unscaled[:, :k].mean()), fit.coef_]


def relevance(pool: Lists, activity: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """What each item should add to its user's NDCG, where 1 is usual for the first k places.

    It never rises along a pool, so that it keeps the model's order.
    """
    start, *slopes = coefficients.tolist()
    terms = (slope * clue for slope, clue in zip(slopes, _clues(pool, activity), strict=True))
    return np.minimum.accumulate(np.exp(start + sum(terms)), axis=1)


def _clues(pool: Lists, activity: np.ndarray) -> list[Any]:
    """None depends on the scale of the scores, so they still serve after a refit."""
    rank, rows = np.log(np.arange(pool.items.shape[1]) + 5), np.log1p(activity)[:, None]
    return [rank, rows, rank * rows, np.log(scaled(pool) + 0.02)]


def bonuses(pool: Lists, values: np.ndarray, strength: float, k: int, items: int) -> np.ndarray:
    """A bonus for each item that is `strength` / (1 + 2e), where e is the exposure that it brings.

    Lists in the order of value plus bonus then maximise their value plus a concave sum of the
    exposures. Bonuses set once from the model's own lists would send all users to the same few
    rare items. So each moves towards its due, by a step that halves whenever it overshoots.
    """
    bonus, heading = np.zeros((2, items))
    step = np.full(items, strength / 2)
    fixed = jax.device_put((np.where(pool.used, values, -np.inf).astype(np.float32), pool.items))
    for _ in range(_ROUNDS if strength else 0):
        lists = jax.device_get(_with_bonus(*fixed, bonus.astype(np.float32), k))
        shown = exposure.exposure(lists.items, lists.used, items)
        wanted = strength / (1 + shown / shown.mean() / _HALF_PRICE) - bonus
        step *= np.where(wanted * heading < 0, 0.5, 1.1)
        bonus += (heading := np.clip(wanted, -step, step))
    return bonus.astype(np.float32)


@functools.partial(jax.jit, static_argnames="k")
def _with_bonus(values: jax.Array, items: jax.Array, bonus: jax.Array, k: int) -> Lists:
    """The lists of `best`, which a sweep needs hundreds of times, for pools of one shape."""
    found = selection.top(values + bonus[items], k)
    return Lists(found.scores, jnp.take_along_axis(items, found.items, axis=1))
