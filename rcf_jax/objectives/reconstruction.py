"""Reconstructing a user's row: three likelihoods and the annealed variational bound."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.kernels.products import row_sums, take
from rcf_jax.kernels.rows import Rows
from rcf_jax.networks.layers import apply
from rcf_jax.objectives.losses import Losses, Params, cross_entropy

# From logits and rows to the loss of each entry, and of each row's zeros together.
Likelihood = Callable[[jax.Array, Rows], tuple[jax.Array, jax.Array]]


def multinomial(logits: jax.Array, rows: Rows) -> tuple[jax.Array, jax.Array]:
    normaliser = jax.nn.logsumexp(logits, axis=1)
    return take(normaliser, rows.row) - take(logits, (rows.row, rows.item)), jnp.zeros(len(logits))


def _per_cell(loss: Callable[[jax.Array, float], jax.Array]) -> Likelihood:
    def likelihood(logits: jax.Array, rows: Rows) -> tuple[jax.Array, jax.Array]:
        observed = take(logits, (rows.row, rows.item))
        not_zeros = jnp.where(rows.value != 0, loss(observed, 0), 0)
        return loss(observed, 1), loss(logits, 0).sum(axis=1).at[rows.row].add(-not_zeros)

    return likelihood


LIKELIHOODS: dict[str, Likelihood] = {
    "multinomial": multinomial,
    "gaussian": _per_cell(lambda logit, target: (logit - target) ** 2 / 2),
    "logistic": _per_cell(cross_entropy),
}


def shares(rows: Rows) -> jax.Array:
    """Weights that take the mean over a batch's users, leaving out its padding."""
    return (rows.user >= 0) / jnp.maximum((rows.user >= 0).sum(), 1)


class Reconstruction(struct.PyTreeNode):
    """The mean over users of −log likelihood + β·KL, where β rises linearly from 0.

    Attributes:
        network: Maps (rows, dropout, key) to logits and each row's KL divergence.
        confidence: The weight of a one; a zero has weight 1.
        anneal: The share of the run after which β stays at `beta`.
        negatives: Makes a row's zeros weigh as much as this many sampled for each of its ones.
    """

    network: nn.Module = struct.field(pytree_node=False)
    likelihood: Likelihood = struct.field(pytree_node=False)
    dropout: float
    confidence: float = 1.0
    beta: float = 0.0
    anneal: float = 0.0
    negatives: float | None = None

    def __call__(self, params: Params, rows: Rows, key: jax.Array, progress: jax.Array) -> Losses:
        logits, divergence = apply(self.network, params, rows, self.dropout, key)
        ones, zeros = self.likelihood(logits, rows)
        if self.negatives is not None:
            count = row_sums(rows, rows.value)
            zeros *= self.negatives * count / jnp.maximum(rows.width - count, 1)
        share = shares(rows)
        beta = self.beta * jnp.where(progress < self.anneal, jnp.divide(progress, self.anneal), 1)
        return Losses(
            loss=ones,
            label=jnp.ones_like(ones),
            weight=self.confidence * rows.value * take(share, rows.row),
            row=rows.index,
            unobserved=(share * zeros).sum(),
            regulariser=beta * (share * divergence).sum(),
            user=rows.row,
        )
