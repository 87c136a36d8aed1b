"""The network that tells a history's real rows from its noise."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from rcf_jax.kernels import products
from rcf_jax.kernels.rows import Rows


class Evidence(NamedTuple):
    """What is known of each entry, from other users' rows alone.

    Attributes:
        score: An item-item model's estimate that the user has the item, given their other items.
        share: The item's share of the trusted rows.
    """

    score: Any
    share: Any


class Critic(nn.Module):
    """For each entry, the logits of being real and of being each of some `kinds` of noise.

    It reads the entry's own evidence, and the mean over its history, which shows how coherent that
    is. It sees no ids, so it cannot learn the rows by heart.
    """

    kinds: int
    width: int = 16

    @nn.compact
    def __call__(self, rows: Rows, evidence: Evidence) -> jax.Array:
        lengths = jnp.maximum(products.row_sums(rows, rows.value), 1)
        own = jnp.tanh(nn.Dense(self.width)(_features(evidence, lengths[rows.row], rows.width)))
        sums = jax.ops.segment_sum(own * rows.value[:, None], rows.row, len(lengths))
        profile = jnp.tanh(nn.Dense(self.width)(3 * sums / lengths[:, None]))
        both = jnp.tanh(nn.Dense(self.width)(own) + nn.Dense(self.width)(profile)[rows.row])
        logits = nn.Dense(1 + self.kinds, kernel_init=nn.initializers.zeros)
        return logits(jnp.hstack([both, profile[rows.row]]))


def _features(evidence: Evidence, length: jax.Array, items: int) -> jax.Array:
    """The score, its size beside chance, the popularity and the length, each of about unit size."""
    score, share = evidence
    by_chance = jnp.sqrt(0.003 * length * share)
    scores = [jnp.arcsinh(score * 30) / 1.5 - 1, jnp.arcsinh(score / by_chance) / 1.5 - 1]
    return jnp.stack([*scores, jnp.log(share * items), jnp.log(length) - 4], axis=-1)
