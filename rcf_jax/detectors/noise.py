"""Honest noise: rows that a model which never saw them did not expect.

Each user has a noise level of their own, fitted by EM. An odd row among many odd rows is likely
noise, and the same row in a careful profile is likely taste.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages

_ROUNDS = 20
_PRIOR_NOISY_ROWS, _PRIOR_ROWS = 0.5, 3
_MAX_BANDS, _ROWS_PER_BAND = 20, 200
_MAX_STEPS = 10
_SHIFT = 1.5  # how many standard deviations a stray click is taken to score below a real one
_EVEN_STANDING = 0.37  # where a stray click and a real one are taken to be equally likely


class Noise(NamedTuple):
    """Each row's suspicion and each user's level, from 0 to 1. Neither is calibrated."""

    rows: np.ndarray
    users: np.ndarray


def careless_ratings(data: Interactions, predicted: np.ndarray) -> Noise:
    """A rating is drawn at random, or else as the other ratings with such a prediction are."""
    low, high, step = data.scale
    steps = min(round((high - low) / step), _MAX_STEPS) if step else _MAX_STEPS
    rating = np.rint(steps * averages.heights(data)).astype(int)
    band = _bands(predicted)
    cell = band * (steps + 1) + rating

    def log_ratio(noisy: np.ndarray) -> np.ndarray:
        alike = np.bincount(cell, 1 - noisy)[cell] + 1
        in_band = np.bincount(band, 1 - noisy)[band] + steps + 1
        return -np.log((steps + 1) * alike / in_band)

    return _mixture(data, log_ratio)


def stray_clicks(data: Interactions, standing: np.ndarray) -> Noise:
    """A click is stray if its `standing` among the clicks is low."""
    log_ratio = -_SHIFT * (special.ndtri(standing) - special.ndtri(_EVEN_STANDING))
    return _mixture(data, lambda _: log_ratio)


def standing_of(data: Interactions, scores: np.ndarray) -> np.ndarray:
    """The share of rows that score lower, allowing for the higher scores of longer histories."""
    from scipy import stats

    return (stats.rankdata(scores / np.sqrt(averages.lengths(data))[data.user]) - 0.5) / len(data)


def _bands(values: np.ndarray) -> np.ndarray:
    """Numbers of about equal groups, by value."""
    count = np.clip(len(values) // _ROWS_PER_BAND, 1, _MAX_BANDS)
    return np.searchsorted(np.quantile(values, np.arange(1, count) / count), values)


def _mixture(data: Interactions, log_ratio: Callable[[np.ndarray], np.ndarray]) -> Noise:
    """`log_ratio` is that of each row's likelihood as noise and as taste, given the rows' doubt."""
    rows, counts = np.zeros(len(data)), averages.lengths(data) + _PRIOR_ROWS
    users = np.full(data.shape[0], _PRIOR_NOISY_ROWS / _PRIOR_ROWS)
    for _ in range(_ROUNDS):
        rows = special.expit(special.logit(users)[data.user] + log_ratio(rows))
        users = (averages.user_sums(data, rows) + _PRIOR_NOISY_ROWS) / counts
    return Noise(rows, users)
