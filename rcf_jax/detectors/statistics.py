"""The textbook statistics of a profile (Chirita et al. 2005; Burke et al. 2006)."""

from typing import Literal

import numpy as np
from scipy import sparse

from rcf_jax.data.interactions import Interactions
from rcf_jax.detectors import averages, neighbours
from rcf_jax.detectors.detector import Detector, register
from rcf_jax.settings import setting


@register("rdma")
class Rdma(Detector):
    """Rating deviation from mean agreement: the mean of |r_ui − μ_i| / n_i."""

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        return _mean_deviation(data, data.require_ratings("rdma"), power=1)


@register("wdma")
class Wdma(Detector):
    """Weighted deviation from mean agreement: the mean of |r_ui − μ_i| / n_i²."""

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        return _mean_deviation(data, data.require_ratings("wdma"), power=2)


@register("length")
class LengthVariance(Detector):
    """How far a profile's length is from the mean, over everyone's sum of squared distances."""

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        distance = np.abs(averages.lengths(data) - len(data) / data.shape[0])
        return distance / (np.sum(distance**2) or 1)


@register("degsim")
class DegSim(Detector):
    """The mean Pearson correlation, over co-rated items, with the most similar other users.

    Attributes:
        neighbours: How many of them.
        shrinkage: A correlation over fewer items than this is scaled down in proportion.
        suspect: Which end is suspect. Fillers drawn by chance resemble no one, and score low;
            profiles made from one template resemble each other, and score high.
    """

    neighbours: int = setting(28, at_least=1)
    shrinkage: int = setting(50, at_least=1)
    suspect: Literal["low", "high"] = "low"

    def measure(self, data: Interactions, seed: int) -> np.ndarray:
        data.require_ratings("degsim")
        # Positive values, so that no sum vanishes and all the products have the same entries.
        powers = [averages.matrix_of(data, (1 + averages.heights(data)) ** p) for p in range(3)]
        by_item = [matrix.T.tocsr() for matrix in powers]

        def correlations(block: np.ndarray) -> sparse.csr_array:
            def sums(own: int, other: int) -> sparse.csr_array:
                return (powers[own][block] @ by_item[other]).sorted_indices()

            entries = sums(0, 0)
            n, x, y = entries.data, sums(1, 0).data, sums(0, 1).data
            spreads = n * sums(2, 0).data - x**2, n * sums(0, 2).data - y**2
            is_defined = np.minimum(*spreads) > 1e-9 * n**2
            scale = np.sqrt(np.where(is_defined, spreads[0] * spreads[1], np.inf))
            entries.data = (n * sums(1, 1).data - x * y) / scale * np.minimum(n / self.shrinkage, 1)
            return entries

        similarity = neighbours.nearest(data, data, correlations, self.neighbours).similarity
        return similarity.mean(axis=1) * (1 if self.suspect == "high" else -1)


def _mean_deviation(data: Interactions, ratings: np.ndarray, power: int) -> np.ndarray:
    deviation = np.abs(ratings - averages.item_means(data, ratings)[data.item])
    return averages.user_means(data, deviation / averages.item_sums(data)[data.item] ** power)
