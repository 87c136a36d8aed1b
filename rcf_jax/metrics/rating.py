"""Errors of predicted ratings. A figure is over all rows, so a user counts by their rows."""

from typing import Any

import numpy as np

# Each is the power mean of the absolute errors, of this order.
ORDERS = {"rmse": 2, "mae": 1}


def sign_of(metric: str) -> int:
    """1 if more of any metric is better, and −1 if less is."""
    return -1 if metric in ORDERS else 1


def share_lost(metric: str, before: float, after: Any) -> Any:
    """How much worse any metric has become, as a share of what it was."""
    return sign_of(metric) * (before - after) / (before or 1)


def overall(name: str, errors: np.ndarray) -> float:
    return float(np.mean(np.abs(errors) ** ORDERS[name], dtype=float) ** (1 / ORDERS[name]))


def by_user(name: str, errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The figure of each user, whose `counts` errors are adjacent."""
    sums = np.add.reduceat(np.abs(errors) ** ORDERS[name], counts.cumsum() - counts, dtype=float)
    return (sums / counts) ** (1 / ORDERS[name])


def influences(name: str, figures: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A value for each user, whose mean is the overall figure and whose spread gives its error.

    This is the delta method. With it, intervals and paired tests over users serve for these figures
    as they do for plain means.
    """
    order = ORDERS[name]
    mean = np.average(figures**order, weights=counts)
    slope = mean ** (1 / order - 1) / order if mean else 0
    return mean ** (1 / order) + slope * (figures**order - mean) * counts / counts.mean()
