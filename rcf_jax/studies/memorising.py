"""How the loss of true and false positives moves over training, which is what denoisers rely on."""

import functools

import jax
import numpy as np
import pandas as pd

from rcf_jax.data.interactions import Interactions
from rcf_jax.errors import InputError
from rcf_jax.kernels.scoring import Request
from rcf_jax.methods.method import Method
from rcf_jax.objectives.losses import Params
from rcf_jax.training import loop


def losses_by_label(method: Method, data: Interactions, seed: int = 0) -> pd.DataFrame:
    """The mean cross-entropy of the training rows labelled true and false, at each validation.

    It suits methods whose scores are logits of a click, such as gmf, neumf and cdae.
    """
    if data.label is None or data.label.all() or not data.label.any():
        raise InputError(f"{data.name} needs rows labelled true and false. Name a label column.")
    method, is_true = method.suited_to(data), data.label
    request, points = Request(np.arange(data.shape[0]), data.positives), []

    def measure(params: Params) -> float:
        loss = np.logaddexp(0, -method.scorer(params).score_pairs(request, data.seen))
        points.append({"true": loss[is_true].mean(), "false": loss[~is_true].mean()})
        return len(points)  # ever better, so that nothing stops early

    init, key = functools.partial(method.init, data), jax.random.key(seed)
    curve = loop.train(method.phases(data), init, data, key, validate=measure).curve
    epochs = [number for number, epoch in enumerate(curve, 1) if epoch.validation is not None]
    return pd.DataFrame(points, pd.Index(epochs, name="epoch"))
