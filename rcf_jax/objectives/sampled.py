"""Losses on observed pairs and their sampled negatives."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from rcf_jax.kernels.pairs import Pairs
from rcf_jax.networks.layers import apply
from rcf_jax.networks.matching import OnTables, gathered
from rcf_jax.objectives.losses import Losses, Objective, Params, cross_entropy


class _Sampled(struct.PyTreeNode):
    """Scores a batch with the tables `users` and `items` and the parameters `network`.

    Attributes:
        network: Maps user rows [batch, 1, width] and item rows [batch, n, width] to logits
            [batch, n]. With a further last axis of heads, each head has a loss of its own.
        penalty: Each use of a row costs penalty/2 × its squared norm.
    """

    network: nn.Module = struct.field(pytree_node=False)
    penalty: float

    def scored(
        self, params: Params, pairs: Pairs
    ) -> tuple[jax.Array, jax.Array, jax.Array | float]:
        """Logits [batch, n, heads], which of them are real, and the regulariser."""
        # Each row is charged for all its uses at once, which spares a pass over the batch.
        counts = pairs.weighed(pairs.real)
        uses = {"users": (pairs.user, counts[:, 0]), "items": (pairs.item, counts)}
        squares = sum(
            jnp.zeros(len(params[name])).at[ids].add(real) @ jnp.sum(params[name] ** 2, axis=1)
            for name, (ids, real) in uses.items()
        )
        return self.logits(params, pairs), pairs.real, self.penalty / 2 * squares / len(pairs.user)

    def logits(self, params: Params, pairs: Pairs) -> jax.Array:
        inputs = params["users"], params["items"], (pairs.user, pairs.item)
        takes_tables = isinstance(self.network, OnTables)
        logits = apply(
            self.network, params["network"], *(inputs if takes_tables else gathered(*inputs))
        )
        return jnp.reshape(logits, (*pairs.item.shape, -1))


class Pairwise(_Sampled):
    """BPR: softplus(negative − positive), as a mean over each pair's negatives."""

    def __call__(self, params: Params, pairs: Pairs, key: jax.Array, progress: jax.Array) -> Losses:
        logits, real, regulariser = self.scored(params, pairs)
        loss = jax.nn.softplus(logits[:, 1:] - logits[:, :1]).mean(axis=2)
        count = real[:, 1:].sum(axis=1)
        loss = (loss * real[:, 1:]).sum(axis=1) / jnp.maximum(count, 1)
        weight = pairs.weighed(count > 0) / len(loss)
        return Losses(loss, jnp.ones_like(loss), weight, pairs.index, 0.0, regulariser)


class Pointwise(_Sampled):
    """Cross-entropy, with the label 1 for an observed pair and 0 for a sampled one."""

    def __call__(self, params: Params, pairs: Pairs, key: jax.Array, progress: jax.Array) -> Losses:
        logits, real, regulariser = self.scored(params, pairs)
        label = jnp.zeros(real.shape).at[:, 0].set(1)
        loss = cross_entropy(logits, label[..., None]).mean(axis=2)
        row = jnp.repeat(pairs.index, real.shape[1])
        weight = pairs.weighed(real).ravel() / len(real)
        return Losses(loss.ravel(), label.ravel(), weight, row, 0.0, regulariser)


class Hardest(struct.PyTreeNode):
    """An objective on the highest-scored of each `count` negatives.

    Attributes:
        judge: Gives the `logits` by which they are chosen, once for all of the objective's passes.
    """

    objective: Objective
    judge: Any
    count: int = struct.field(pytree_node=False)

    def __call__(self, params: Params, pairs: Pairs, key: jax.Array, progress: jax.Array) -> Losses:
        logits = self.judge.logits(jax.lax.stop_gradient(params), pairs).mean(axis=2)
        scores = jnp.where(pairs.real, logits, -jnp.inf)[:, 1:]
        best = scores.reshape(len(scores), -1, self.count).argmax(axis=2)
        chosen = jnp.pad(1 + best + jnp.arange(0, scores.shape[1], self.count), ((0, 0), (1, 0)))
        item, real = (jnp.take_along_axis(each, chosen, 1) for each in (pairs.item, pairs.real))
        return self.objective(params, pairs.replace(item=item, real=real), key, progress)
