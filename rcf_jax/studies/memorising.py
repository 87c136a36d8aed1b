"""How the loss of true and false positives moves over training, which is what denoisers rely on."""

import functools

import jax
import numpy as np
import pandas as pd

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels.scoring import Request, Scorer
from rcf_jax.methods.blend import Blend
from rcf_jax.methods.method import Method
from rcf_jax.objectives.losses import Params
from rcf_jax.training import loop

DENOISERS = {"none": "plain loss", "truncated": "T-CE", "reweighted": "R-CE"}


def labels_of(data: Interactions) -> np.ndarray:
    if data.label is None or data.label.all() or not data.label.any():
        raise InputError(f"{data.name} needs rows labelled true and false. Name a label column.")
    return data.label


def row_losses(scorer: Scorer, data: Interactions) -> np.ndarray:
    """Each training row's cross-entropy, if the scores are logits of a click."""
    request = Request(np.arange(data.shape[0]), data.weighted)
    return np.logaddexp(0, -scorer.score_pairs(request, data.seen))


def losses_by_label(method: Method, data: Interactions, seed: int = 0) -> pd.DataFrame:
    """The mean cross-entropy of the training rows labelled true and false, at each validation.

    It suits methods whose scores are logits of a click, such as gmf, neumf and cdae.
    """
    is_true, method, points = labels_of(data), method.suited_to(data), []
    if isinstance(method, Blend):
        raise InputError("A blend has no loss of its own. Name one of its members.")

    def measure(params: Params) -> float:
        loss = row_losses(method.scorer(params), data)
        points.append({"true": loss[is_true].mean(), "false": loss[~is_true].mean()})
        return len(points)  # ever better, so that nothing stops early

    init, key = functools.partial(method.init, data), jax.random.key(seed)
    curve = loop.train(method.phases(data), init, data, key, validate=measure).curve
    epochs = [number for number, epoch in enumerate(curve, 1) if epoch.validation is not None]
    return pd.DataFrame(points, pd.Index(epochs, name="epoch"))
