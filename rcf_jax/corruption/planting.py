"""Histories with known noise, generated from rows that are themselves only partly trusted."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from rcf_jax.corruption import drawing

KINDS = ("uniform", "popularity")

_ROWS, _MAX_COPIES, _MIN_HISTORIES = 300_000, 4, 64
_SHAPE = 0.5  # of the levels' Gamma law: most histories are nearly clean, and a few very noisy
_CLEAN_QUANTILE = 0.8


class Planted(NamedTuple):
    """Generated histories.

    Attributes:
        users: Whom each was drawn from.
        classes: For each entry, 0 if it is real, and otherwise 1 + its kind's place in `KINDS`.
    """

    histories: sparse.csr_array
    users: np.ndarray
    classes: np.ndarray


def plant(trust: sparse.csr_array, levels: np.ndarray, choosiness: float, seed: Any) -> Planted:
    """Draws users, keeps each of their rows by its trust, and adds noise of one kind to each.

    Args:
        trust: The chance that each row is real.
        levels: For each kind, the mean number of planted rows for each real one.
        choosiness: The power of their mean trust by which users are drawn.
        seed: For NumPy's generator.
    """
    rng, items = np.random.default_rng(seed), trust.shape[1]
    users = _clean_users(trust, choosiness, rng)
    real = trust[users]
    real.data = (rng.random(real.nnz) < real.data).astype(np.float32)
    real.eliminate_zeros()

    lengths, level = np.diff(real.indptr), levels.sum(dtype=float)
    kind = rng.choice(len(KINDS), len(users), p=levels.astype(float) / level)
    proneness = rng.gamma(_SHAPE, 1 / _SHAPE, len(users))
    gained = np.minimum(rng.poisson(level * lengths * proneness), (items - lengths) // 2)
    popularity, classes = np.bincount(trust.indices, minlength=items) + 1.0, real
    for number, weights in enumerate((np.ones(items), popularity)):
        cells = drawing.new_items(gained * (kind == number), weights, real, rng)
        marks = np.full(len(cells[0]), number + 2, np.float32)
        classes = classes + sparse.csr_array((marks, cells), real.shape)
    return Planted(classes.sign(), users, classes.data.astype(np.int32) - 1)


def mean_trust(trust: sparse.csr_array) -> np.ndarray:
    """For each user, or 1 for one who has no rows."""
    lengths = np.diff(trust.indptr)
    return np.where(lengths > 0, trust.sum(axis=1, dtype=float) / np.maximum(lengths, 1), 1)


def _clean_users(
    trust: sparse.csr_array, choosiness: float, rng: np.random.Generator
) -> np.ndarray:
    users = np.flatnonzero(np.diff(trust.indptr))
    cleanness = mean_trust(trust)[users]
    chance = np.minimum(cleanness / np.quantile(cleanness, _CLEAN_QUANTILE), 1) ** choosiness
    count = max(int(min(_ROWS / trust.nnz, _MAX_COPIES) * len(users)), _MIN_HISTORIES)
    return rng.choice(users, count, p=chance / chance.sum())
