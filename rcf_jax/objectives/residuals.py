"""How far to follow a rating, given its error: a factor on the whole step, and one on the error."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct


class Trust(NamedTuple):
    """A rating's step size, the weight of its error, and what is remembered of it."""

    step: Any
    weight: Any = 1.0
    memory: jax.Array | None = None


class Plain(struct.PyTreeNode):
    """Every rating gets the step η.

    Attributes:
        remembers: Whether the rule keeps a number for each rating. It starts at zero.
    """

    remembers: ClassVar[bool] = False

    rate: float

    def __call__(self, error: jax.Array, memory: Any) -> Trust:
        return Trust(self.rate)


class AdaptiveSteps(Plain):
    """AdaError: the step is η / √(E + ε) + β, where E sums the rating's squared errors so far."""

    remembers = True

    epsilon: float
    floor: float

    def __call__(self, error: jax.Array, memory: Any) -> Trust:
        # The current error is among them, or else the first step would be η / √ε.
        memory = memory + error**2
        return Trust(self.rate * jax.lax.rsqrt(memory + self.epsilon) + self.floor, memory=memory)


class SigmoidWeights(Plain):
    """NORMA: the weight is α·σ(−c·e²) + 1 − α."""

    alpha: float
    sharpness: float

    def __call__(self, error: jax.Array, memory: Any) -> Trust:
        falling = jax.nn.sigmoid(-self.sharpness * error**2)
        return Trust(self.rate, self.alpha * falling + 1 - self.alpha)


class HuberWeights(Plain):
    """The weight is min(1, Δ / |e|), which clips the error at Δ."""

    threshold: float

    def __call__(self, error: jax.Array, memory: Any) -> Trust:
        return Trust(self.rate, self.threshold / jnp.maximum(jnp.abs(error), self.threshold))
