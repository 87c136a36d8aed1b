"""PCA-VarSelect (Mehta, Hofmann and Fankhauser 2007), reconstructed from descriptions."""

from typing import Literal

import numpy as np
from scipy.sparse import linalg

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages
from rcf_jax.detectors.detector import Detector, register
from rcf_jax.settings import setting


@register("pca")
class VarSelect(Detector):
    """Planted profiles share little with the main patterns of taste, so they load weakly on them.

    The score is minus a user's sum of squared loadings. Those whose loading is below the mean are
    flagged, smallest first, up to `max_share` of all users: a wide net, as in VarSelect SVD.

    Attributes:
        components: How many patterns count as the main ones.
        standardise: "row" takes z-scores over the whole zero-filled row, so that the choice of
            items counts. "rated" takes them over the user's ratings alone.
        max_share: The most users to flag.
    """

    components: int = setting(3, at_least=1)
    standardise: Literal["row", "rated"] = "row"
    max_share: float = setting(0.2, above=0, below=1)

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        entries, offsets = (_rated_z_scores if self.standardise == "rated" else _row_z_scores)(data)
        components = min(self.components, min(data.shape) - 1)
        if components < 1 or not entries.any():
            return np.zeros(data.shape[0])
        # The offsets fill every cell, so they stay a product of two vectors.
        as_operator = linalg.aslinearoperator
        filling = as_operator(offsets[:, None]) @ as_operator(np.ones((1, data.shape[1])))
        z_scores = as_operator(averages.matrix_of(data, entries)) - filling
        start = np.random.default_rng(seed).normal(size=min(data.shape))
        loadings = linalg.svds(z_scores, components, v0=start)[0]
        return -np.sum(loadings**2, axis=1)

    def cut(self, scores: np.ndarray) -> float:
        return float(max(scores.mean(), np.quantile(scores, 1 - self.max_share)))


def _row_z_scores(data: Interactions) -> tuple[np.ndarray, np.ndarray]:
    """A value for each row, and one for each user to take from all their cells."""
    values = np.ones(len(data))
    if averages.has_opinions(data):
        # An empty cell lies one star below the lowest rating, whatever the scale's own zero is.
        values += 4 * averages.heights(data)
    mean = averages.user_sums(data, values) / data.shape[1]
    variance = averages.user_sums(data, values**2) / data.shape[1] - mean**2
    inverse = _inverse(np.sqrt(np.maximum(variance, 0)))
    return values * inverse[data.user], mean * inverse


def _rated_z_scores(data: Interactions) -> tuple[np.ndarray, np.ndarray]:
    data.require_ratings("pca with standardise=rated")
    values = averages.heights(data)
    centred = values - averages.user_means(data, values)[data.user]
    inverse = _inverse(averages.user_deviations(data, values))
    return centred * inverse[data.user], np.zeros(data.shape[0])


def _inverse(deviations: np.ndarray) -> np.ndarray:
    return 1 / np.where(deviations > 1e-6, deviations, np.inf)
