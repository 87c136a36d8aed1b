"""Matrix factorisation of ratings by stochastic gradient descent, plain and robust."""

import functools

import jax
import numpy as np

from rcf_jax.data.interactions import Interactions
from rcf_jax.kernels.chunks import ChunkBatches
from rcf_jax.kernels.rows import CHUNK, power_of_two
from rcf_jax.methods import factors
from rcf_jax.methods.method import register
from rcf_jax.methods.rating import moments
from rcf_jax.objectives import residuals
from rcf_jax.objectives.losses import Params
from rcf_jax.settings import rounded, setting
from rcf_jax.training.factor_updates import FactorUpdate
from rcf_jax.training.phases import Phase


def _safe_step(usual: float, mf: "MF", data: Interactions) -> float:
    """Far ratings, and a mean with no bias to carry it, make long rows, which need short steps."""
    mean, unit = moments(data)
    farthest = max(data.ratings.data.max() - mean, mean - data.ratings.data.min()) / unit
    carried = 0 if mf.biased else abs(mean) / unit
    return rounded(usual / float(max(farthest / 5, carried / 2, 1)))


def _rate(usual: float) -> float:
    return setting(functools.partial(_safe_step, usual), above=0, search=(0.005, 0.15))


def _batch_size(mf: "MF", data: Interactions) -> int:
    """The steps of a batch add up, so the busiest row must not get too many of them."""
    matrix = data.positives
    busiest = max(np.bincount(matrix.indices).max(), np.diff(matrix.indptr).max()) / matrix.nnz
    return int(np.clip(power_of_two(2 / busiest), CHUNK, 2048))


def _epochs(_: "MF", data: Interactions) -> int:
    """A small set takes more passes to leave its start."""
    return int(np.clip(20 * (40_000 / data.positives.nnz) ** 0.5, 20, 60))


@register("mf")
class MF(factors.FactorMethod):
    """Minimises Σ (r − μ − b_u − b_i − p·q)² + λ(‖p‖² + ‖q‖² + b_u² + b_i²) over the ratings.

    Ratings count in their standard deviations, so the settings suit any scale.

    Attributes:
        dim: The length of p and q.
        biased: Without it the prediction is p·q alone.
        penalty: λ, which is paid at each rating.
        shrinkage: A further penalty that each user and item pays once.
        learning_rate: The first step for a rating. It falls to zero along a cosine.
        deviation: That of the first p and q.
        batch_size: Ratings whose steps are added up.
        epochs: The planned passes over the ratings.
    """

    dim: int = setting(62, at_least=1, search=[14, 30, 62, 126])
    biased: bool = True
    penalty: float = setting(0.04, at_least=0, step=1.4, search=(0.005, 0.2))
    shrinkage: float = setting(lambda mf, _: 3.0 * mf.biased, at_least=0, search=(0, 12))
    learning_rate: float = _rate(0.05)
    deviation: float = setting(0.015, above=0, search=(0.005, 0.1))
    batch_size: int = setting(_batch_size, at_least=1)
    epochs: int = setting(_epochs, at_least=1, search=(10, 120))

    def rule(self) -> residuals.Plain:
        """Each rating's step and weight."""
        return residuals.Plain(self.learning_rate)

    def gates(self, data: Interactions) -> np.ndarray | None:
        """How far each entry of `data.ratings` may move its item, from 0 to 1."""
        return None

    def init(self, data: Interactions, key: jax.Array) -> Params:
        product = None if self.biased else np.divide(*moments(data))
        return jax.device_put(
            factors.random_tables(data.shape, self.dim, self.deviation, key, product)
        )

    def phase(self, data: Interactions) -> Phase:
        def batches(data: Interactions) -> ChunkBatches:
            mean, unit = moments(data)
            ratings = (data.ratings.data - self.biased * mean) / unit
            weights = data.weighted.data
            return ChunkBatches.of(
                data.ratings, self.batch_size, ratings, weights, self.gates(data), data.room
            )

        update = FactorUpdate(self.rule(), self.penalty, self.shrinkage, self.biased)
        return factors.chunk_descent(update, batches, self.epochs)

    @property
    def has_biases(self) -> bool:
        return self.biased


@register("rsvd")
class RSVD(MF):
    """The bare product p·q, with no mean and no biases."""

    dim: int = setting(64, at_least=1, search=[16, 32, 64, 128])
    biased: bool = False
    penalty: float = setting(0.05, at_least=0, step=1.4, search=(0.005, 0.3))


@register("adaerror")
class AdaError(MF):
    """A rating's step is η / √(E + ε) + β, where E sums its squared errors so far.

    A reconstruction of Li et al. (WWW 2018), whose formula could not be checked.

    Attributes:
        epsilon: ε.
        floor: β.
    """

    penalty: float = setting(0.035, at_least=0, step=1.4, search=(0.005, 0.2))
    shrinkage: float = setting(lambda mf, _: 2.0 * mf.biased, at_least=0, search=(0, 12))
    learning_rate: float = _rate(0.07)
    epsilon: float = setting(0.5, above=0, search=(0.01, 10))
    floor: float = setting(functools.partial(_safe_step, 0.04), at_least=0, search=(0.0001, 0.08))

    def rule(self) -> residuals.Plain:
        return residuals.AdaptiveSteps(self.learning_rate, self.epsilon, self.floor)


@register("norma")
class NORMA(MF):
    """A rating's error e has the weight α·σ(−c·e²) + 1 − α.

    A reconstruction of Li et al. (SDM 2019), whose formula could not be checked.

    Attributes:
        alpha: α.
        sharpness: c.
    """

    penalty: float = setting(0.028, at_least=0, step=1.4, search=(0.005, 0.2))
    shrinkage: float = setting(lambda mf, _: 2.0 * mf.biased, at_least=0, search=(0, 12))
    learning_rate: float = _rate(0.085)
    alpha: float = setting(0.5, at_least=0, below=1, search=(0.1, 0.9))
    sharpness: float = setting(0.5, above=0, search=(0.1, 2))

    def rule(self) -> residuals.Plain:
        return residuals.SigmoidWeights(self.learning_rate, self.alpha, self.sharpness)


@register("huber_mf")
class HuberMF(MF):
    """Huber's loss in place of the square (Mehta, Hofmann and Nejdl, RecSys 2007).

    Attributes:
        threshold: The error beyond which the loss is linear.
    """

    learning_rate: float = _rate(0.06)
    threshold: float = setting(1.345, above=0, search=(0.4, 3))

    def rule(self) -> residuals.Plain:
        return residuals.HuberWeights(self.learning_rate, self.threshold)
