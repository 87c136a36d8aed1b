"""Scoring each row by a model that never saw it."""

from typing import Any

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.fitting import fit
from rcf_jax.kernels.scoring import Request
from rcf_jax.methods.method import Method, method_of
from rcf_jax.settings import checked


def cross_fitted(
    method: str | Method | type[Method],
    data: Interactions,
    seed: int = 0,
    folds: int = 5,
    **settings: Any,
) -> np.ndarray:
    """Each row's score or predicted rating, from a model of the other folds' rows.

    Nothing is chosen on validation: open settings take their first guess.
    """
    folds, data = checked("folds", folds, int, at_least=2), data.take(slice(None))
    method = method_of(method, settings).suited_to(data)
    counted = np.flatnonzero(data.is_positive)
    if len(counted) < 2:
        raise InputError(f"{data.name} has too few rows to predict from one another. Use more.")
    fold = np.zeros(len(data), int)
    fold[counted] = np.random.default_rng(seed).permutation(len(counted)) % folds
    scores = np.empty(len(data), np.float32)
    for number in np.unique(fold):
        others, held = data.take(fold != number), data.take(fold == number)
        model = fit(method, others, validation=False, seed=seed, progress=False)
        request = Request(np.arange(data.shape[0]), method.inputs(others))
        scores[fold == number] = model.scorer.score_pairs(request, held.seen)
    return scores
