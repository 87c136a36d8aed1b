"""Counts and means over users and items, from which the detectors are built."""

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.rows import with_values


def lengths(data: Interactions) -> np.ndarray:
    """Each user's number of rows."""
    return np.bincount(data.user, minlength=data.shape[0])


def item_sums(data: Interactions, values: np.ndarray | None = None) -> np.ndarray:
    """Each item's sum of one value per row, or else its number of rows."""
    return np.bincount(data.item, values, minlength=data.shape[1])


def item_means(data: Interactions, values: np.ndarray) -> np.ndarray:
    return item_sums(data, values) / np.maximum(item_sums(data), 1)


def user_sums(data: Interactions, values: np.ndarray) -> np.ndarray:
    return np.bincount(data.user, values, minlength=data.shape[0])


def user_means(data: Interactions, values: np.ndarray) -> np.ndarray:
    return user_sums(data, values) / np.maximum(lengths(data), 1)


def user_deviations(data: Interactions, values: np.ndarray) -> np.ndarray:
    """Each user's standard deviation of one value per row."""
    return np.sqrt(user_means(data, (values - user_means(data, values)[data.user]) ** 2))


def has_opinions(data: Interactions) -> bool:
    """Whether there are ratings, and they are not all the same."""
    return data.rating is not None and data.scale.high > data.scale.low


def heights(data: Interactions, among: Interactions | None = None) -> np.ndarray:
    """Each rating's place on the scale of `among`, or its own: 0 at the bottom, 1 at the top."""
    low, high, _ = (data if among is None else among).scale
    return (data.require_ratings("A detector").astype(np.float64) - low) / (high - low or 1)


def matrix_of(data: Interactions, values: np.ndarray) -> sparse.csr_array:
    """Users × items, with one value per row."""
    return with_values(data.seen, values)
