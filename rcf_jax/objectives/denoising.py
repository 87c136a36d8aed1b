"""Weightings that trust an interaction less the worse it is fitted (Wang et al., WSDM 2021)."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.objectives.losses import Losses

_BISECTIONS = 24


class Weighting(struct.PyTreeNode):
    """Decides how much each interaction of a batch counts. No gradient flows through it.

    Attributes:
        remembers: How many numbers it keeps for each training row. They start at zero.
    """

    remembers: ClassVar[int] = 0

    def __call__(
        self, losses: Losses, memory: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """A factor for each weight, [n], and the new `memory`, [n, remembers], of the positives."""
        raise NotImplementedError


class Truncated(Weighting):
    """T-CE: drops the positives with the largest losses.

    Attributes:
        drop_rate: The final share of the batch's positives that is dropped.
        ramp: The share of the run over which it rises from zero.
    """

    drop_rate: float
    ramp: float

    def __call__(
        self, losses: Losses, memory: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        return self.keep(losses, losses.loss, progress), memory

    def keep(self, losses: Losses, suspicion: jax.Array, progress: jax.Array) -> jax.Array:
        """False for the most suspect positives."""
        positive = losses.is_positive
        share = self.drop_rate * jnp.minimum(progress / jnp.maximum(self.ramp, 1e-9), 1)
        if losses.user is not None:
            # Only what is above a user's own mean may go, so a whole user never does.
            suspicion = suspicion - _mean_by_user(losses, suspicion)
            droppable = positive & (suspicion > 1e-6)
        else:
            droppable = positive
        return ~_largest(suspicion, droppable, jnp.floor(share * positive.sum()))


class Reweighted(Weighting):
    """R-CE: weighs by p^β, where p = exp(−loss) is the probability given to the label."""

    beta: float

    def __call__(
        self, losses: Losses, memory: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        if losses.user is None:
            return jnp.exp(-self.beta * losses.loss), memory
        factor = jnp.exp(-self.beta * (losses.loss - _mean_by_user(losses, losses.loss)))
        factor = jnp.where(losses.is_positive, factor, 0)
        return factor / jnp.maximum(_mean_by_user(losses, factor), 1e-9), memory


def _mean_by_user(losses: Losses, values: jax.Array) -> jax.Array:
    """For each interaction, the mean of `values` over its user's positives."""
    positive, zeros = losses.is_positive, jnp.zeros(len(values))
    sums, counts = (zeros.at[losses.user].add(each) for each in (positive * values, positive))
    return (sums / jnp.maximum(counts, 1))[losses.user]


def _largest(values: jax.Array, among: jax.Array, count: jax.Array) -> jax.Array:
    """A mask of at most `count` of the largest values. Bisection is far cheaper than a sort."""
    values = jnp.where(among, values, values.min() - 1)

    def narrow(_: int, bounds: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        low, high = bounds
        middle = (low + high) / 2
        too_many = (values > middle).sum() > count
        return jnp.where(too_many, middle, low), jnp.where(too_many, high, middle)

    return values > jax.lax.fori_loop(0, _BISECTIONS, narrow, (values.min(), values.max()))[1]
