"""Asking a model that learnt which of its rows are noise, in place of cross-fitting."""

import numpy as np

from rcf_jax.corruption.drawing import owners
from rcf_jax.data.interactions import ZERO_RATING, Interactions
from rcf_jax.detectors.noise import Noise
from rcf_jax.fitting import fit
from rcf_jax.kernels.rows import own
from rcf_jax.methods.method import Method
from rcf_jax.methods.sifting import SiftingMethod
from rcf_jax.serving.model import Model


def held_by(model: Model, data: Interactions) -> Noise:
    """What a sifting model holds about the rows and users of `data`, matched by id.

    It is NaN for a row that the model was not trained on, as it is rated now, and for a stranger.
    """
    assert isinstance(model.method, SiftingMethod)
    # The history may have grown since the training, so only its ids are used.
    inputs, rows, levels = model.method.sifted(model.params)
    user = model.history.user_ids.numbers(data.user_ids.ids)
    item = model.history.item_ids.numbers(data.item_ids.ids)
    trained = owners(np.diff(inputs.indptr)).astype(np.int64) << 32 | inputs.indices
    wanted = user.astype(np.int64)[data.user] << 32 | item[data.item]  # negative if unknown
    at = np.minimum(np.searchsorted(trained, wanted), len(trained) - 1)
    is_known = trained[at] == wanted
    if model.method.predicts_ratings:
        ratings = data.require_ratings(model.method.name)
        is_known &= inputs.data[at] == np.where(ratings == 0, ZERO_RATING, ratings)
    chances = np.where(is_known, np.asarray(rows, float)[at], np.nan)
    return Noise(chances, own(np.asarray(levels, float), user, np.nan))


def sifted(model: Model | Method, data: Interactions, seed: int) -> Noise:
    """From `model` if it was trained on every positive of `data`, or else from one new fit.

    A row that is no positive is NaN, and a user who has none has the level 0.
    """
    method = model.method if isinstance(model, Model) else model
    if method.predicts_ratings:
        data = data.replace(min_rating=None)
    elif isinstance(model, Model) and data.min_rating is None:
        data = data.replace(min_rating=model.history.min_rating)
    found = held_by(model, data) if isinstance(model, Model) else None
    if found is None or np.isnan(found.rows[data.is_positive]).any():
        found = held_by(fit(method, data, seed=seed), data)
    has_positive = np.diff(data.positives.indptr) > 0
    return Noise(
        np.where(data.is_positive, found.rows, np.nan), np.where(has_positive, found.users, 0)
    )
