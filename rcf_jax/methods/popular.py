"""The same list for everyone."""

from typing import ClassVar

import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.scoring import FactorScorer
from rcf_jax.methods.method import Method, register
from rcf_jax.objectives.losses import Params
from rcf_jax.training.phases import Phase, closed_form


@register("popular")
class Popular(Method):
    """An item's score is the number of training users who have it, each by its row's weight."""

    is_personalised: ClassVar[bool] = False

    def phases(self, data: Interactions) -> list[Phase]:
        return [closed_form("count", count_users)]

    def scorer(self, params: Params) -> FactorScorer:
        counts = np.asarray(params["counts"])[:, None]
        return FactorScorer(lambda rows: np.ones((len(rows.user), 1), np.float32), counts)


def count_users(data: Interactions) -> Params:
    counts = np.bincount(data.weighted.indices, data.weighted.data, data.shape[1])
    return {"counts": counts.astype(np.float32)}
